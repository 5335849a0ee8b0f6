"""The two matrix products of orthogonalisation on the CPU: a long basis against a block of a few dozen vectors.

BLAS first copies the basis into its own layout, which at this shape takes as long as the product. Its idle threads also
spin against those of the sparse step. These kernels read the basis once, in place, on Numba's threads.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import carray
from numpy._core._multiarray_umath import __cpu_features__

from pipeline.backends.cpu.parallel import compile_kernel, run_kernel
from pipeline.backends.cpu.simd import multiply_tile
from pipeline.backends.cpu.transposition import transpose_rectangle

VECTOR_BYTES = 64 if __cpu_features__.get("AVX512F") else 32
# The number of nodes that are summed sequentially. More would lose float32 accuracy.
_SUMMATION_LENGTH = 256
# Inner products read this many adjacent nodes of each basis row, which is a page in float32.
_SEGMENT_NODES = 1024
# Combinations read the basis in chunks of this shape. The next chunk is prefetched into the second-level cache.
_CHUNK_ROWS, _CHUNK_NODES = 64, 384


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros of `shape` and `dtype` that start at a cache line. A load across two lines costs twice as much."""
    buffer = np.zeros(np.prod(shape) + 16, dtype)
    offset = -buffer.ctypes.data % 64 // dtype.itemsize
    return buffer[offset : offset + len(buffer) - 16].reshape(shape)


@cache
def _compile_inner_products(dtype: np.dtype, row_count: int, vector_count: int, lane_count: int) -> Any:
    shape, width = ((0,) * row_count, (0,) * vector_count, (0,) * lane_count), vector_count * lane_count

    @compile_kernel(dtype, row_count, vector_count, lane_count)
    def multiply_rows(arrays, numbers, part, begin, end):  # type: ignore[no-untyped-def]
        basis, block = carray(arrays[0], 0, dtype), carray(arrays[1], 0, dtype)
        out, panels = carray(arrays[2], 0, dtype), carray(arrays[3], 0, dtype)
        m, n, count, padded_count = int(numbers[0]), int(numbers[1]), int(numbers[2]), int(numbers[3])
        for node in range(begin, end, _SEGMENT_NODES):
            length = min(_SEGMENT_NODES, end - node)
            for column in range(0, count, width):
                panel = panels, (part * padded_count + column) * _SEGMENT_NODES, width
                transpose_rectangle(panel, (block, column * n + node, n), min(width, count - column), length)
            for row in range(0, m, row_count):
                upcoming = (row + row_count) * n + node if row + row_count < m else node + _SEGMENT_NODES
                last_upcoming = upcoming + (row_count - 1) * n
                for first in range(0, length, _SUMMATION_LENGTH):
                    for column in range(0, count, width):
                        multiply_tile(
                            (out, (part * m + row) * padded_count + column, padded_count),
                            (basis, row * n + node + first, n),
                            (panels, (part * padded_count + column) * _SEGMENT_NODES + first * width, width),
                            (basis, min(upcoming, last_upcoming), _SEGMENT_NODES // _SUMMATION_LENGTH),
                            (m - row, min(_SUMMATION_LENGTH, length - first)),
                            shape,
                        )
                        upcoming += n

    return multiply_rows


@cache
def _compile_combination(dtype: np.dtype, row_count: int, vector_count: int, lane_count: int) -> Any:
    shape, width = ((0,) * row_count, (0,) * vector_count, (0,) * lane_count), vector_count * lane_count

    @compile_kernel(dtype, row_count, vector_count, lane_count)
    def combine_rows(arrays, numbers, part, begin, end):  # type: ignore[no-untyped-def]
        basis, block = carray(arrays[0], 0, dtype), carray(arrays[1], 0, dtype)
        coefficients, sums = carray(arrays[2], 0, dtype), carray(arrays[3], 0, dtype)
        m, n, count, is_added = int(numbers[0]), int(numbers[1]), int(numbers[2]), numbers[3]
        first_sum, tile_count = part * count * _CHUNK_NODES, -(-count // row_count)
        prefetch_step = -(-width // tile_count)
        for first in range(begin, end, _CHUNK_NODES):
            # The last chunk overlaps the one before it, so that no tile reads past the end of the basis.
            start = max(0, min(first, n - _CHUNK_NODES))
            stop = min(first + _CHUNK_NODES, end)
            for row in range(0, m, _CHUNK_ROWS):
                upcoming, prefetched_count = (row + _CHUNK_ROWS) * n + first if row + _CHUNK_ROWS < m else stop, 0
                for column in range((first - start) // width * width, stop - start, width):
                    for vector in range(0, count, row_count):
                        multiply_tile(
                            (sums, first_sum + vector * _CHUNK_NODES + column, _CHUNK_NODES),
                            (coefficients, vector * m + row, m),
                            (basis, row * n + start + column, n),
                            (basis, upcoming + prefetched_count, prefetch_step),
                            (count - vector, min(_CHUNK_ROWS, m - row)),
                            shape,
                        )
                        prefetched_count += prefetch_step * _CHUNK_ROWS
                        if prefetched_count >= _CHUNK_NODES:
                            upcoming, prefetched_count = upcoming + n, 0
            for vector in range(count):
                target, row_sums = np.uint64(vector * n + first), np.uint64(first_sum + vector * _CHUNK_NODES)
                source = row_sums + np.uint64(first - start)
                for node in range(np.uint64(stop - first)):
                    block[target + node] = sums[source + node] + (block[target + node] if is_added else np.float32(0))
                for node in range(np.uint64(_CHUNK_NODES)):
                    sums[row_sums + node] = 0

    return combine_rows


def compute_inner_products(basis: np.ndarray, block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return basis @ block.T. `bounds` partition the nodes among the threads."""
    dtype, lane_count, part_count = block.dtype, VECTOR_BYTES // block.itemsize, len(bounds) - 1
    # The sums fill 12 of AVX2's 16 registers, or half of AVX-512's 32.
    row_count, vector_count = (6, 2) if VECTOR_BYTES == 32 else (8, 1 + (len(block) > lane_count))
    padded_count = len(block) + -len(block) % (vector_count * lane_count)
    out = allocate_aligned((part_count, len(basis), padded_count), dtype)
    panels = allocate_aligned((part_count, padded_count, _SEGMENT_NODES), dtype)
    arrays = np.ascontiguousarray(basis), np.ascontiguousarray(block), out, panels
    kernel = _compile_inner_products(dtype, row_count, vector_count, lane_count)
    run_kernel(kernel, bounds, arrays, (*basis.shape, len(block), padded_count))
    return out.sum(axis=0)[:, : len(block)]


def combine_rows(
    block: np.ndarray, coefficients: np.ndarray, basis: np.ndarray, is_added: bool, bounds: np.ndarray
) -> None:
    """Write coefficients @ basis to `block`, or add it if `is_added`. `basis` may include the rows of `block`.

    `bounds` partition the nodes among the threads.
    """
    if block.shape[1] < _CHUNK_NODES:
        block[...] = coefficients @ basis + (block if is_added else 0)
        return
    sums = allocate_aligned((len(bounds) - 1, len(block), _CHUNK_NODES), block.dtype)
    arrays = np.ascontiguousarray(basis), block, np.ascontiguousarray(coefficients, block.dtype), sums
    kernel = _compile_combination(block.dtype, VECTOR_BYTES // 8, 3, VECTOR_BYTES // block.itemsize)
    run_kernel(kernel, bounds, arrays, (*basis.shape, len(block), is_added))
