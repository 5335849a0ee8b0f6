"""Sums and softmax over the ordered pairs of atoms in a batch, which are listed instead of padded.

Each has a Numba kernel for the CPU, where PyTorch's gathers would write several arrays the size of all pairs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specformer.models.graph.kernels import compile_kernels
from specformer.ops.dropout import apply_dropout, draw_key

_CACHED_ENTRIES = 1 << 18
# Below this a sum of exponentials cannot overflow float32.
_MAX_EXPONENT = 75


@dataclass(frozen=True)
class Pairs:
    """Pair p brings row `messages[p]` to atom `receivers[p]`. Atom i's pairs are those from `starts[i]` on.

    (i, j) and (j, i) share the row `unordered[p]` of anything symmetric. Of those rows, the pairs (i, i) come first.
    """

    receivers: Tensor
    messages: Tensor
    unordered: Tensor
    starts: Tensor


def uses_numba(tensor: Tensor) -> bool:
    """Return whether operations on `tensor` run in the Numba kernels."""
    return tensor.is_cpu


def _to_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _add_products(
    out: Tensor, out_rows: Tensor, left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor
) -> Tensor:
    """Add left[left_rows] ⊙ right[right_rows] to out[out_rows], and return `out`.

    Its derivatives have the same form, with the operands exchanged.
    """
    if uses_numba(out):
        compile_kernels(out.shape[1]).add_products(*_to_arrays(out, out_rows, left, left_rows, right, right_rows))
        return out
    return out.index_add_(0, out_rows, left[left_rows] * right[right_rows])


class PairWeights:
    """w_ij, for any number of layers. Their gradient is computed once, where autograd would sum one for each layer."""

    def __init__(self, values: Tensor, pairs: Pairs, symmetric: bool) -> None:
        self.pairs, self.values = pairs, values.detach()
        self.rows = pairs.unordered if symmetric else torch.arange(len(values), device=values.device)
        # For each layer, the gradient of its y and its messages.
        self.factors: list[tuple[Tensor, Tensor]] = []
        self._gradient_anchor = _Collect.apply(values, self.rows, pairs, self.factors)

    def __call__(self, messages: Tensor) -> Tensor:
        """Return y_i = Σ_j w_ij ⊙ (the row of `messages` from j to i)."""
        return _Aggregate.apply(messages, self._gradient_anchor, self)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, rows: Tensor, pairs: Pairs, factors: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        context.rest = values.shape, rows, pairs, factors
        return values.new_zeros(())

    @staticmethod
    def backward(context: Any, zero: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        shape, rows, pairs, factors = context.rest
        total, step = zero.new_zeros(shape), max(1, _CACHED_ENTRIES // shape[1]) if zero.is_cpu else len(rows)
        for out_rows, receivers, message_rows in zip(
            *(index.split(step) for index in (rows, pairs.receivers, pairs.messages)), strict=True
        ):
            for gradient, messages in factors:
                _add_products(total, out_rows, gradient, receivers, messages, message_rows)
        factors.clear()
        return total, None, None, None


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, messages: Tensor, _: Tensor, weights: PairWeights) -> Tensor:
        context.weights, pairs = weights, weights.pairs
        context.save_for_backward(messages)
        out = messages.new_zeros(len(pairs.starts) - 1, messages.shape[1])
        return _add_products(out, pairs.receivers, weights.values, weights.rows, messages, pairs.messages)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        (messages,), weights, pairs = context.saved_tensors, context.weights, context.weights.pairs
        # A copy, since autograd may go on to add to this gradient in place.
        weights.factors.append((gradient.clone(), messages.detach()))
        message_gradient = torch.zeros_like(messages)
        _add_products(message_gradient, pairs.messages, weights.values, weights.rows, gradient, pairs.receivers)
        return message_gradient, gradient.new_zeros(()), None


def compute_sender_softmax(scores: Tensor, pairs: Pairs, p: float) -> Tensor:
    """Return the softmax of `scores` over each atom's `pairs`, after dropout `p`, with a row for each ordered pair.

    `scores` has a row for each unordered pair. They come from a GELU, so they are never far below 0.
    """
    if uses_numba(scores) and scores.detach().max() / (1 - p) < _MAX_EXPONENT:
        return _Softmax.apply(scores, pairs, p)
    scores = apply_dropout(scores[pairs.unordered], p, True)
    zeros, out_rows = scores.new_zeros(len(pairs.starts) - 1, scores.shape[1]), pairs.receivers
    largest = zeros.scatter_reduce(0, out_rows[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    weights = (scores - largest[out_rows]).exp()
    return weights / zeros.index_add(0, out_rows, weights)[out_rows]


class _Softmax(torch.autograd.Function):
    """exp(drop s) = 1 + (exp(s / (1 − p)) − 1, or 0 if dropped), so the exponential too is taken on half the pairs."""

    @staticmethod
    def forward(context: Any, scores: Tensor, pairs: Pairs, p: float) -> Tensor:
        weights = scores.new_empty(len(pairs.unordered), scores.shape[1])
        out, powers, unordered, starts = _to_arrays(weights, (scores / (1 - p)).exp_(), pairs.unordered, pairs.starts)
        mask = unordered, starts, np.uint64(draw_key() if p else 0), np.uint32(p * 2**32)
        compile_kernels(out.shape[1]).softmax(out, powers, *mask, out.dtype.type(1))
        context.shape, context.rest = scores.shape, (*mask, out.dtype.type(1 / (1 - p)))
        context.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        out = gradient.new_zeros(context.shape)
        compile_kernels(out.shape[1]).softmax_backward(
            *_to_arrays(out, gradient, *context.saved_tensors), *context.rest
        )
        return out, None, None
