"""Attention over eigenvalues at a cost that grows with their range, not with the square of their number.

A token is a smooth function of its eigenvalue. So within each short panel of the spectrum, the sum over keys is
replaced by Gauss quadrature for the eigenvalues there, and the result is interpolated from a few queries.
"""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from specformer.models.encoder.attention_pattern import AttentionPattern, compute_attention
from specformer.ops.sparse import create_sparse_matrix

# The encoding's highest frequency advances by two radians across the widest panel.
_MAX_PANEL_WIDTH = 0.02
# A narrow spectrum gets as many panels as a full one, because training sharpens attention to its range.
_PANEL_COUNT = 100
_KEYS_PER_PANEL = 4
_QUERIES_PER_PANEL = 7


class Grid(AttentionPattern):
    """`points` lists the eigenvalues, then the `keys`, then the `queries`. Each key represents several eigenvalues."""

    def __init__(self, eigenvalues: np.ndarray, device: torch.device, dtype: torch.dtype) -> None:
        order = np.argsort(eigenvalues, kind="stable")
        width = _MAX_PANEL_WIDTH / max(1, _PANEL_COUNT // len(np.unique(eigenvalues // _MAX_PANEL_WIDTH)))
        panels = np.split(order, 1 + np.flatnonzero(np.diff(eigenvalues[order] // width)))
        keys, weights = zip(*(_compute_gauss_rule(eigenvalues[panel]) for panel in panels), strict=True)
        queries = [_choose_query_points(eigenvalues[panel]) for panel in panels]
        at_values = sp.block_diag(
            [_build_lagrange_matrix(q, eigenvalues[p]) for q, p in zip(queries, panels, strict=True)], "csr"
        )
        at_keys = sp.block_diag(list(map(_build_lagrange_matrix, queries, keys)))
        interpolation = sp.vstack([at_values[np.argsort(order)], at_keys, sp.eye_array(at_keys.shape[1])], "csr")
        first_query = len(eigenvalues) + at_keys.shape[0]
        super().__init__(torch.tensor(np.concatenate([eigenvalues, *keys, *queries]), device=device))
        self.outputs = slice(len(eigenvalues))
        self.keys, self.queries = slice(len(eigenvalues), first_query), slice(first_query, None)
        self.log_weights = torch.tensor(np.log(np.concatenate(weights)), dtype=dtype, device=device)
        self._interpolation = create_sparse_matrix(sp.csr_array(interpolation), device, dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, p: float) -> Tensor:
        """Return the attention of `query` on `key` and `value`.

        It ignores `p`, which would drop whole groups of keys.
        """
        return compute_attention(query[None], key[None], value[None], 0.0, self.log_weights)[0]

    def interpolate_queries(self, at_queries: Tensor) -> Tensor:
        return self._interpolation @ at_queries


class GridQueries(AttentionPattern):
    """The encoder at the queries of `grid` only. Without dropout its output is smooth, so it can be interpolated."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.points[grid.keys.start :])
        self.keys = slice(len(grid.log_weights))
        self.queries = self.carried = slice(len(grid.log_weights), None)
        self.attend = grid.attend  # type: ignore[method-assign]


def _compute_gauss_rule(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points and positive weights that sum low-degree polynomials over `values` exactly (Golub and Welsch)."""
    centred = values - values.mean()
    basis = [np.full(len(values), len(values) ** -0.5)]
    while len(basis) < _KEYS_PER_PANEL:
        vector = centred * basis[-1]
        for _ in range(2):
            vector = vector - np.array(basis).T @ (np.array(basis) @ vector)
        if np.linalg.norm(vector) < 1e-8:
            break
        basis.append(vector / np.linalg.norm(vector))
    points, rotation = np.linalg.eigh(np.array(basis) * centred @ np.array(basis).T)
    return points + values.mean(), len(values) * np.maximum(rotation[0] ** 2, 1e-30)


def _choose_query_points(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values.round(8))
    if len(distinct) <= _KEYS_PER_PANEL and np.diff(distinct).min(initial=1) > 1e-5:
        return distinct
    half_width = max(np.ptp(values) / 2, 1e-5)
    return values.min() + np.ptp(values) / 2 + half_width * np.polynomial.chebyshev.chebpts1(_QUERIES_PER_PANEL)


def _build_lagrange_matrix(points: np.ndarray, targets: np.ndarray) -> sp.csr_array:
    """Return the matrix that maps a polynomial's values at `points` to its values at `targets`."""
    is_diagonal = np.eye(len(points), dtype=bool)
    factors = (targets[:, None, None] - points) / np.where(is_diagonal, 1, points[:, None] - points)
    return sp.csr_array(np.where(is_diagonal, 1, factors).prod(axis=2))
