"""The memory and the time that a node-level model needs, from the sizes of its task."""

from dataclasses import dataclass

import torch

from pipeline.common.resources import INTERPRETER_BYTES
from specformer.settings.schema import Config, ModelConfig

# Of a CUDA build, which is the default on Linux.
PYTORCH_BYTES = 560e6
FLOPS_PER_CORE = 200e9
# On one AVX2 core: the seconds of a dense and of a sparse multiply-add, and of an activation's pointwise operations.
_DENSE_SECONDS, _SPARSE_SECONDS, _POINTWISE_SECONDS = 2.7e-11, 1.2e-10, 7e-9
_ENCODER_SECONDS = 0.02
# Both index orders of a SparseMatrix, and the temporaries that build it.
SPARSE_ENTRY_BYTES = 40
# The GCN's operator is its own transpose.
_SYMMETRIC_ENTRY_BYTES, _SYMMETRIC_TEMPORARY_BYTES = 8, 16
# The weight, its gradient and a temporary, Adam's two moments, the best weight, and four in a serialised checkpoint.
_WEIGHT_COPIES = 10


@dataclass(frozen=True)
class Sizes:
    """The sizes of a node-level task."""

    node_count: int
    pair_count: int
    output_count: int
    # The columns of dense features, or 0 for sparse ones; and the bytes of the features and graph.
    dense_feature_count: int
    data_bytes: int
    # The memory of the process apart from the data.
    baseline_bytes: float = INTERPRETER_BYTES + PYTORCH_BYTES
    # The columns and the entries of sparse features, and the entries of the adjacency matrix.
    sparse_feature_count: int = 0
    sparse_entry_count: int = 0
    edge_entry_count: int = 0


