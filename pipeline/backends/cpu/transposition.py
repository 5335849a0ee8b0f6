"""Transposition between blocks, which have a row for each vector, and panels, which have a row for each node."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import carray

from pipeline.backends.cpu.parallel import compile_kernel, run_kernel
from pipeline.backends.cpu.simd import TRANSPOSE_SIZE, prefetch_entry, transpose_tile

_TILE_NODES = 64


@numba.njit(cache=True, error_model="numpy")
def transpose_rectangle(target, source, row_count, column_count):  # type: ignore[no-untyped-def]
    """Transpose `row_count` × `column_count` entries of `source` into `target`. Both are (array, offset, stride)."""
    (out, out_offset, out_stride), (values, offset, stride) = target, source
    for row in range(0, row_count, TRANSPOSE_SIZE):
        for column in range(0, column_count, TRANSPOSE_SIZE):
            out_corner, corner = out_offset + column * out_stride + row, offset + row * stride + column
            if row + TRANSPOSE_SIZE <= row_count and column + TRANSPOSE_SIZE <= column_count:
                transpose_tile((out, out_corner, out_stride), (values, corner, stride))
            else:
                for i in range(min(TRANSPOSE_SIZE, row_count - row)):
                    for j in range(min(TRANSPOSE_SIZE, column_count - column)):
                        out[out_corner + j * out_stride + i] = values[corner + i * stride + j]


@cache
def _compile_transposition(dtype: np.dtype) -> Any:
    line_entries = 64 // dtype.itemsize
    tile_lines = _TILE_NODES // line_entries

    @compile_kernel(dtype)
    def transpose(arrays, numbers, part, begin, end):  # type: ignore[no-untyped-def]
        n, count, width, is_packing = int(numbers[0]), int(numbers[1]), int(numbers[2]), numbers[3]
        block, panel, tiles = carray(arrays[0], 0, dtype), carray(arrays[1], 0, dtype), carray(arrays[2], 0, dtype)
        positions, tile = carray(arrays[3], n, np.uint32), part * _TILE_NODES * width
        lines_per_node = -(-count // line_entries)
        for first in range(begin, end, _TILE_NODES):
            length = min(_TILE_NODES, end - first)
            if is_packing:
                transpose_rectangle((tiles, tile, width), (block, first, n), count, length)
            for node in range(length):
                # The hardware does not prefetch so many rows at once.
                for line in range(node * lines_per_node, (node + 1) * lines_per_node):
                    prefetch_entry(
                        block, line // tile_lines * n + first + _TILE_NODES + line % tile_lines * line_entries
                    )
                upcoming = positions[min(first + node + _TILE_NODES // 2, n - 1)] * width
                prefetch_entry(panel, upcoming)
                prefetch_entry(panel, upcoming + width - line_entries)
                in_panel, in_tile = np.uint64(positions[first + node] * width), np.uint64(tile + node * width)
                source, target = (tiles, panel) if is_packing else (panel, tiles)
                source_row, target_row = (in_tile, in_panel) if is_packing else (in_panel, in_tile)
                for vector in range(np.uint64(count)):
                    target[target_row + vector] = source[source_row + vector]
            if not is_packing:
                transpose_rectangle((block, first, n), (tiles, tile, width), length, count)

    return transpose


def transpose_block(
    block: np.ndarray, positions: np.ndarray, panel: np.ndarray, is_packing: bool, bounds: np.ndarray
) -> None:
    """Copy `block`.T to panel[positions, :len(block)] if `is_packing`, or else back. `bounds` partition the nodes."""
    tiles = np.empty((len(bounds) - 1, _TILE_NODES, panel.shape[1]), panel.dtype)
    numbers = len(positions), len(block), panel.shape[1], is_packing
    run_kernel(_compile_transposition(panel.dtype), bounds, (block, panel, tiles, positions), numbers)
