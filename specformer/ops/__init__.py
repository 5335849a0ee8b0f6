"""Faster forms of PyTorch operations."""
