"""The CUDA back end: CuPy, and a kernel for the sparse step."""

from functools import cache
from typing import Any

import numpy as np

from pipeline.backends.array_backend import ArrayBackend
from pipeline.backends.base import Array, CsrRows, OperationCosts

# Each thread computes one entry of the panel, so the threads of a row read a neighbour in one coalesced load. The
# operator has split the long rows, which balances the warps. Offsets need 64 bits.
STEP_SOURCE = """
extern "C" __global__ void step(
    const long long rows, const long long first, const long long width,
    const long long* __restrict__ indptr, const unsigned* __restrict__ indices, const REAL* __restrict__ weights,
    const REAL* source, const REAL* start, REAL* out, const REAL a, const REAL b, const REAL c)
{
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long row = thread / width, lane = thread % width;
    if (row >= rows) return;
    const long long end = indptr[row + 1], at = (first + row) * width + lane;
    REAL total = 0;
    #pragma unroll 8
    for (long long entry = indptr[row]; entry < end; ++entry)
        total += weights[entry] * source[indices[entry] * width + lane];
    out[at] = a * total + b * start[at] + c * out[at];
}
"""
_THREADS_PER_BLOCK = 256


def get_kernel_source(dtype: np.dtype) -> str:
    """Return the CUDA source of the sparse step for `dtype`."""
    return STEP_SOURCE.replace("REAL", {"float32": "float", "float64": "double"}[dtype.name])


@cache
def get_cuda_error() -> str | None:
    """Return why CUDA cannot be used, or None if it can."""
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed or does not import; install it with `pip install '.[cuda12]'` or `'.[cuda13]'`."
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CuPy finds no GPU ({error}); check the driver and CUDA_VISIBLE_DEVICES."
    return None


class CudaBackend(ArrayBackend):
    """Implements `Backend` with CuPy."""

    name = "cuda"
    # From an H100's data sheet, not measured.
    operation_costs = OperationCosts(sparse=1.5e-12, tall_skinny=7e-14, square=4e-14, eigh=5e-12)

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self._kernels: dict[np.dtype, Any] = {
            dtype: cupy.RawKernel(get_kernel_source(dtype), "step") for dtype in map(np.dtype, ("float32", "float64"))
        }

    def get_memory_bytes(self) -> float:
        return float(self.xp.cuda.Device().mem_info[1])

    def release_memory(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        return self.xp.linalg.eigh(matrices)

    def apply_sparse_step(
        self, rows: CsrRows, source: Array, addend: Array, out: Array, factors: tuple[float, float, float]
    ) -> None:
        count, width = len(rows.indptr) - 1, out.shape[1]
        sizes = map(np.int64, (count, rows.first_row, width))
        arguments = *sizes, rows.indptr, rows.indices, rows.weights, source, addend, out, *map(out.dtype.type, factors)
        self._kernels[out.dtype]((-(-count * width // _THREADS_PER_BLOCK),), (_THREADS_PER_BLOCK,), arguments)
