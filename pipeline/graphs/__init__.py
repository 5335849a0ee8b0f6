"""In-memory graph types."""