def estimate_epoch_core_seconds(config: Config, sizes: Sizes) -> float:
    """Return the core seconds of one training step and one validation of `config`, on data of these `sizes`.

    A product is taken three times for fixed inputs, and four times otherwise. A filter makes six passes over U.
    """
    model, n = config.model, float(sizes.node_count)
    dense_columns: float
    sparse_entries: float
    if model.propagate == "residual":
        maps, layers = _count_maps(model), model.layers + model.input_layer
        input_maps, filters = 1 if model.input_layer else maps, min(model.spectral_layers, model.layers)
        dense_columns = 3 * input_maps * _count_dense_inputs(model, sizes) + 4 * (layers - 1) * maps * model.width
        dense_columns += (6 * filters + 2 * model.eigenvector_inputs) * sizes.pair_count + 4 * sizes.output_count
        sparse_entries = input_maps * (sizes.sparse_entry_count + model.neighbour_inputs * sizes.edge_entry_count)
        sparse_entries += model.layers * (model.convolution != "none") * (sizes.edge_entry_count + n)
    else:
        width = model.width if model.propagate == "hidden" else sizes.output_count
        signal = max(8, min(width, sizes.dense_feature_count or width)) / model.width
        filters = layers = model.layers
        dense_columns = 3 * sizes.dense_feature_count + signal * layers * sizes.pair_count * 3 * (
            1 + model.heads + bool(model.polynomial)
        )
        sparse_entries = sizes.sparse_entry_count + signal * layers * model.polynomial * sizes.edge_entry_count
        layers *= max(1, (1 + model.heads + model.polynomial) // 2)
    per_channel = (
        n * (dense_columns * _DENSE_SECONDS + layers * _POINTWISE_SECONDS) + 3 * sparse_entries * _SPARSE_SECONDS
    )
    smoothing = (
        6
        * (bool(model.smoothing) + bool(model.label_propagation))
        * sizes.edge_entry_count
        * max(sizes.output_count, 32)
        * _SPARSE_SECONDS
    )
    dropout = bool(model.p_feat) * (n * sizes.dense_feature_count / 7 + sizes.sparse_entry_count) * _POINTWISE_SECONDS
    return 0.004 + model.width * per_channel + smoothing + dropout + _ENCODER_SECONDS * bool(filters * sizes.pair_count)


def estimate_working_bytes(config: Config, sizes: Sizes, device: torch.device, spills: bool = False) -> float:
    """Return the bytes of activations, operators, weights and their state for `config` and `sizes` on `device`.

    If it `spills`, the activations that wait for the backward pass are on the disk.
    """
    model, is_residual = config.model, config.model.propagate == "residual"
    encoder_width = model.encoder_width if is_residual else model.width
    entries: float = 14 * (sizes.pair_count + 1200) * encoder_width + 40 * encoder_width**2
    attention = 5 * model.heads * (sizes.pair_count if model.attention == "exact" else 600) ** 2
    entries += attention * (1 + (model.decoder == "attention"))
    entries += (
        6
        * (bool(model.smoothing or model.label_shift) + bool(model.label_propagation))
        * sizes.node_count
        * sizes.output_count
    )
    entries += (
        _count_residual_entries(model, sizes, spills)
        if is_residual
        else _count_paper_entries(model, sizes, device, spills)
    )
    entries += _WEIGHT_COPIES * 2 * sizes.sparse_feature_count * model.width
    has_gcn = bool(model.smoothing or model.label_propagation or (is_residual and model.convolution == "gcn"))
    operator_count = bool(model.polynomial) + (is_residual and model.convolution == "sage") + model.neighbour_inputs
    operator_bytes = (SPARSE_ENTRY_BYTES * operator_count + _SYMMETRIC_ENTRY_BYTES * has_gcn) * sizes.edge_entry_count
    # The operator is built before the activations reach their peak.
    return operator_bytes + max(
        4 * entries, 2 * entries + _SYMMETRIC_TEMPORARY_BYTES * has_gcn * sizes.edge_entry_count
    )


def _count_maps(model: ModelConfig) -> int:
    return max(1, model.root + (model.convolution != "none" or model.spectral_layers > 0))


def _count_dense_inputs(model: ModelConfig, sizes: Sizes) -> int:
    label_copies = 4 if model.label_propagation else 2 * bool(model.label_inputs)
    return sizes.dense_feature_count + label_copies * sizes.output_count


def _count_residual_entries(model: ModelConfig, sizes: Sizes, spills: bool) -> float:
    layers, inputs = model.layers + model.input_layer, _count_dense_inputs(model, sizes)
    # A layer saves its input, and its state before and after the norm.
    per_node = (
        ((1 if spills else 3 * layers) + 5 + 2 * model.eigenvector_inputs) * model.width
        + 3 * inputs
        - 2 * sizes.dense_feature_count
        + 3 * sizes.output_count
    )
    weight_rows = _count_maps(model) * (inputs + model.neighbour_inputs * sizes.node_count + layers * model.width)
    weight_rows += model.eigenvector_inputs * sizes.pair_count
    return sizes.node_count * per_node + _WEIGHT_COPIES * weight_rows * model.width


def _count_paper_entries(model: ModelConfig, sizes: Sizes, device: torch.device, spills: bool) -> float:
    hidden = model.propagate == "hidden"
    width = model.width if hidden else sizes.output_count
    per_layer = (3 * (model.heads + model.polynomial) + 6) * width
    is_reassociated = hidden and 0 < sizes.dense_feature_count < model.width - 1
    # Only the last layer works in blocks, and not even that if a step couples the nodes.
    unblocked_layer_count = model.layers - (
        (not hidden or model.norm != "batch") and not (model.smoothing or model.label_shift)
    )
    unblocked_layer_count = min(unblocked_layer_count, 1) if spills else unblocked_layer_count
    signal = sizes.dense_feature_count + 1 if is_reassociated else width
    per_node: float = unblocked_layer_count * per_layer + 4 * model.polynomial * signal
    # The signal of validation, and that of training beside one copy.
    per_node += 3.5 * signal if is_reassociated else sizes.dense_feature_count + 5 * model.width
    block = min(sizes.node_count * width, 1 << 20 if device.type == "cpu" else 1 << 24) * per_layer / width
    return sizes.node_count * per_node + block
