"""Dropout that is fast on the CPU, where PyTorch's takes longer than the matrix products around it."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from specformer.ops.threads import run_in_parts

_SEGMENT_LENGTH, _SEGMENT_KEY_STEP = 1 << 20, 0x9E3779B97F4A7C15
# In multiply-adds.
_WORK_PER_VALUE = 8


@numba.njit(cache=True, nogil=True)
def drop_segment(values, out, key, threshold, scale):  # type: ignore[no-untyped-def]
    """Write `values` · `scale` to `out`, with zeros where the hash of the position and `key` is below `threshold`.

    The backward pass recomputes the hash, so no mask is stored.
    """
    low, high = np.uint32(key), np.uint32(key >> np.uint64(32))
    for i in range(len(values)):
        bits = np.uint32(np.uint32(i) + low)
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13)) ^ high) * np.uint32(0xC2B2AE35))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x9E3779B1))
        out[i] = values[i] * (scale if bits >= threshold else scale - scale)


@numba.njit(cache=True, nogil=True)
def _drop_segments(first, step, values, out, key, threshold, scale, is_rectified):  # type: ignore[no-untyped-def]
    for segment in range(first, -(-len(values) // _SEGMENT_LENGTH), step):
        part = slice(segment * _SEGMENT_LENGTH, (segment + 1) * _SEGMENT_LENGTH)
        target = out[part]
        drop_segment(values[part], target, key + np.uint64(segment) * np.uint64(_SEGMENT_KEY_STEP), threshold, scale)
        # The segment is still in the cache.
        for i in range(len(target) if is_rectified else 0):
            target[i] = scale - scale if target[i] < 0 else target[i]


@numba.njit(cache=True, nogil=True)
def _scale_where_positive(first, step, gradient, result, out, scale):  # type: ignore[no-untyped-def]
    part = slice(len(out) * first // step, len(out) * (first + 1) // step)
    gradient, result, out = gradient[part], result[part], out[part]
    for i in range(len(out)):
        out[i] = gradient[i] * (scale if result[i] > 0 else scale - scale)


def _flatten(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().view(-1).numpy()


def _drop_values(values: Tensor, p: float, key: int, is_rectified: bool) -> Tensor:
    flat, out = _flatten(values), torch.empty(values.shape, dtype=values.dtype)
    arguments = flat, _flatten(out), np.uint64(key), np.uint32(p * 2**32), flat.dtype.type(1 / (1 - p)), is_rectified
    run_in_parts(_WORK_PER_VALUE * len(flat), lambda index, count: _drop_segments(index, count, *arguments))
    return out


def drop_range(values: Tensor, begin: int, end: int, p: float, key: int) -> Tensor:
    """Return the flat `values` from `begin` to `end`, after the dropout that `p` and `key` give them all."""
    segment, offset = divmod(begin, _SEGMENT_LENGTH)
    return _drop_values(values[begin - offset : end], p, (key + segment * _SEGMENT_KEY_STEP) % 2**64, False)[offset:]


class _RectifiedDropout(torch.autograd.Function):
    """The result is positive exactly where the gradient passes, so the backward pass needs no hash."""

    @staticmethod
    def forward(context: Any, values: Tensor, p: float, key: int) -> Tensor:
        context.scale = 1 / (1 - p)
        context.save_for_backward(result := _drop_values(values, p, key, is_rectified=True))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        result, out = _flatten(context.saved_tensors[0]), torch.empty(gradient.shape, dtype=gradient.dtype)
        arguments = _flatten(gradient), result, _flatten(out), result.dtype.type(context.scale)
        run_in_parts(
            _WORK_PER_VALUE * len(result), lambda index, count: _scale_where_positive(index, count, *arguments)
        )
        return out, None, None


class _HashedDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, p: float, key: int) -> Tensor:
        context.p, context.key = p, key
        return _drop_values(values, p, key, is_rectified=False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _HashedDropout.apply(gradient, context.p, context.key), None, None


def draw_key() -> int:
    """Return a hash key from PyTorch's random generator."""
    return int(torch.randint(2**63 - 1, ()))


def apply_dropout(values: Tensor, p: float, training: bool) -> Tensor:
    """Return `values` with dropout of probability `p`, if `training`. It follows `torch.manual_seed`."""
    if not training or p == 0:
        return values
    return _HashedDropout.apply(values, p, draw_key()) if _has_kernel(values) else functional.dropout(values, p)


def apply_relu_dropout(values: Tensor, p: float, training: bool) -> Tensor:
    """Return `apply_dropout` of the ReLU of `values`, with this `p` and `training`. It may overwrite `values`."""
    if training and p and _has_kernel(values):
        return _RectifiedDropout.apply(values, p, draw_key())
    return apply_dropout(values.relu_(), p, training)


def _has_kernel(values: Tensor) -> bool:
    return values.is_cpu and values.dtype in (torch.float32, torch.float64)
