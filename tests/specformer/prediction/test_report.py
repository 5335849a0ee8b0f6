"""The figures behind a report's answers."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch

from specformer import Eigenvectors, ModelConfig, Specformer
from specformer.reporting.error_figures import group_errors_by_degree
from specformer.reporting.sections import compare_scores


def test_errors_are_grouped_by_powers_of_two_of_the_degree():
    groups = group_errors_by_degree(np.array([0, 1, 2, 3, 8, 15]), np.array([1, 0, 1, 0, 1, 1]))
    assert groups == [("0", 1, 1), ("1", 1, 0), ("2–3", 2, 0.5), ("8–15", 2, 1)]


@pytest.mark.parametrize(
    ("metric", "scores", "expected"),
    [
        ("accuracy", [0.61, 0.62, 0.6], "better"),
        ("mae", [0.61, 0.62, 0.6], "worse"),
        ("accuracy", [0.6, 0.45, 0.5], "not clearly different"),
    ],
)
def test_a_verdict_agrees_with_the_paired_t_test(metric, scores, expected):
    assert compare_scores(metric, scores, [0.5] * 3)[0] == expected
    assert (scipy.stats.ttest_rel(scores, [0.5] * 3).pvalue < 0.05) == (expected != "not clearly different")


def test_the_plotted_gains_are_those_that_the_model_applies_to_eigenvectors():
    graph = sp.eye_array(30, k=1)
    complete, eigenvectors = Eigenvectors.of_graph(graph, "all"), Eigenvectors.of_graph(graph, 8)
    model = Specformer(3, 2, ModelConfig(layers=1, polynomial=2)).eval().requires_grad_(False)
    model.mix.copy_(torch.randn(model.mix.shape, generator=torch.Generator().manual_seed(0)))
    responses = model.compute_responses(eigenvectors)
    for index, name in (3, "layer 1"), (20, "layer 1, polynomial"):
        vector = complete.synthesise(torch.eye(30)[:, [index, index]])
        model.embed_features = lambda _, vector=vector: vector
        applied_gains = (model(torch.zeros(30, 3), eigenvectors) * vector).sum(0)
        points, gains = responses[name]
        expected = [np.interp(complete.eigenvalues[index], points, column) for column in gains.T.numpy()]
        np.testing.assert_allclose(applied_gains, expected, atol=5e-3)
