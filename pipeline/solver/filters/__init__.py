"""Spectral transformations that make a slice's eigenvalues the largest ones."""
