"""The model against the literal equations."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from benchmarks.baselines import literal
from benchmarks.baselines.literal import get_literal_name
from pipeline.common.resources import Resources
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.request import Request
from specformer.models.encoder import attention_pattern, encoder
from specformer.models.encoder.condensed_attention import condense_attention
from specformer.models.encoder.grid import Grid
from specformer.models.node import model as model_module
from specformer.models.node.model import Specformer
from specformer.ops import features as features_module
from specformer.ops.sparse import create_sparse_matrix
from specformer.settings.schema import load_config
from specformer.spectral import eigenvectors as eigenvectors_module
from specformer.spectral import row_sources
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.spectral.spectrum_lookup import drop_partial_eigenspaces
from tests.support import graphs as g
from tests.support.models import CLASSES, assert_near, create_perturbed_model, create_reference_model

N = 300
FORMS = {
    "logits": (20, {"heads": 4}),
    "logits, general decoder": (20, {"decoder": "attention", "activation": "tanh", "layers": 1}),
    "hidden, reassociated": (6, {"propagate": "hidden", "layers": 1}),
    "hidden, reassociated, two layers": (6, {"propagate": "hidden"}),
    "hidden, wide input": (50, {"propagate": "hidden", "layers": 1}),
    "hidden, batch norm": (6, {"propagate": "hidden", "norm": "batch"}),
    "logits, polynomial": (20, {"polynomial": 12}),
    "hidden, reassociated, polynomial": (6, {"propagate": "hidden", "polynomial": 2}),
}


@pytest.fixture
def spectrum(monkeypatch):
    """Part of a larger store, in several chunks and blocks that do not line up."""
    monkeypatch.setattr(row_sources, "BLOCK_ENTRIES", {"cpu": 9000, "cuda": 9000})
    monkeypatch.setattr(row_sources, "_MIN_VIEW_ROWS", 1)
    monkeypatch.setattr(eigenvectors_module, "BLOCK_ACTIVATIONS", {"cpu": 1, "cuda": 1})
    return ensure_spectrum(
        create_graph_from_matrix(g.create_random_graph(N, 6)),
        Request(90, 40),
        Resources(device="cpu", max_chunk_bytes=1 << 15),
    ).store.select_pairs(80, 30)


def assert_matches_reference(model, spectrum, eigenvectors, tolerance, sparse=False, blockwise=True):
    device, reference, rng = eigenvectors.device, create_reference_model(model), np.random.default_rng(0)
    x = rng.standard_normal((N, model.input.in_features)) * (rng.random((N, model.input.in_features)) < 0.5)
    features = create_sparse_matrix(sp.csr_array(x), device) if sparse else torch.tensor(x).float().to(device)
    nodes, labels = np.sort(rng.permutation(N)[:200]), torch.tensor(rng.integers(CLASSES, size=200))
    inputs = torch.tensor(x), torch.tensor(spectrum.eigenvalues), torch.tensor(spectrum.eigenvectors()).double()
    low, high = spectrum.eigenvalues[spectrum.k - 1 : spectrum.k + 1]
    scaled = ((low + high) * np.eye(N) - 2 * g.build_laplacian(spectrum.store.read_graph().adjacency)) / (high - low)
    inputs += (torch.tensor(scaled) @ (torch.eye(N) - inputs[2] @ inputs[2].T),)
    expected = functional.cross_entropy(reference(*inputs)[nodes], labels, reduction="sum")
    expected.backward()

    def loss(logits, part):
        return functional.cross_entropy(logits, labels[part].to(device), reduction="sum")

    model.to(device)
    if blockwise:
        actual = model.accumulate_gradients(features, eigenvectors, nodes, loss)
    else:
        (actual := loss(model(features, eigenvectors, nodes), slice(None))).backward()
    assert_near(actual, expected, tolerance)
    gradients = {name: parameter.grad for name, parameter in reference.named_parameters()}
    floor = 1e-2 * max(gradient.abs().max() for gradient in gradients.values())
    for name, parameter in model.named_parameters():
        gradient = gradients[get_literal_name(name)]
        assert_near(parameter.grad, gradient, tolerance, max(gradient.abs().max(), floor))
    with torch.no_grad():
        outputs = reference.eval()(*inputs)
        for chosen in (None, nodes, rng.permutation(N)[:100]):
            assert_near(
                model.eval()(features, eigenvectors, chosen), outputs if chosen is None else outputs[chosen], tolerance
            )


@pytest.mark.parametrize("residence", ["streamed", "host", "device"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_outputs_and_gradients_match_the_literal_equations(spectrum, form, residence, torch_device):
    eigenvectors = Eigenvectors.of_store(spectrum, torch_device, residence=residence, leading_nodes=np.arange(N)[::3])
    assert_matches_reference(
        create_perturbed_model(FORMS[form][0], attention="exact", **FORMS[form][1]), spectrum, eigenvectors, 1e-4
    )


@pytest.mark.parametrize("form", FORMS)
def test_plain_autograd_and_sparse_features_match_the_literal_equations(spectrum, form, torch_device):
    model = create_perturbed_model(FORMS[form][0], attention="exact", **FORMS[form][1])
    assert_matches_reference(
        model, spectrum, Eigenvectors.of_store(spectrum, torch_device), 1e-4, sparse=True, blockwise=False
    )


@pytest.mark.parametrize("form", FORMS)
def test_grid_attention_is_within_a_thousandth_of_exact_attention(spectrum, form, torch_device):
    assert_matches_reference(
        create_perturbed_model(FORMS[form][0], **FORMS[form][1]),
        spectrum,
        Eigenvectors.of_store(spectrum, torch_device),
        1e-3,
    )


def test_grid_attention_follows_sharp_attention_on_a_narrow_spectrum():
    eigenvectors, spectra = Eigenvectors.of_arrays(np.linspace(0, 0.2, 2000), np.zeros((1, 2000), np.float32)), []
    for attention in ("grid", "exact"):
        model = create_perturbed_model(6, attention=attention).eval()
        with torch.no_grad():
            model.encoder.attention.weight[:32] *= 3
            spectra.append(model.compute_spectra(eigenvectors))
    assert_near(*spectra, 1e-4)


def test_bfloat16_matches_the_literal_equations_to_its_own_precision(spectrum, torch_device):
    eigenvectors = Eigenvectors.of_store(spectrum, torch_device, torch.bfloat16)
    assert_matches_reference(create_perturbed_model(6, propagate="hidden", layers=1), spectrum, eigenvectors, 5e-2)


@pytest.mark.parametrize("form", FORMS)
def test_dropout_acts_on_the_same_terms_as_in_the_equations(spectrum, form, monkeypatch):
    def apply_marked_dropout(values, p, training):
        # The same for every row, so that blocks do not matter, but different for each channel and probability.
        return values * (1 + p * torch.arange(values.shape[-1]).to(values).cos()) if training else values

    for module in (model_module, features_module):
        monkeypatch.setattr(module, "apply_dropout", apply_marked_dropout)
    monkeypatch.setattr(
        literal.LiteralSpecformer, "drop", lambda model, values, p: apply_marked_dropout(values, p, model.training)
    )
    features, options = FORMS[form]
    # Dropping X's channels commutes with a lift only if the mask is applied before it, and H's only if after.
    model = create_perturbed_model(features, attention="exact", p_feat=0.3, p_prop=0.6, **options)
    assert_matches_reference(model, spectrum, Eigenvectors.of_store(spectrum), 1e-4)


def test_attention_with_dropout_averages_to_attention_without(monkeypatch):
    monkeypatch.setattr(attention_pattern, "WEIGHTS_PER_BLOCK", 500)
    torch.manual_seed(0)
    attention, tokens, everything = (
        encoder.Attention(8, 2, 0.3),
        torch.randn(40, 8),
        attention_pattern.AttentionPattern(torch.zeros(40)),
    )
    with torch.no_grad():
        samples = torch.stack([attention(tokens, everything) for _ in range(500)])
        assert samples.std(0).min() > 0.01
        assert_near(samples.mean(0), attention.eval()(tokens, everything), 0.1)


def test_the_spectral_filter_is_differentiable():
    torch.manual_seed(0)
    eigenvectors = Eigenvectors.of_arrays(np.arange(4.0), torch.randn(9, 4, dtype=torch.float64))
    arguments = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (4, (9, 2))]
    assert torch.autograd.gradcheck(eigenvectors.filter, arguments)


@given(st.lists(st.tuples(st.floats(0, 2), st.floats(0, 0.05), st.integers(1, 200)), min_size=1, max_size=8))
def test_the_grid_sums_and_interpolates_a_fast_wave_on_any_spectrum(clusters):
    values = np.concatenate([start + width * np.linspace(0, 1, count) ** 3 for start, width, count in clusters])
    grid = Grid(values, torch.device("cpu"), torch.float64)
    wave = (100 * grid.points).sin()
    assert abs(wave[grid.keys] @ grid.log_weights.exp() - wave[: len(values)].sum()) < 1e-5 * len(values)
    assert_near(grid.interpolate_queries(wave[grid.queries, None])[:, 0], wave, 1e-4, 1)


@pytest.mark.parametrize("form", ["logits", "hidden, reassociated"])
def test_predictions_ignore_signs_bases_of_repeated_eigenvalues_and_node_order(form):
    matrix, order = g.add_pendant_paths(g.create_torus(12)[0], 0, 20), np.random.default_rng(0).permutation(184)
    model, x = create_perturbed_model(FORMS[form][0], **FORMS[form][1]).eval(), torch.randn(184, FORMS[form][0])

    def predict(matrix, x, seed):
        # k = 20 cuts through the 19 copies that the pendant paths make, and each solve finds other bases.
        whole = ensure_spectrum(create_graph_from_matrix(matrix), Request(20, seed=seed), Resources(device="cpu"))
        spectrum = drop_partial_eigenspaces(whole)
        assert 8 < spectrum.count < whole.count
        signs = np.random.default_rng(seed).choice([-1, 1], spectrum.count).astype(np.float32)
        return model(x, Eigenvectors.of_arrays(spectrum.eigenvalues, spectrum.eigenvectors() * signs)).detach()

    assert_near(predict(matrix[order][:, order], x[order], 1), predict(matrix, x, 0)[order], 1e-4)


@pytest.mark.parametrize(
    ("config", "features", "outputs", "count"), [("photo", 745, 8, 31_900), ("filters/comb", 1, 1, 2_052)]
)
def test_the_models_have_the_papers_32k_and_2k_parameters(config, features, outputs, count):
    model = Specformer(features, outputs, load_config(config).model)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_the_condensed_attention_follows_its_definition():
    model, values = create_perturbed_model(4).eval(), np.sort(np.random.default_rng(0).uniform(0, 2, 300))
    reference, seen = create_reference_model(model).eval(), []
    reference.attention_norm.register_forward_hook(lambda _, __, tokens: seen.append(tokens))
    reference.compute_spectra(torch.tensor(values))
    weights, bands = reference.attention(*seen * 3)[1].detach().numpy(), values // (2 / 3)
    expected = [[weights[bands == a][:, bands == b].sum(1).mean() for b in range(3)] for a in range(3)]
    np.testing.assert_allclose(condense_attention(model.encoder, [values]), expected, atol=1e-5)
