"""Compute, store and verify the Laplacian eigenpairs of graphs."""

__lazy_modules__ = ["pipeline.compute.in_memory", "pipeline.graph_collections.batch_arrays", "pipeline.store.reader"]

from pipeline.compute.in_memory import eigenpairs
from pipeline.graph_collections.batch_arrays import write_collection
from pipeline.store.reader import open_spectrum

__all__ = ["eigenpairs", "open_spectrum", "write_collection"]
