"""The metrics against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_sample_weight

from pipeline.node_data.labels import Labels
from specformer.results.metrics import compute_score
from specformer.training.objective import create_objective


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, np.nan])), max_size=30))
def test_roc_auc_and_average_precision_match_their_definitions_with_ties_and_missing_labels(rows):
    predictions, labels = np.array([(2, 0), (3, 1), *rows], float).T
    positives, negatives = predictions[labels == 1], predictions[labels == 0]
    expected_auc = np.mean((1 + np.sign(np.subtract.outer(positives, negatives))) / 2)
    precisions = [(positives >= value).sum() / (np.r_[positives, negatives] >= value).sum() for value in positives]
    # OGB leaves out a target whose labels are all equal, as the second one here.
    both = np.column_stack([predictions, predictions]), np.column_stack([labels, np.ones(len(labels))])
    assert compute_score("roc_auc", *both) == pytest.approx(expected_auc)
    assert compute_score("ap", *both) == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize("class_count", [2, 5])
def test_class_and_regression_metrics_are_scikit_learns(class_count):
    rng = np.random.default_rng(class_count)
    scores, classes, values = (
        rng.random((60, class_count)),
        rng.integers(class_count, size=60),
        rng.random((60, class_count)),
    )
    for metric, labels, expected in [
        ("macro_f1", classes, sk.f1_score(classes, scores.argmax(1), average="macro")),
        ("macro_f1", values.round(), sk.f1_score(values.round(), scores > 0.5, average="macro")),
        ("balanced_accuracy", classes, sk.balanced_accuracy_score(classes, scores.argmax(1))),
        ("rmse", values, sk.root_mean_squared_error(values, scores)),
        ("r2", values, sk.r2_score(values, scores)),
    ]:
        assert compute_score(metric, scores, labels) == pytest.approx(expected)


def test_balanced_class_weights_are_scikit_learns():
    classes = np.array([0, 0, 0, 0, 1, 2, 2])
    objective = create_objective(Labels.create_numbered(classes), np.arange(7), "balanced")
    weights, outputs = compute_sample_weight("balanced", classes), torch.randn(7, 3)
    expected = sk.log_loss(classes, outputs.double().softmax(1), sample_weight=weights)
    assert objective.compute_mean_loss(outputs, classes).item() == pytest.approx(expected, 1e-5)
