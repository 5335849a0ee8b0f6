"""The CPU back end: NumPy, and threaded SIMD kernels."""

import bisect

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own copy of BLAS, so that `limit_blas_threads` finds it)

from pipeline.backends.array_backend import ArrayBackend
from pipeline.backends.base import ROW_COST, CsrRows
from pipeline.backends.cpu import tall_skinny_matmul as skinny
from pipeline.backends.cpu.parallel import run_kernel
from pipeline.backends.cpu.sparse_step import compile_sparse_step
from pipeline.backends.cpu.transposition import transpose_block

# Below this many sparse multiply-adds, waking a second thread costs more than it saves.
_MIN_WORK_PER_THREAD = 400_000
# The cost of a dense multiply-add, and of transposing one entry, in sparse multiply-adds.
_DENSE_WORK, _TRANSPOSITION_WORK = 1 / 8, 4


class CpuBackend(ArrayBackend):
    """Implements `Backend` with NumPy and Numba."""

    def __init__(self) -> None:
        self.thread_count = numba.get_num_threads()

    def compute_inner_products(self, basis: np.ndarray, block: np.ndarray) -> np.ndarray:
        return skinny.compute_inner_products(basis, block, self._partition_nodes(block, _DENSE_WORK * len(basis)))

    def add_product(self, block: np.ndarray, coefficients: np.ndarray, basis: np.ndarray) -> None:
        skinny.combine_rows(block, coefficients, basis, True, self._partition_nodes(block, _DENSE_WORK * len(basis)))

    def transform_block(self, block: np.ndarray, matrix: np.ndarray) -> None:
        skinny.combine_rows(block, matrix, block, False, self._partition_nodes(block, _DENSE_WORK * len(block)))

    def allocate_panel(self, rows: int, width: int, dtype: np.dtype) -> np.ndarray:
        return skinny.allocate_aligned((rows, width), dtype)

    def pack_panel(self, block: np.ndarray, positions: np.ndarray, panel: np.ndarray) -> None:
        block = np.ascontiguousarray(block, panel.dtype)
        transpose_block(block, positions, panel, True, self._partition_nodes(block, _TRANSPOSITION_WORK))

    def unpack_panel(self, panel: np.ndarray, positions: np.ndarray, block: np.ndarray) -> None:
        transpose_block(block, positions, panel, False, self._partition_nodes(block, _TRANSPOSITION_WORK))

    def apply_sparse_step(
        self,
        rows: CsrRows,
        source: np.ndarray,
        addend: np.ndarray,
        out: np.ndarray,
        factors: tuple[float, float, float],
        sequential: bool = False,
    ) -> None:
        """Set out = a · (rows @ source) + b · addend + c · out on `rows`, where (a, b, c) are the `factors`.

        With `sequential`, each row reads the rows written before it, which makes the step a triangular solve.
        """
        count, width = len(rows.indptr) - 1, out.shape[1]
        work = len(rows.weights) + ROW_COST * count
        part_count = 1 if sequential else self._count_threads(work * width)
        if part_count not in rows.partitions:
            targets = (work * part // part_count for part in range(part_count + 1))
            rows.partitions[part_count] = np.array(
                [
                    bisect.bisect_left(range(count), t, key=lambda row: rows.indptr[row] + ROW_COST * row)
                    for t in targets
                ]
            )
        arrays = rows.indptr, rows.indices, rows.weights, source, addend, out
        run_kernel(
            compile_sparse_step(out.dtype, width), rows.partitions[part_count], arrays, (rows.first_row, *factors)
        )

    def _partition_nodes(self, block: np.ndarray, work_per_entry: float) -> np.ndarray:
        part_count = self._count_threads(block.size * work_per_entry)
        return np.arange(part_count + 1) * block.shape[1] // part_count

    def _count_threads(self, work: float) -> int:
        return max(1, min(self.thread_count, int(work // _MIN_WORK_PER_THREAD)))
