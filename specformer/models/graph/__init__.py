"""The graph-level model, and its unpadded batches."""
