"""Residual message passing, with Specformer's learned filter as a branch."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specformer.models.encoder.encoder import SpectrumEncoder
from specformer.models.node.eigenvector_input import EigenvectorInput
from specformer.models.node.model import NORMS
from specformer.models.node.spectra import compute_spectra
from specformer.ops.dropout import apply_relu_dropout
from specformer.ops.features import Features, drop_features
from specformer.ops.products import compute_product
from specformer.settings.schema import ModelConfig
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.spectral.graph_operators import compute_log_degrees


class ResidualSpecformer(nn.Module):
    """Each layer is  H ← H + drop(ReLU(norm(H W₀ + C Z + U (G w ⊙ Uᵀ Z) + b))),  with Z = H W₁.

    C is the sparse convolution, G holds Specformer's learned filters, and w mixes them for each channel. Every term
    is optional, so a GCN, GraphSAGE and an MLP are special cases. A linear map follows the last layer.

    >>> import scipy.sparse as sp
    >>> eigenvectors = Eigenvectors.of_graph(sp.eye_array(20, k=1), 5)
    >>> ResidualSpecformer(3, 2, eigenvectors)(torch.randn(20, 3), eigenvectors).shape
    torch.Size([20, 2])
    """

    def __init__(
        self,
        features: int,
        outputs: int,
        eigenvectors: Eigenvectors,
        config: ModelConfig | None = None,
        label_columns: int | None = None,
    ) -> None:
        """Build a model from `features` columns to `outputs` columns on the graph of `eigenvectors`, as `config` says.

        With label inputs, the labels have `label_columns` columns, by default as many as the outputs.
        """
        super().__init__()
        self.config = config = config or ModelConfig(propagate="residual")
        has_spectrum = len(eigenvectors.eigenvalues) > 0
        spectral_layer_count = config.spectral_layers * has_spectrum
        encoder_config = config.model_copy(update={"width": config.encoder_width})
        self._input_widths = {
            "features": features,
            "degree": int(config.degree_inputs or not features),
            "neighbours": eigenvectors.n * config.neighbour_inputs,
            "labels": (label_columns or outputs) * bool(config.label_inputs),
        }
        self.layers = nn.ModuleList()
        for index in range(-config.input_layer, config.layers):
            widths = [config.width] if self.layers else [width for width in self._input_widths.values() if width]
            convolution = config.convolution if index >= 0 else "none"
            self.layers.append(_Layer(widths, config, convolution, 0 <= index < spectral_layer_count))
        self.output = nn.Linear(config.width, outputs)
        self.encoder = SpectrumEncoder(encoder_config) if spectral_layer_count else None
        has_eigenvector_input = config.eigenvector_inputs and has_spectrum
        self.eigenvector_input = EigenvectorInput(eigenvectors, config.width) if has_eigenvector_input else None

    def forward(
        self,
        features: Features,
        eigenvectors: Eigenvectors,
        nodes: np.ndarray | Tensor | None = None,
        embeddings: bool = False,
        labels: Tensor | None = None,
    ) -> Tensor:
        """Return the outputs for `features` and `eigenvectors` at `nodes`, a mask or numbers, by default at all nodes.

        With `embeddings`, return the last layer's state instead. `labels` has a zero row for each hidden label.
        """
        eigenvectors.validate_node_count(features.shape[0])
        spectra = None if self.encoder is None else self.compute_spectra(eigenvectors)
        addend = None if self.eigenvector_input is None else self.eigenvector_input(eigenvectors)
        state = self.layers[0](self._collect_inputs(features, eigenvectors, labels), eigenvectors, spectra, addend)
        for layer in self.layers[1:]:
            update = layer([state], eigenvectors, spectra)
            state = state + update if self.config.skip else update
        state = state if nodes is None else state[nodes]
        return state if embeddings else self.output(state)

    def compute_spectra(self, eigenvectors: Eigenvectors) -> Tensor:
        """Return G, each head's filter at each eigenvalue of `eigenvectors`."""
        assert self.encoder is not None
        return compute_spectra(self.encoder, eigenvectors, self.config.attention)

    def compute_responses(self, eigenvectors: Eigenvectors) -> dict[str, tuple[np.ndarray, Tensor]]:
        """Return, for each spectral layer, the eigenvalues of `eigenvectors` and each channel's gain at them."""
        spectra, layers = self.compute_spectra(eigenvectors), self._name_layers().items()
        return {
            name: (eigenvectors.eigenvalues, spectra @ layer.mix) for name, layer in layers if layer.mix is not None
        }

    def compute_branch_sizes(
        self, features: Features, eigenvectors: Eigenvectors, labels: Tensor | None
    ) -> dict[str, dict[str, float]]:
        """Return how far each term of each layer varies between nodes, for the arguments of `forward`."""
        sizes: dict[str, dict[str, float]] = {}

        def measure_terms(name: str, layer: "_Layer", arguments: tuple[Any, ...]) -> None:
            sizes[name] = {
                key: float(term.var(0).mean().sqrt()) for key, term in layer.compute_terms(*arguments).items()
            }
            if len(arguments) > 3 and (addend := arguments[3]) is not None:
                sizes[name]["eigenvector input"] = float(addend.var(0).mean().sqrt())

        with ExitStack() as stack:
            for name, layer in self._name_layers().items():
                stack.enter_context(layer.register_forward_pre_hook(partial(measure_terms, name)))
            self(features, eigenvectors, labels=labels)
        return sizes

    def _name_layers(self) -> dict[str, Any]:
        numbers = range(1 - self.config.input_layer, self.config.layers + 1)
        return {
            f"layer {number}" if number else "input": layer for number, layer in zip(numbers, self.layers, strict=True)
        }

    def list_input_weights(self, input_name: str) -> list[str]:
        """Return the names of the weights that multiply the input `input_name`, such as "neighbours"."""
        inputs = [name for name, width in self._input_widths.items() if width]
        names = [f"layers.0.{part}.{inputs.index(input_name)}" for part in ("message", "root") if input_name in inputs]
        return [name for name in names if name in self.state_dict()]

    def list_output_weights(self) -> list[str]:
        """Return the names of the weights that belong to particular classes or targets."""
        return ["output.weight", "output.bias", *self.list_input_weights("labels")]

    def _collect_inputs(self, features: Features, eigenvectors: Eigenvectors, labels: Tensor | None) -> list[Features]:
        widths, weight = self._input_widths, self.output.weight
        inputs = [self._drop_input(features)] if widths["features"] else []
        if widths["degree"]:
            if "degree" not in eigenvectors.cache:
                degrees = compute_log_degrees(eigenvectors.adjacency)[:, None]
                eigenvectors.cache["degree"] = weight.new_tensor((degrees - degrees.mean()) / max(degrees.std(), 0.1))
            inputs.append(eigenvectors.cache["degree"])
        if widths["neighbours"]:
            inputs.append(self._drop_input(eigenvectors.get_operator("neighbours")))
        if widths["labels"]:
            inputs.append(weight.new_zeros(eigenvectors.n, widths["labels"]) if labels is None else labels)
        return inputs

    def _drop_input(self, rows: Features) -> Features:
        return drop_features(rows, self.config.p_feat, self.training)


