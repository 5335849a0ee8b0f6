"""The entries of N = D^(-1/2) A D^(-1/2), computed in blocks of rows so that the temporaries stay small."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

_BLOCK_ENTRIES = 1 << 20


def iterate_row_blocks(indptr: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Yield (rows, their entries) for consecutive blocks of the CSR matrix with `indptr`."""
    starts = np.searchsorted(indptr, np.arange(_BLOCK_ENTRIES, indptr[-1], _BLOCK_ENTRIES))
    for begin, end in pairwise(sorted({0, *starts.tolist(), len(indptr) - 1})):
        yield slice(begin, end), slice(int(indptr[begin]), int(indptr[end]))


def compute_degrees(adjacency: sp.csr_array) -> np.ndarray:
    """Return the weighted degrees of `adjacency`, in float64."""
    blocks = iterate_row_blocks(adjacency.indptr)
    return np.concatenate([np.zeros(0), *(adjacency[rows].astype(np.float64).sum(axis=1) for rows, _ in blocks)])


def compute_node_scales(adjacency: sp.csr_array) -> np.ndarray:
    """Return the diagonal of D^(-1/2) for `adjacency`."""
    return 1 / np.sqrt(np.maximum(compute_degrees(adjacency), np.finfo(np.float64).tiny))


def scale_entries(block: sp.csr_array, row_scales: np.ndarray, column_scales: np.ndarray) -> np.ndarray:
    """Return the entries of `block`, multiplied by their `row_scales` and `column_scales`."""
    return block.data * column_scales[block.indices] * np.repeat(row_scales, np.diff(block.indptr))


def normalise_adjacency(adjacency: sp.csr_array) -> sp.csr_array:
    """Return N for `adjacency`, in float64. An isolated node's row is empty, so L = I − N has the eigenvalue 1."""
    scales, weights = compute_node_scales(adjacency), np.empty(adjacency.nnz)
    for rows, entries in iterate_row_blocks(adjacency.indptr):
        weights[entries] = scale_entries(adjacency[rows], scales[rows], scales)
    return sp.csr_array((weights, adjacency.indices, adjacency.indptr), shape=adjacency.shape)
