"""The back end's operations as array expressions, for NumPy or CuPy."""

__lazy_modules__ = ["scipy.linalg"]

from types import ModuleType

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh

from pipeline.backends.base import Array, CsrRows, OperationCosts
from pipeline.backends.threads import restore_blas_threads


class ArrayBackend:
    """Implements `Backend` with NumPy and SciPy alone. It starts at once, so it is the fastest for tiny problems.

    The other back ends override what their processor does faster.
    """

    name = "cpu"
    xp: ModuleType = np
    thread_count = 1
    operation_costs = OperationCosts(sparse=3e-11, tall_skinny=5.2e-12, square=6e-12, eigh=2e-11)

    def get_memory_bytes(self) -> float:
        return np.inf

    def release_memory(self) -> None:
        """Do nothing, because NumPy has no memory pool."""

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        if matrices.ndim > 2 or len(matrices) < 100:
            return np.linalg.eigh(matrices)
        # NumPy would compute in float64 and copy twice.
        with restore_blas_threads(5 * len(matrices) ** 3):
            return eigh(matrices.T, driver="evd", overwrite_a=True, check_finite=False)

    def compute_inner_products(self, basis: Array, block: Array) -> Array:
        return basis @ block.T

    def add_product(self, block: Array, coefficients: Array, basis: Array) -> None:
        block += coefficients @ basis

    def transform_block(self, block: Array, matrix: Array) -> None:
        block[...] = matrix @ block

    def allocate_panel(self, rows: int, width: int, dtype: np.dtype) -> Array:
        return self.xp.zeros((rows, width), dtype)

    def pack_panel(self, block: Array, positions: Array, panel: Array) -> None:
        panel[positions.view(np.int32), : len(block)] = block.T

    def unpack_panel(self, panel: Array, positions: Array, block: Array) -> None:
        block[...] = panel[positions.view(np.int32), : len(block)].T

    def apply_sparse_step(
        self, rows: CsrRows, source: Array, addend: Array, out: Array, factors: tuple[float, float, float]
    ) -> None:
        count, (a, b, c) = len(rows.indptr) - 1, map(float, factors)
        indices, part = rows.indices[: len(rows.weights)].view(np.int32), slice(rows.first_row, rows.first_row + count)
        matrix = sp.csr_array((rows.weights, indices, rows.indptr), shape=(count, len(source)))
        out[part] = a * (matrix @ source) + b * addend[part] + c * out[part]
