"""Run files and scores. Importing them does not load PyTorch."""
