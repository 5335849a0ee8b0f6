"""The solver's result, and its conversion to the requested operator."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.solver.datatypes.eigenpair_view import EigenpairView
from pipeline.solver.lanczos.basis import BATCH_SIZE
from pipeline.solver.lanczos.ritz import compute_leading_signs
from pipeline.solver.operators.reduction import ScaledVectors, Scales

# Entries that are scaled by more than this, or by less than its inverse, could leave the range of float32.
_MAX_FLOAT32_SCALE = 1e15


@dataclass(frozen=True)
class Solution:
    """The pairs by ascending eigenvalue, their tolerance and type, and the first excluded eigenvalue at each end."""

    pairs: EigenpairView
    tol: float
    dtype: np.dtype
    next_above: float | None
    next_below: float | None

    def apply_scales(self, scales: Scales) -> "Solution":
        """Return this solution for the operator that has these `scales`."""
        pairs, dtype = self.pairs, self.dtype
        pairs = replace(pairs, values=scales.value * pairs.values, residuals=scales.value * pairs.residuals)
        if scales.nodes is not None:
            pairs = _scale_vectors(pairs, scales.nodes)
            dtype = dtype if np.maximum(scales.nodes, 1 / scales.nodes).max() < _MAX_FLOAT32_SCALE else np.dtype(float)
        next_values = (value and scales.value * value for value in (self.next_above, self.next_below))
        return Solution(pairs, scales.value * self.tol, dtype, *next_values)


def _scale_vectors(pairs: EigenpairView, node_scales: np.ndarray) -> EigenpairView:
    """Return `pairs` multiplied by `node_scales`. That moves their largest entries, so the signs are fixed again."""
    signs = np.ones((len(pairs.sources), pairs.rows.max() + 1), np.int8)
    for positions, block in pairs.iterate_blocks(slice(None), BATCH_SIZE):
        signs[pairs.source_indices[positions], pairs.rows[positions]] = compute_leading_signs(np, block * node_scales)
    sources = [ScaledVectors(source, node_scales, row) for source, row in zip(pairs.sources, signs, strict=True)]
    return replace(pairs, sources=list(sources))
