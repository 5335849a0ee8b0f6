"""The normalised adjacency N = D^(-1/2) A D^(-1/2), laid out for Chebyshev recurrences on a device."""

from collections.abc import Iterator

import numpy as np

from pipeline.backends.base import Array, Backend, CsrRows
from pipeline.solver.operators.layout import Layout
from pipeline.solver.operators.recurrence import Recurrence, create_series
from pipeline.solver.operators.row_map import RowMapRunner

MIN_PANEL_WIDTH = 8
_DOT_ROWS = 1 << 15
_LAPLACIAN = create_series(np.array([1.0, -1.0]))


class Operator:
    """M = N at the bottom of the spectrum and M = −N at the top, so that the requested values of I − M are small."""

    def __init__(self, layout: Layout, backend: Backend, top: bool, batch_size: int, run_map: RowMapRunner) -> None:
        """Put `layout` on `backend`. `batch_size` vectors are multiplied, and should be measured, at a time.

        `run_map` runs the work that may be shared.
        """
        self.run_map = run_map
        self.backend, self.xp, self.batch_size = backend, backend.xp, batch_size
        self.dtype: np.dtype = layout.stages[0].weights.dtype
        self.n = len(layout.positions)
        self.top = top
        self._panel_rows = layout.panel_rows
        self._positions = self.xp.asarray(layout.positions)
        *self._partial_sums, self._rows = (
            CsrRows(
                rows.first_row,
                *map(self.xp.asarray, (rows.indptr, rows.indices, rows.weights)),
            )
            for rows in layout.stages
        )
        self._panels: list[Array] = []

    def apply_polynomial(self, recurrence: Recurrence, block: Array, out: Array | None = None) -> Array:
        """Return the polynomial `recurrence` of M times each row of `block`, in `out` if that is given."""
        result = self.xp.empty_like(block) if out is None else out
        width = self._choose_panel_width(len(block))
        panels = self._get_panels(width, 2 + (recurrence.adds_input and len(recurrence.steps) > 1))
        for row in range(0, len(block), width):
            self.backend.pack_panel(block[row : row + width], self._positions, current := panels[-1])
            for step, factors in enumerate(recurrence.steps):
                self._apply_step(current, panels[-1] if recurrence.adds_input else current, panels[step % 2], factors)
                current = panels[step % 2]
            self.backend.unpack_panel(current, self._positions, result[row : row + width])
        return result

    def apply_laplacian(self, block: Array) -> Array:
        """Return (I − M) x for each row x of `block`."""
        return self.apply_polynomial(_LAPLACIAN, block)

    def iterate_moments(self, probes: Array) -> Iterator[float]:
        """Yield the sum of xᵀ T_j(M) x over the rows x of `probes`, for j = 0, 1, … Each product with M gives two."""
        current, previous = (self.backend.allocate_panel(self._panel_rows, len(probes), self.dtype) for _ in range(2))
        self.backend.pack_panel(probes, self._positions, current)
        del probes

        def compute_dot(left: Array, right: Array) -> float:
            # In parts, because one float32 sum over millions of nodes would miscount by dozens of eigenvalues.
            parts = (slice(row, min(row + _DOT_ROWS, self.n)) for row in range(0, self.n, _DOT_ROWS))
            return float(sum(self.xp.dot(left[part].ravel(), right[part].ravel()).astype(np.float64) for part in parts))

        zeroth_moment = compute_dot(current, current)
        self._apply_step(current, current, previous, (1.0, 0.0, 0.0))
        first_moment = compute_dot(current, previous)
        yield from (zeroth_moment, first_moment)
        while True:
            current, previous = previous, current
            yield 2 * compute_dot(current, current) - zeroth_moment
            self._apply_step(current, current, previous, (2.0, 0.0, -1.0))
            yield 2 * compute_dot(current, previous) - first_moment

    def _apply_step(self, source: Array, addend: Array, out: Array, factors: tuple[float, float, float]) -> None:
        for rows in self._partial_sums:
            self.backend.apply_sparse_step(rows, source, source, source, (1.0, 0.0, 0.0))
        self.backend.apply_sparse_step(
            self._rows, source, addend, out, (-factors[0] if self.top else factors[0], factors[1], factors[2])
        )

    def _choose_panel_width(self, vector_count: int) -> int:
        return min(self.batch_size, max(MIN_PANEL_WIDTH, 1 << (vector_count - 1).bit_length()))

    def _get_panels(self, width: int, count: int) -> list[Array]:
        if self._panels and self._panels[0].shape[1] != width:
            self._panels.clear()
        while len(self._panels) < count:
            self._panels.append(self.backend.allocate_panel(self._panel_rows, width, self.dtype))
        return self._panels[:count]
