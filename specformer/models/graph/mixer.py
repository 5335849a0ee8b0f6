"""From the learned bases to a weight for each pair of atoms and each channel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from specformer.models.graph.batch import Batch
from specformer.models.graph.pairs import PairWeights, compute_sender_softmax
from specformer.ops.products import Linear, apply_linear, multiply_matrices
from specformer.settings.schema import ModelConfig


class Mixer(nn.Module):
    """w_ij = softmax_j drop φ(b_ij) with φ = Linear, BN, GELU, Linear, BN, GELU; or, plain, φ without its BN.

    b_ij is symmetric, so φ is evaluated on half the pairs.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.p, width = config.p_attn, config.width
        self.first, self.second = Linear(config.heads + 1, width), Linear(width, width)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(2 * (config.mixer == "softmax")))

    def forward(self, bases: Tensor, batch: Batch) -> PairWeights:
        """Return the pair weights of `batch` for `bases`, which has a row for each unordered pair."""
        state, atom_count = bases, len(batch.atoms)
        for number, layer in enumerate((self.first, self.second)):
            if self.norms:
                state = functional.gelu(
                    apply_linear(
                        state, *_fold_batch_norm(layer.weight, layer.bias, self.norms[number], state, atom_count)
                    )
                )
            else:
                state = functional.gelu(layer(state))
        if not self.norms:
            return PairWeights(state, batch.pairs, symmetric=True)
        return PairWeights(
            compute_sender_softmax(state, batch.pairs, self.p * self.training), batch.pairs, symmetric=False
        )


def _fold_batch_norm(weight: Tensor, bias: Tensor, norm: Any, rows: Tensor, atom_count: int) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the linear map (`weight`, `bias`) followed by `norm`, for the input `rows`.

    The statistics of the map's output follow from those of its input. The first `atom_count` rows are diagonal pairs.
    """
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        count = 2 * len(rows) - atom_count
        # The bases are few and start out nearly collinear, which float32 could not resolve.
        sums, products = _Moments.apply(rows.double() if rows.shape[1] < len(weight) else rows, atom_count)
        centre, weight64 = sums.double() / count, weight.double()
        covariance = products.double() / count - torch.outer(centre, centre)
        mean, variance = (
            (weight64 @ centre).to(bias) + bias,
            (weight64 @ covariance * weight64).sum(1).clamp(min=0).to(bias),
        )
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale[:, None] * weight, scale * (bias - mean) + norm.bias


class _Moments(torch.autograd.Function):
    """Σ x and Σ x xᵀ over the ordered pairs: the first `atom_count` rows count once, and the others twice."""

    @staticmethod
    def forward(context: Any, rows: Tensor, atom_count: int) -> tuple[Tensor, Tensor]:
        context.save_for_backward(rows)
        context.atoms, diagonal_rows = atom_count, rows[:atom_count]
        return 2 * rows.sum(0) - diagonal_rows.sum(0), 2 * multiply_matrices(
            rows.T, rows
        ) - diagonal_rows.T @ diagonal_rows

    @staticmethod
    def backward(context: Any, sums_gradient: Tensor, products_gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        gradient = multiply_matrices(
            context.saved_tensors[0], 2 * (products_gradient + products_gradient.T), 2 * sums_gradient
        )
        gradient[: context.atoms] /= 2
        return gradient, None
