"""Specformer for node-level tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.common.errors import InputError
from specformer.models.encoder.encoder import SpectrumEncoder
from specformer.models.node.spectra import compute_spectra
from specformer.ops.dropout import apply_dropout
from specformer.ops.features import Features, drop_features
from specformer.ops.products import Linear, compute_product
from specformer.settings.schema import ModelConfig
from specformer.spectral.eigenvectors import Eigenvectors

NORMS: dict[str, type[nn.Module]] = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "none": nn.Identity}
_BAND_POINT_COUNT = 50


@dataclass(frozen=True)
class _LayerInput:
    """A layer's input H = S @ input_map, or S itself without an `input_map`.

    `signal` is S beside the polynomial's terms of S, and `coefficients` is G_m ⊙ Uᵀ S for all heads.
    """

    signal: Tensor
    input_map: Tensor | None
    coefficients: Tensor


class Specformer(nn.Module):
    """Each layer is  H ← w_0 ⊙ drop(H) + Σ_m w_m ⊙ drop(U diag(G_m) Uᵀ H),  with G learned from the eigenvalues.

    With `polynomial`, it also adds Σ_j v_j ⊙ drop(Bʲ (I − U Uᵀ) H), where B is the sparse L, shifted and scaled to the
    band of eigenvalues that U leaves out.

    Bo, Shi, Wang and Liao, "Specformer: Spectral Graph Neural Networks Meet Transformers", ICLR 2023.

    >>> import scipy.sparse as sp
    >>> eigenvectors = Eigenvectors.of_graph(sp.eye_array(20, k=1), "all")
    >>> Specformer(features=3, outputs=2)(torch.randn(20, 3), eigenvectors).shape
    torch.Size([20, 2])
    """

    def __init__(self, features: int, outputs: int, config: ModelConfig | None = None) -> None:
        """Build a model from `features` input columns to `outputs` output columns, with the settings `config`."""
        super().__init__()
        config = config or ModelConfig()
        if config.propagate == "residual":
            raise InputError("propagate='residual' describes a ResidualSpecformer. Create that class instead.")
        self.config, self._propagates_hidden = config, config.propagate == "hidden"
        self.encoder = SpectrumEncoder(config)
        self.input = Linear(features, config.width)
        self.output = Linear(config.width, outputs)
        self.width = config.width if self._propagates_hidden else outputs
        shape = config.layers, 1 + config.polynomial + config.heads, self.width
        self.mix = nn.Parameter(0.01 * torch.randn(shape) if self._propagates_hidden else torch.ones(shape))
        self.norms = nn.ModuleList(
            NORMS[config.norm](config.width) for _ in range(config.layers * self._propagates_hidden)
        )

    def forward(
        self, features: Features, eigenvectors: Eigenvectors, nodes: np.ndarray | None = None, embeddings: bool = False
    ) -> Tensor:
        """Return the outputs for `features` and `eigenvectors` at `nodes`, by default at all nodes.

        `nodes` is a mask or node numbers. With `embeddings`, return the last layer's state instead.
        """
        last_input = self._compute_last_input(features, eigenvectors)
        head = partial(self._apply_layer, self.config.layers - 1) if embeddings else self._apply_head
        if nodes is None or self._couples_nodes:
            outputs = head(
                last_input.signal, eigenvectors.synthesise(last_input.coefficients), last_input.input_map, eigenvectors
            )
            return outputs if nodes is None else outputs[nodes]
        nodes = (
            np.asarray(torch.arange(eigenvectors.n)[torch.as_tensor(nodes).cpu()])
            if isinstance(nodes, Tensor) or nodes.dtype == bool
            else nodes
        )
        signal = last_input.signal[nodes]
        blocks = eigenvectors.synthesise_blocks(last_input.coefficients, nodes, self.width)
        return torch.cat(
            [head(signal[part], filtered, last_input.input_map, eigenvectors) for part, filtered in blocks]
        )

    def accumulate_gradients(
        self, features: Features, eigenvectors: Eigenvectors, nodes: np.ndarray, loss: Callable[[Tensor, slice], Tensor]
    ) -> Tensor:
        """Back-propagate the sum over parts of `loss(outputs at nodes[part], part)`, and return that sum.

        `features` and `eigenvectors` are those of `forward`. The last layer runs forward and backward one block of
        nodes at a time, so its activations never all exist at once, and each block of U is read once for both
        directions.
        """
        if self._couples_nodes:
            total = loss(self(features, eigenvectors, nodes), slice(None))
            total.backward()
            return total.detach()
        last_input = self._compute_last_input(features, eigenvectors)
        signal, coefficients = last_input.signal[nodes], _detach_as_leaf(last_input.coefficients)
        input_map = None if last_input.input_map is None else _detach_as_leaf(last_input.input_map)
        losses, signal_gradients = [], []
        for part, filtered in eigenvectors.synthesise_blocks(coefficients, nodes, self.width, backward_per_block=True):
            block_signal = _detach_as_leaf(signal[part])
            block_loss = loss(self._apply_head(block_signal, filtered, input_map, eigenvectors), part)
            block_loss.backward()
            losses.append(block_loss.detach())
            signal_gradients.append(block_signal.grad)
        roots = [(last_input.coefficients, coefficients.grad)]
        roots += [] if input_map is None or last_input.input_map is None else [(last_input.input_map, input_map.grad)]
        roots += [(signal, torch.cat(signal_gradients))] if signal.requires_grad else []  # type: ignore[arg-type]
        tensors, gradients = zip(*((root, gradient) for root, gradient in roots if root.requires_grad), strict=True)
        torch.autograd.backward(tensors, gradients)
        return torch.stack(losses).sum()

    def set_attention(self, attention: Literal["grid", "exact"]) -> None:
        """Switch to "grid" or "exact" `attention`. Both use the same weights."""
        self.config = self.config.model_copy(update={"attention": attention})

    def list_output_weights(self) -> list[str]:
        """Return the names of the weights that belong to particular classes or targets."""
        return ["output.weight", "output.bias"] + ["mix"] * (not self._propagates_hidden)

    def compute_spectra(self, eigenvectors: Eigenvectors) -> Tensor:
        """Return G, each head's filter at each eigenvalue of `eigenvectors`."""
        return compute_spectra(self.encoder, eigenvectors, self.config.attention)

    def compute_responses(self, eigenvectors: Eigenvectors) -> dict[str, tuple[np.ndarray, Tensor]]:
        """Return each channel's gain in each layer, at the eigenvalues of `eigenvectors` and in the band between."""
        spectra, order, responses = self.compute_spectra(eigenvectors), self.config.polynomial, {}
        for number, weights in enumerate(self.mix, 1):
            responses[f"layer {number}"] = eigenvectors.eigenvalues, weights[0] + spectra @ weights[1 + order :]
            if order and len(eigenvectors.eigenvalues) < eigenvectors.n:
                (centre, radius), points = eigenvectors.band, np.linspace(1, -1, _BAND_POINT_COUNT)
                powers = weights.new_tensor(np.vander(points, 1 + order, increasing=True))
                responses[f"layer {number}, polynomial"] = centre - radius * points, powers @ weights[: 1 + order]
        return responses

    @property
    def _couples_nodes(self) -> bool:
        return self._propagates_hidden and self.config.norm == "batch" and self.training

    def _compute_last_input(self, features: Features, eigenvectors: Eigenvectors) -> _LayerInput:
        eigenvectors.validate_node_count(features.shape[0])
        spectra = self.compute_spectra(eigenvectors)

        def create_layer_input(signal: Tensor, coefficients: Tensor, input_map: Tensor | None) -> _LayerInput:
            return _LayerInput(signal, input_map, (spectra[:, :, None] * coefficients[:, None, :]).flatten(1))

        if self._propagates_hidden and isinstance(features, Tensor) and features.shape[1] + 1 < self.config.width:
            # U g Uᵀ (X W + b) = (U g Uᵀ [X, 1]) [W; b] multiplies U by fewer columns, and none of them needs a
            # gradient.
            input_map = torch.cat([self.input.weight.T, self.input.bias[None]])
            state = create_layer_input(*self._transform_features(features, eigenvectors), input_map)
        else:
            state = create_layer_input(*self._transform_signal(self.embed_features(features), eigenvectors), None)
        for layer in range(self.config.layers - 1):
            signal = self._apply_layer(
                layer, state.signal, eigenvectors.synthesise(state.coefficients), state.input_map, eigenvectors
            )
            state = create_layer_input(*self._transform_signal(signal, eigenvectors), None)
        return state

    def _transform_signal(self, signal: Tensor, eigenvectors: Eigenvectors) -> tuple[Tensor, Tensor]:
        """Return `signal` beside its polynomial terms, and Uᵀ `signal`, where U is `eigenvectors`."""
        coefficients = eigenvectors.analyse(signal)
        if order := self.config.polynomial:
            signal = torch.cat([signal, *eigenvectors.compute_band_powers(signal, coefficients, order)], 1)
        return signal, coefficients

    def _transform_features(self, features: Tensor, eigenvectors: Eigenvectors) -> tuple[Tensor, Tensor]:
        """Return `_transform_signal` of [drop `features`, 1]. Without dropout, `eigenvectors` caches the result."""
        is_constant = not (self.training and self.config.p_feat) and not features.requires_grad
        key = "raw signal", self.config.polynomial
        cached_features, version, result = eigenvectors.cache.get(key, (None, None, None))
        if is_constant and cached_features is features and version == features._version:
            return result
        signal = torch.cat([self._drop_features(features), features.new_ones(len(features), 1)], 1)
        result = self._transform_signal(signal, eigenvectors)
        if is_constant:
            eigenvectors.cache[key] = features, features._version, result
        return result

    def embed_features(self, features: Features) -> Tensor:
        """Return H before the first layer, from `features`."""
        rows = drop_features(features, self.config.p_feat, self.training)
        state = self.input(rows) if isinstance(rows, Tensor) else rows @ self.input.weight.T + self.input.bias
        return state if self._propagates_hidden else self._drop_features(self.output(state.relu()))

    def _apply_layer(
        self, layer: int, signal: Tensor, filtered: Tensor, input_map: Tensor | None, eigenvectors: Eigenvectors
    ) -> Tensor:
        total, terms = None, signal.chunk(1 + self.config.polynomial, 1) + filtered.chunk(self.config.heads, 1)
        for weight, term in zip(self.mix[layer], terms, strict=True):
            # Scaling a channel commutes with dropout, and is cheapest on the small matrix.
            scaled = (
                term * weight if input_map is None else compute_product(term, input_map * weight, eigenvectors.dtype)
            )
            scaled = apply_dropout(scaled, self.config.p_prop, self.training)
            total = scaled if total is None else total + scaled
        assert total is not None
        return self.norms[layer](total).relu_() if self._propagates_hidden else total

    def _apply_head(
        self, signal: Tensor, filtered: Tensor, input_map: Tensor | None, eigenvectors: Eigenvectors
    ) -> Tensor:
        state = self._apply_layer(self.config.layers - 1, signal, filtered, input_map, eigenvectors)
        return self.output(self._drop_features(state)) if self._propagates_hidden else state

    def _drop_features(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.config.p_feat, self.training)


def _detach_as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)
