"""The filter 1 / (value + shift), for graphs with tiny gaps and small separators: roads, meshes, trees, the web."""

__lazy_modules__ = ["pipeline.backends.cpu.backend", "scipy.sparse.linalg"]

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from pipeline.backends.base import Array
from pipeline.backends.cpu.backend import CpuBackend
from pipeline.solver.datatypes.slices import EliminationOrder
from pipeline.solver.filters.elimination import compute_dissection_order
from pipeline.solver.operators.layout import create_csr_rows
from pipeline.solver.operators.normalisation import normalise_adjacency
from pipeline.solver.operators.problem import Problem

# Large enough to keep the factorisation's pivots positive, and below the gaps of a path of a million nodes.
_SHIFT = 1e-11
_PANEL_WIDTH = 8


class ShiftInvert:
    """Factorises I − M + shift = C D Cᵀ on the host. The solves use the CPU's sparse step, eight vectors at once."""

    is_bounded = False

    def __init__(self, problem: Problem, top: bool, order: EliminationOrder) -> None:
        self._backend, self._cpu, n = problem.backend, CpuBackend(), problem.n
        shifted = (1 + _SHIFT) * sp.eye_array(n, format="csr") + (1 if top else -1) * normalise_adjacency(
            problem.adjacency
        )
        options = {"SymmetricMode": True}
        indices, method = np.arange(n), "MMD_AT_PLUS_A"
        if order == "dissection":
            nodes = compute_dissection_order(problem)
            shifted, indices, method = shifted[nodes][:, nodes], np.argsort(nodes), "NATURAL"
        factors = splu(shifted.T, method, diag_pivot_thresh=0, relax=1, panel_size=4, options=options)
        self._positions = factors.perm_c[indices].astype(np.uint32)
        self._inverse_pivots = 1 / factors.U.diagonal()[::-1, None]
        lower = factors.L
        del factors, shifted
        lower.setdiag(0)
        lower.eliminate_zeros()
        # Cᵀ is lower triangular too once the nodes are numbered backwards.
        self._backward = create_csr_rows(
            np.diff(lower.indptr)[::-1], (n - 1 - lower.indices[::-1]).astype(np.uint32), lower.data[::-1].copy()
        )
        by_rows = lower.tocsr()
        self._forward = create_csr_rows(np.diff(by_rows.indptr), by_rows.indices.astype(np.uint32), by_rows.data)
        self._reversed_positions = (n - 1 - self._positions).astype(np.uint32)
        self._panels = [self._cpu.allocate_panel(n, _PANEL_WIDTH, np.dtype(np.float64)) for _ in range(2)]

    def apply(self, block: Array, out: Array) -> None:
        block, (first, second) = self._backend.to_host(block), self._panels
        result = np.empty_like(block)
        for row in range(0, len(block), _PANEL_WIDTH):
            first[:, len(block) - row :] = 0
            self._cpu.pack_panel(block[row : row + _PANEL_WIDTH], self._positions, first)
            self._cpu.apply_sparse_step(self._forward, first, first, first, (-1.0, 1.0, 0.0), sequential=True)
            np.multiply(first[::-1], self._inverse_pivots, out=second)
            self._cpu.apply_sparse_step(self._backward, second, second, second, (-1.0, 1.0, 0.0), sequential=True)
            self._cpu.unpack_panel(second, self._reversed_positions, result[row : row + _PANEL_WIDTH])
        out[...] = self._backend.xp.asarray(result)

    def compute_response(self, values: np.ndarray) -> np.ndarray:
        return 1 / (np.maximum(values, 0) + _SHIFT)
