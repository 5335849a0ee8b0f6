"""Dask clusters and batch systems."""
