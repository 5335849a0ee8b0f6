"""Numba kernels over pairs of atoms, for the CPU."""

from functools import cache
from types import SimpleNamespace

import numba
import numpy as np

from specformer.ops.dropout import drop_segment


@cache
def compile_kernels(width: int) -> SimpleNamespace:
    """Return the kernels for one `width`. LLVM vectorises such short loops well only if it knows their length."""

    @numba.njit(cache=True, nogil=True, fastmath={"contract"})
    def add_products(out, out_rows, left, left_rows, right, right_rows):  # type: ignore[no-untyped-def]
        for pair in range(len(out_rows)):
            total, first, second = out[out_rows[pair]], left[left_rows[pair]], right[right_rows[pair]]
            for channel in range(width):
                total[channel] += first[channel] * second[channel]

    @numba.njit(cache=True, nogil=True, error_model="numpy")
    def softmax(out, powers, unordered, starts, key, threshold, one):  # type: ignore[no-untyped-def]
        total, scratch = np.empty(width, out.dtype), np.empty((np.diff(starts).max(), width), out.dtype)
        dropped = np.empty_like(scratch)
        for atom in range(len(starts) - 1):
            first, count = starts[atom], starts[atom + 1] - starts[atom]
            for pair in range(count):
                row, source = scratch[pair], powers[unordered[first + pair]]
                for channel in range(width):
                    row[channel] = source[channel] - one
            drop_segment(
                scratch[:count].reshape(-1), dropped.reshape(-1), key + np.uint64(first * width), threshold, one
            )
            total[:] = count
            for pair in range(count):
                for channel in range(width):
                    total[channel] += dropped[pair, channel]
            for channel in range(width):
                total[channel] = one / total[channel]
            for pair in range(count):
                row, source = out[first + pair], dropped[pair]
                for channel in range(width):
                    row[channel] = (source[channel] + one) * total[channel]

    @numba.njit(cache=True, nogil=True, fastmath={"contract"})
    def softmax_backward(out, gradient, weights, unordered, starts, key, threshold, scale):  # type: ignore[no-untyped-def]
        mean, scratch = np.empty(width, out.dtype), np.empty((np.diff(starts).max(), width), out.dtype)
        dropped = np.empty_like(scratch)
        for atom in range(len(starts) - 1):
            first, end = starts[atom], starts[atom + 1]
            mean[:] = 0
            for pair in range(first, end):
                incoming, weight = gradient[pair], weights[pair]
                for channel in range(width):
                    mean[channel] += incoming[channel] * weight[channel]
            for pair in range(first, end):
                row, incoming, weight = scratch[pair - first], gradient[pair], weights[pair]
                for channel in range(width):
                    row[channel] = (incoming[channel] - mean[channel]) * weight[channel]
            drop_segment(
                scratch[: end - first].reshape(-1),
                dropped.reshape(-1),
                key + np.uint64(first * width),
                threshold,
                scale,
            )
            for pair in range(first, end):
                total, row = out[unordered[pair]], dropped[pair - first]
                for channel in range(width):
                    total[channel] += row[channel]

    return SimpleNamespace(add_products=add_products, softmax=softmax, softmax_backward=softmax_backward)
