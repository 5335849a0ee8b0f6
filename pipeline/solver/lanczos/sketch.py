"""A cheap measurement of how far a new block is from being orthogonal to the whole basis."""

import numpy as np

from pipeline.backends.base import Array
from pipeline.solver.lanczos.basis import Basis

_PROBE_COUNT = 4


class BasisSketch:
    """Random combinations y = Σ ±q of the rows q of a basis. The mean of (yᵀx)² is Σ (qᵀx)², for any x."""

    def __init__(self, basis: Basis, retained_count: int, block_count: int, block_size: int) -> None:
        """Sketch the locked vectors of `basis`, `retained_count` free rows, and `block_count` blocks of `block_size`.

        The rows are added as Lanczos added them, so that a resumed run has the same rounding.
        """
        self._backend, rows = basis.backend, basis.free_rows
        self._rng, self._probes = (
            np.random.default_rng(0),
            self._backend.xp.zeros((_PROBE_COUNT, rows.shape[1]), rows.dtype),
        )
        for part in basis.iterate_parts(retained_count):
            self.add_rows(part)
        for row in range(retained_count, retained_count + block_count * block_size, block_size):
            self.add_rows(rows[row : row + block_size])

    def add_rows(self, rows: Array) -> None:
        """Include `rows` in the combinations."""
        signs = self._rng.choice(np.array([-1, 1], rows.dtype), (_PROBE_COUNT, len(rows)))
        self._backend.add_product(self._probes, self._backend.xp.asarray(signs), rows)

    def measure_overlap(self, block: Array) -> float:
        """Return an estimate of the root mean square of the components that the rows of `block` have in the basis."""
        products = self._backend.to_host(self._backend.compute_inner_products(block, self._probes))
        return float(np.sqrt(np.square(products, dtype=float).mean()))
