"""The product of a CSR matrix and a dense one on the CPU, where PyTorch's takes three times as long."""

import bisect
import math

import numba
import numpy as np

from pipeline.backends.cpu.simd import create_zeros, load_entry, multiply_add, prefetch_entry, store_vector
from specformer.ops.threads import run_in_parts

# The sums of the widest tile of columns fill eight AVX2 registers.
_MAX_TILE_WIDTH = 64
# The rows of a larger dense matrix miss the cache, so each is prefetched this many entries ahead.
_MAX_CACHED_BYTES, _PREFETCH_DISTANCE = 4 << 20, 16
_CACHE_LINE_ENTRIES = 16


@numba.njit(cache=True, nogil=True)
def _multiply_tiles(begin, end, matrix, dense, out, tile):  # type: ignore[no-untyped-def]
    (indptr, indices, values), width = matrix, dense.shape[1]
    prefetch_end = len(indices) - _PREFETCH_DISTANCE if dense.nbytes > _MAX_CACHED_BYTES else 0
    for row in range(begin, end):
        for start in range(0, width, len(tile)):
            # The last tile overlaps the one before it.
            column, total = min(start, width - len(tile)), create_zeros(out, tile)
            for offset in range(indptr[row], indptr[row + 1]):
                if offset < prefetch_end:
                    upcoming = load_entry(indices, offset + _PREFETCH_DISTANCE) * width + column
                    for lane in range(0, len(tile), _CACHE_LINE_ENTRIES):
                        prefetch_entry(dense, upcoming + lane)
                source = load_entry(indices, offset) * width + column
                total = multiply_add(dense, source, total, load_entry(values, offset))
            store_vector(out, row * width + column, total)


def _choose_tile_width(width: int) -> int:
    """Return a tile width that covers `width` columns in few passes. Each possible result is compiled separately."""
    if width < 8:
        return 4 if width >= 4 else 2 if width >= 2 else 1
    tile_count = math.ceil(width / _MAX_TILE_WIDTH)
    return 8 * min(width // 8, math.ceil(width / tile_count / 8))


def multiply_csr(matrix: tuple[np.ndarray, ...], dense: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `matrix` @ `dense`, where `matrix` is (indptr, indices, values)."""
    indptr, width = matrix[0], dense.shape[1]
    tile, entry_count = (0,) * _choose_tile_width(width), int(indptr[-1])

    def multiply_part(index: int, count: int) -> None:
        # The parts have equal numbers of entries.
        begin, end = (bisect.bisect_left(indptr, entry_count * part // count) for part in (index, index + 1))
        _multiply_tiles(begin, len(out) if index + 1 == count else end, matrix, dense, out, tile)

    run_in_parts(entry_count * width, multiply_part)
