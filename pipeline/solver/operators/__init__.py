"""The Laplacian and its preprocessing."""