class _Layer(nn.Module):
    """One update without its skip connection. The input is a list of column blocks, which have `input_widths`."""

    def __init__(self, input_widths: list[int], config: ModelConfig, convolution: str, is_spectral: bool) -> None:
        super().__init__()
        self._convolution, self._p, width = convolution, config.p_prop, config.width
        has_messages = convolution != "none" or is_spectral
        has_root = config.root or not has_messages
        # Glorot's bound, as in PyG's convolutions, and PyTorch's bound for a linear layer.
        self.message = nn.ParameterList(
            _draw_weight(size, width, (6 / (size + width)) ** 0.5) for size in input_widths if has_messages
        )
        self.root = nn.ParameterList(_draw_weight(size, width, size**-0.5) for size in input_widths if has_root)
        self.bias = nn.Parameter(torch.zeros(width))
        self.mix = nn.Parameter(torch.randn(config.heads, width)) if is_spectral else None
        self.norm = NORMS[config.norm](width)

    def forward(
        self, inputs: list[Features], eigenvectors: Eigenvectors, spectra: Tensor | None, addend: Tensor | None = None
    ) -> Tensor:
        """Return the update that the terms of `compute_terms` give, for the same arguments."""
        terms = self.compute_terms(inputs, eigenvectors, spectra, addend).values()
        return apply_relu_dropout(self.norm(_sum_in_place([*terms, self.bias])), self._p, self.training)

    def compute_terms(
        self, inputs: list[Features], eigenvectors: Eigenvectors, spectra: Tensor | None, addend: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return each branch's term for `inputs`, with the filters `spectra` on `eigenvectors`.

        `addend` is added to both linear maps of the inputs.
        """
        terms = {"own state": _map_inputs(inputs, self.root, addend)} if self.root else {}
        if self.message:
            messages = _map_inputs(inputs, self.message, addend)
            if self._convolution != "none":
                terms["neighbours"] = eigenvectors.get_operator(self._convolution) @ messages  # type: ignore[arg-type]
            if self.mix is not None and spectra is not None:
                terms["spectral filter"] = eigenvectors.synthesise(spectra @ self.mix * eigenvectors.analyse(messages))
        return terms


def _draw_weight(row_count: int, column_count: int, bound: float) -> Tensor:
    return torch.empty(row_count, column_count).uniform_(-bound, bound)


def _map_inputs(inputs: list[Features], weights: nn.ParameterList, addend: Tensor | None) -> Tensor:
    products = [
        compute_product(rows, weight) if isinstance(rows, Tensor) else rows @ weight
        for rows, weight in zip(inputs, weights, strict=True)
    ]
    return _sum_in_place(products if addend is None else [*products, addend])


def _sum_in_place(terms: list[Tensor]) -> Tensor:
    # A product with a column-major factor is a view, which autograd does not let change.
    total = terms[0] if terms[0]._base is None else terms[0].clone(memory_format=torch.contiguous_format)
    for term in terms[1:]:
        total += term
    return total
