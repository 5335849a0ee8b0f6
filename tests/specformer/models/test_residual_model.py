"""The residual model against its equations, written with dense matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from pipeline.graphs.canonical import create_graph_from_matrix
from specformer import Eigenvectors, ModelConfig, ResidualSpecformer, Specformer
from specformer.ops.sparse import create_sparse_matrix
from specformer.tasks.label_shift import estimate_class_ratios
from tests.support import graphs as g
from tests.support.models import assert_near

ADJACENCY = create_graph_from_matrix(g.create_random_graph(40, 4)).adjacency
DENSE = torch.tensor(ADJACENCY.toarray(), dtype=torch.float64)


def normalise(matrix):
    scale = matrix.sum(1).clamp(min=1e-30) ** -0.5
    return scale[:, None] * matrix * scale


VALUES, VECTORS = (part[..., :12] for part in torch.linalg.eigh(torch.eye(40) - normalise(DENSE)))


def apply_equations(model, features, labels, spectra):
    config, degrees, neighbours = model.config, (DENSE > 0).sum(1).double().log1p(), DENSE - DENSE.diag().diag()
    inputs = [features]
    inputs += [((degrees - degrees.mean()) / degrees.std(correction=0))[:, None]] * config.degree_inputs
    inputs += [functional.normalize(neighbours)] * config.neighbour_inputs + [labels] * bool(config.label_inputs)
    convolution = {
        "gcn": normalise(neighbours + torch.eye(40)),
        "sage": functional.normalize(DENSE, p=1),
        "none": 0 * DENSE,
    }[config.convolution]
    state, addend = torch.cat(inputs, 1), 0
    if config.eigenvector_inputs:
        addend = functional.normalize(VECTORS / (VALUES + 0.05).sqrt(), eps=1e-3) @ model.eigenvector_input.weight
    for index, layer in enumerate(model.layers):
        total = layer.bias + (state @ torch.cat(list(layer.root)) + addend if layer.root else 0)
        if layer.message:
            messages = state @ torch.cat(list(layer.message)) + addend
            total = total + convolution @ messages
            for head in range(config.heads) if index - config.input_layer < config.spectral_layers else ():
                total = total + layer.mix[head] * (VECTORS @ spectra[:, head].diag() @ VECTORS.T @ messages)
        state, addend = layer.norm(total).relu() + (state if index and config.skip else 0), 0
    return model.output(state)


def assert_matches_equations(device, **options):
    torch.manual_seed(0)
    config = ModelConfig(propagate="residual", width=6, encoder_width=4, attention="exact", **options)
    on_host, on_device = (Eigenvectors.of_arrays(VALUES, VECTORS.to(target), ADJACENCY) for target in ("cpu", device))
    model = ResidualSpecformer(5, 3, on_host, config).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    features, labels = torch.randn(40, 5).double().relu(), torch.randn(40, 3).double()
    expected = apply_equations(model, features, labels, model.encoder and model.compute_spectra(on_host))
    expected_gradients = torch.autograd.grad(expected.sin().sum(), list(model.parameters()))
    sparse_features = create_sparse_matrix(sp.csr_array(features.numpy()), device, torch.float64)
    for inputs in features.to(device), sparse_features:
        actual = model.to(device)(inputs, on_device, labels=labels.to(device))
        assert_near(actual, expected, 1e-6)
        gradients = torch.autograd.grad(actual.sin().sum(), list(model.parameters()))
        for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
            assert_near(gradient, expected_gradient, 1e-5, max(1, expected_gradient.abs().max()))


FLAGS = ("root", "skip", "input_layer", "degree_inputs", "neighbour_inputs", "eigenvector_inputs")


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        dict.fromkeys(FLAGS, st.booleans())
        | {
            "layers": st.integers(1, 3),
            "spectral_layers": st.integers(0, 2),
            "convolution": st.sampled_from(["gcn", "sage", "none"]),
            "norm": st.sampled_from(["layer", "batch", "none"]),
            "label_inputs": st.sampled_from([0, 0.5]),
        }
    )
)
def test_outputs_and_gradients_are_those_of_the_equations(options):
    assert_matches_equations(torch.device("cpu"), **options)


def test_every_part_runs_on_the_device(torch_device):
    assert_matches_equations(torch_device, label_inputs=0.5, **dict.fromkeys(FLAGS, True))


def test_the_papers_model_is_a_special_case():
    eigenvectors, shared = Eigenvectors.of_arrays(VALUES, VECTORS.float()), {"layers": 1, "width": 8}
    paper = Specformer(20, 3, ModelConfig(propagate="hidden", **shared)).eval()
    config = ModelConfig(propagate="residual", convolution="none", encoder_width=8, **shared)
    (layer,) = (model := ResidualSpecformer(20, 3, eigenvectors, config).eval()).layers
    with torch.no_grad():
        for name, parameter in paper.named_parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (name != "input.bias")
        model.encoder, model.output, layer.norm = paper.encoder, paper.output, paper.norms[0]
        layer.message[0][:], layer.root[0][:] = paper.input.weight.T, paper.input.weight.T * paper.mix[0, 0]
        layer.mix[:] = paper.mix[0, 1:]
        assert_near(model(features := torch.randn(40, 20), eigenvectors), paper(features, eigenvectors), 1e-5)


@pytest.mark.parametrize("width", [1, 3, 7, 9, 100])
def test_a_sparse_product_is_scipys_on_any_number_of_threads(width, monkeypatch):
    monkeypatch.setattr("specformer.ops.threads._MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    matrix, dense = sp.random_array((30, 20), density=0.1, format="csr", rng=width), torch.randn(20, width)
    product = create_sparse_matrix(matrix, torch.device("cpu")) @ dense
    np.testing.assert_allclose(product, matrix @ dense.numpy(), atol=1e-5)


@pytest.mark.parametrize("feature_count", [0, 5])
def test_the_products_of_a_large_graph_give_the_same_outputs(feature_count, monkeypatch):
    eigenvectors = Eigenvectors.of_arrays(VALUES, VECTORS.float(), ADJACENCY)
    config = ModelConfig(propagate="residual", width=8, eigenvector_inputs=True)
    model, features = ResidualSpecformer(feature_count, 3, eigenvectors, config), torch.randn(feature_count, 40).T
    expected = model(features, eigenvectors)
    monkeypatch.setattr("specformer.ops.products._SMALL_PRODUCT", 0)
    (actual := model(features, eigenvectors)).sum().backward()
    assert_near(actual, expected, 1e-5)


def test_class_ratios_are_recovered_from_calibrated_probabilities_alone():
    rng = np.random.default_rng(0)
    values = torch.tensor(3 * np.repeat([0, 1, 2], [5_000, 15_000, 30_000]) + rng.standard_normal(50_000))
    # The exact posterior of a model that was trained on equally frequent classes.
    probabilities = (-((values[:, None] - torch.tensor([0, 3, 6])) ** 2) / 2).softmax(1)
    ratios = estimate_class_ratios(probabilities, torch.full((3,), 1 / 3))
    np.testing.assert_allclose(ratios, [0.3, 0.9, 1.8], atol=0.03)
