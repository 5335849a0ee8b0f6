"""The normalised adjacency in the form that the sparse step reads."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pipeline.backends.base import PREFETCH_DISTANCE, CsrRows
from pipeline.solver.operators.normalisation import compute_node_scales, iterate_row_blocks, scale_entries

# Longer rows are summed as a tree. One float32 sum over a hub's row would be off by more than the tolerance,
# and would keep one thread busy while the others wait.
_MAX_ROW_LENGTH = 128


@dataclass(frozen=True)
class Layout:
    """N with its nodes reordered and its long rows split into partial sums, which get panel rows past n."""

    positions: np.ndarray
    stages: list[CsrRows]

    @property
    def panel_rows(self) -> int:
        return sum(len(rows.indptr) - 1 for rows in self.stages)


def create_layout(adjacency: sp.csr_array, order: np.ndarray, dtype: np.dtype) -> Layout:
    """Return the layout of `adjacency`, normalised, with its nodes in `order` and its weights in `dtype`."""
    n, scales = len(order), compute_node_scales(adjacency)
    positions = np.empty(n, np.uint32)
    positions[order] = np.arange(n)

    def gather_entries(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and weights of `rows`. A row that has been split lists its partial sums."""
        indptr = _accumulate_lengths(lengths[rows])
        indices, weights = np.zeros(indptr[-1] + PREFETCH_DISTANCE, np.uint32), np.ones(indptr[-1], dtype)
        for part, entries in iterate_row_blocks(indptr):
            row_lengths, row_sums = lengths[rows[part]], first_sums[rows[part]]
            indices[entries] = np.arange(entries.start, entries.stop) + np.repeat(row_sums - indptr[part], row_lengths)
            nodes, is_original = order[rows[part][row_sums == 0]], np.repeat(row_sums == 0, row_lengths)
            block = adjacency[nodes]
            indices[entries][is_original] = positions[block.indices]
            weights[entries][is_original] = scale_entries(block, scales[nodes], scales)
        return indices, weights

    # For each row, the panel row of its first partial sum, or 0 while it has none.
    lengths, first_sums = np.diff(adjacency.indptr)[order].astype(np.int64), np.zeros(n, np.int64)
    stages, next_row = [], n
    while len(long_rows := np.flatnonzero(lengths > _MAX_ROW_LENGTH)):
        sum_counts = -(-lengths[long_rows] // _MAX_ROW_LENGTH)
        sum_lengths = np.full(sum_counts.sum(), _MAX_ROW_LENGTH)
        sum_lengths[sum_counts.cumsum() - 1] = (lengths[long_rows] - 1) % _MAX_ROW_LENGTH + 1
        stages.append(CsrRows(next_row, _accumulate_lengths(sum_lengths), *gather_entries(long_rows)))
        lengths[long_rows], first_sums[long_rows] = sum_counts, next_row + sum_counts.cumsum() - sum_counts
        next_row += len(sum_lengths)
    return Layout(positions, [*stages, CsrRows(0, _accumulate_lengths(lengths), *gather_entries(np.arange(n)))])


def create_csr_rows(lengths: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> CsrRows:
    """Return a whole matrix's rows, which have these `lengths`, `indices` and `weights`."""
    return CsrRows(0, _accumulate_lengths(lengths), np.pad(indices, (0, PREFETCH_DISTANCE)), weights)


def _accumulate_lengths(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
