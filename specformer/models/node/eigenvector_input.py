"""The rows of U as an input of a model."""

from typing import Any

import torch
from torch import Tensor, nn

from specformer.spectral.eigenvectors import Eigenvectors

# It bounds the weight of the smoothest eigenvectors.
_EIGENVALUE_OFFSET = 0.05
_SKETCH_WIDTH, _SKETCH_TOLERANCE = 4, 0.03


class EigenvectorInput(nn.Module):
    """A linear map of the rows of U (Λ + 0.05)^(-1/2), each scaled to unit length.

    Its weights belong to one basis: another solve may flip signs and rotate eigenspaces. `basis_sketch` identifies
    the basis, and `compute_node_weights` gives the weights in a form that suits any.
    """

    basis_sketch: Tensor

    def __init__(self, eigenvectors: Eigenvectors, width: int) -> None:
        """Build the map from `eigenvectors` to `width` columns."""
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(len(eigenvectors.eigenvalues), width))
        self.register_buffer("basis_sketch", _compute_basis_sketch(eigenvectors).to(self.weight))
        self._cached: tuple[Eigenvectors, Tensor, Tensor] | None = None

    def forward(self, eigenvectors: Eigenvectors) -> Tensor:
        column_scales, row_scales = _get_scales(eigenvectors)
        coefficients = column_scales * self.weight
        # A training step has the weights of the validation before it, which saves one of three passes over U.
        if not (self._cached and self._cached[0] is eigenvectors and torch.equal(self._cached[1], coefficients)):
            self._cached = eigenvectors, coefficients.detach(), eigenvectors.synthesise(coefficients.detach())
        return _KnownSynthesis.apply(coefficients, eigenvectors, self._cached[2]) * row_scales

    def has_basis(self, basis_sketch: Tensor) -> bool:
        """Return whether `basis_sketch` is that of this module's eigenvectors, up to rounding."""
        own_sketch = self.basis_sketch.cpu()
        return own_sketch.shape == basis_sketch.shape and torch.allclose(
            own_sketch, basis_sketch.cpu(), rtol=0, atol=_SKETCH_TOLERANCE
        )

    def compute_node_weights(self, eigenvectors: Eigenvectors) -> Tensor:
        """Return U W for `eigenvectors`. Any other basis Ũ of the same space has the weights Ũᵀ U W."""
        return eigenvectors.synthesise(self.weight.detach())


class _KnownSynthesis(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, coefficients: Tensor, eigenvectors: Eigenvectors, result: Tensor) -> Tensor:
        context.eigenvectors = eigenvectors
        return result.view_as(result)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return context.eigenvectors.analyse(gradient), None, None


def _compute_basis_sketch(eigenvectors: Eigenvectors) -> Tensor:
    """Return the products of `eigenvectors` with fixed pseudo-random columns, which no library's generator affects."""
    indices = torch.arange(eigenvectors.n * _SKETCH_WIDTH, dtype=torch.float64).view(-1, _SKETCH_WIDTH)
    columns = 2 * ((indices + 1).sin() * 1e5 % 1) - 1
    return eigenvectors.analyse(columns.to(eigenvectors.device, eigenvectors.signal_dtype))


def _get_scales(eigenvectors: Eigenvectors) -> tuple[Tensor, Tensor]:
    """Return the scales of the columns and of the rows of `eigenvectors`, which caches them."""
    if "input scales" not in eigenvectors.cache:
        placement: dict[str, Any] = {"device": eigenvectors.device, "dtype": eigenvectors.signal_dtype}
        column_scales = torch.tensor((eigenvectors.eigenvalues + _EIGENVALUE_OFFSET) ** -0.5, **placement)
        lengths = torch.empty(eigenvectors.n, **placement)
        for part, block in eigenvectors.source.iterate_blocks(None, 1024):
            lengths[part] = torch.linalg.vector_norm(block * column_scales, dim=1)
        # The row of an isolated node is zero apart from rounding errors, which must not be amplified.
        lengths = lengths.clamp(min=1e-2 * lengths.square().mean().sqrt())
        eigenvectors.cache["input scales"] = column_scales[:, None], 1 / lengths[:, None]
    return eigenvectors.cache["input scales"]
