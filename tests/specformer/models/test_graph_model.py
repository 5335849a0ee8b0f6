"""The graph-level model against the literal, padded equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.literal import get_literal_name
from benchmarks.baselines.literal_molecules import LiteralGraphSpecformer, decompose_molecule, pad_molecules
from pipeline.backends.registry import create_backend
from pipeline.graphs.collection import concatenate_ranges
from pipeline.solver.batched import decompose_collection
from specformer.models.graph import model as model_module
from specformer.models.graph import pairs
from specformer.models.graph.batch import create_batch, split_into_batches
from specformer.models.graph.model import GraphSpecformer
from specformer.settings.schema import ModelConfig
from tests.support.models import assert_near
from tests.support.molecules import create_random_molecules

MOLECULES = create_random_molecules([5, 1, 9, 5, 2, 12, 6, 9])
SPECTRA = decompose_collection(MOLECULES.graphs, create_backend("cpu"))
ALL, CPU = np.arange(8), torch.device("cpu")
variants = pytest.mark.parametrize("variant", ["small", "medium", "large"])


def create_perturbed_graph_model(**options):
    torch.manual_seed(0)
    model = GraphSpecformer(MOLECULES.atom_kinds, MOLECULES.bond_kinds, 3, ModelConfig(width=16, layers=3, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def assert_matches_reference(model, device):
    reference = LiteralGraphSpecformer(MOLECULES.atom_kinds, MOLECULES.bond_kinds, 3, model.config).double()
    reference.copy_weights(model)
    batch, direction = create_batch(MOLECULES, SPECTRA, ALL, device), torch.randn(8, 3)
    literal = pad_molecules([decompose_molecule(MOLECULES, graph) for graph in batch.graphs], torch.float64)
    actual, expected = model.to(device)(batch), reference(literal)
    assert_near(actual, expected, 1e-4)
    actual.backward(direction.to(device))
    expected.backward(direction.double())
    gradients = {name: parameter.grad for name, parameter in reference.named_parameters()}
    floor = 1e-2 * max(gradient.abs().max() for gradient in gradients.values())
    for name, parameter in model.named_parameters():
        gradient = gradients[get_literal_name(name)]
        assert_near(parameter.grad, gradient, 1e-3, max(gradient.abs().max(), floor))
        assert "encoders" not in name or "bias" in name or gradient.abs().max() > 0
    # This also compares the running statistics that the step left.
    assert_near(model.eval()(batch), reference.eval()(literal), 1e-4)


@variants
@pytest.mark.parametrize("mixer", ["softmax", "plain"])
def test_outputs_and_gradients_match_the_padded_equations(variant, mixer, torch_device):
    assert_matches_reference(create_perturbed_graph_model(variant=variant, mixer=mixer), torch_device)


@pytest.mark.parametrize("mixer", ["softmax", "plain"])
def test_the_gpu_gathers_match_the_padded_equations_with_dropout_on_the_same_terms(mixer, monkeypatch):
    def apply_marked_dropout(values, p, training):
        return values * (1 + p * torch.arange(values.shape[-1]).to(values).cos()) if training else values

    monkeypatch.setattr(pairs, "uses_numba", lambda _: False)
    for module in (pairs, model_module):
        monkeypatch.setattr(module, "apply_dropout", apply_marked_dropout)
    monkeypatch.setattr(
        LiteralGraphSpecformer, "drop", lambda model, values, p: apply_marked_dropout(values, p, model.training)
    )
    assert_matches_reference(create_perturbed_graph_model(variant="medium", mixer=mixer, p_feat=0.3, p_attn=0.6), CPU)


@pytest.mark.parametrize("spread", [3, 1000])
def test_the_fused_softmax_drops_the_same_entries_as_plain_dropout_and_never_overflows(spread, monkeypatch):
    batch, results = create_batch(MOLECULES, SPECTRA, ALL, CPU), []
    scores = torch.nn.functional.gelu(
        spread * torch.randn(len(batch.representatives), 6, dtype=torch.float64)
    ).requires_grad_()
    direction = torch.randn(len(batch.pairs.receivers), 6, dtype=torch.float64)
    for fused in (True, False):
        monkeypatch.setattr(pairs, "uses_numba", lambda _, fused=fused: fused)
        torch.manual_seed(1)
        weights = pairs.compute_sender_softmax(scores, batch.pairs, 0.3)
        results.append((weights, *torch.autograd.grad(weights, scores, direction)))
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, 1e-10)


@variants
def test_predictions_ignore_atom_order_eigenvector_signs_and_the_rest_of_the_batch(variant):
    model, graphs, rng = (
        create_perturbed_graph_model(variant=variant).eval(),
        MOLECULES.graphs,
        np.random.default_rng(0),
    )
    batch = create_batch(MOLECULES, SPECTRA, ALL, CPU)
    expected = model(batch)
    assert_near(
        torch.cat([model(create_batch(MOLECULES, SPECTRA, ALL[[graph]], CPU)) for graph in batch.graphs]),
        expected,
        1e-5,
    )

    indices = np.concatenate([rng.permutation(size) for size in graphs.sizes])
    firsts = graphs.node_starts[:-1]
    edges = indices[graphs.edges + np.repeat(firsts, graphs.edge_counts)[:, None]]
    atoms = MOLECULES.atoms[np.argsort(indices + np.repeat(firsts, graphs.sizes))]
    shuffled = replace(MOLECULES, graphs=replace(graphs, edges=edges), atoms=atoms)
    spectra = decompose_collection(shuffled.graphs, create_backend("cpu"))
    signs = rng.choice([-1, 1], len(atoms))[
        concatenate_ranges(np.repeat(firsts, graphs.sizes), np.repeat(graphs.sizes, graphs.sizes))
    ]
    spectra.eigenvectors[:] *= signs
    assert_near(model(create_batch(shuffled, spectra, ALL, CPU)), expected, 1e-4)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.integers(2, 8), st.integers(81, 300))
def test_batches_cover_the_molecules_within_their_limits_and_have_two_atoms_or_more(
    sizes, max_graph_count, max_pair_count
):
    sizes = np.array(sizes)
    parts = list(split_into_batches(sizes, np.arange(len(sizes)), max_graph_count, max_pair_count))
    assert np.concatenate(parts).tolist() == list(range(len(sizes)))
    for part in parts:
        assert sizes[part].sum() > 1
        assert len(part) <= max_graph_count + 1
        assert (sizes[part] ** 2).sum() <= max_pair_count + 2
