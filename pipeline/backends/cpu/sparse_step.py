"""The CPU kernel of `Backend.apply_sparse_step`."""

from functools import cache
from typing import Any

import numpy as np
from numba import carray

from pipeline.backends.base import PREFETCH_DISTANCE
from pipeline.backends.cpu.parallel import compile_kernel
from pipeline.backends.cpu.simd import (
    create_zeros,
    load_entry,
    multiply_add,
    prefetch_entry,
    scale_vector,
    store_vector,
)


@cache
def compile_sparse_step(dtype: np.dtype, width: int) -> Any:
    """Return the kernel for panels of `dtype` and `width`.

    Its arrays are (indptr, indices, weights, source, addend, out), and its numbers (first_row, a, b, c).
    """
    lanes, has_two_lines = (0,) * width, width * dtype.itemsize > 64

    @compile_kernel(dtype, width)
    def apply_step(arrays, numbers, _, begin, end):  # type: ignore[no-untyped-def]
        indptr, indices = carray(arrays[0], 0, np.int64), carray(arrays[1], 0, np.uint32)
        weights, source = carray(arrays[2], 0, dtype), carray(arrays[3], 0, dtype)
        addend, out = carray(arrays[4], 0, dtype), carray(arrays[5], 0, dtype)
        first_row, a, b, c = int(numbers[0]), numbers[1], numbers[2], numbers[3]
        for row in range(begin, end):
            total = create_zeros(out, lanes)
            for entry in range(load_entry(indptr, row), load_entry(indptr, row + 1)):
                upcoming = load_entry(indices, entry + PREFETCH_DISTANCE) * width
                prefetch_entry(source, upcoming)
                if has_two_lines:
                    prefetch_entry(source, upcoming + width // 2)
                total = multiply_add(source, load_entry(indices, entry) * width, total, load_entry(weights, entry))
            offset = (first_row + row) * width
            total = multiply_add(out, offset, multiply_add(addend, offset, scale_vector(total, a), b), c)
            store_vector(out, offset, total)

    return apply_step
