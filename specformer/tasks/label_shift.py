"""The correction of predictions for nodes whose classes have other frequencies than the training nodes'."""

import numpy as np
from scipy.special import chdtrc
from torch import Tensor

_ITERATION_COUNT = 20
_MIN_RATIO = 1e-12
_SIGNIFICANCE = 1e-4


def has_label_shift(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the class numbers `first` and `second` have different frequencies, by Pearson's χ² test."""
    classes = np.union1d(first, second)
    counts = np.array([np.bincount(np.searchsorted(classes, part), minlength=len(classes)) for part in (first, second)])
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return bool(chdtrc(len(classes) - 1, ((counts - expected) ** 2 / expected).sum()) < _SIGNIFICANCE)


def estimate_class_ratios(probabilities: Tensor, training_frequencies: Tensor) -> Tensor:
    """Return each class's frequency among the rows of `probabilities`, divided by its `training_frequencies`.

    It reads no label of those rows. This is the expectation-maximisation of Saerens, Latinne and Decaestecker (2002).
    """
    ratios = probabilities.new_ones(probabilities.shape[1])
    for _ in range(_ITERATION_COUNT):
        posterior_totals = ratios * ((probabilities @ ratios).reciprocal() @ probabilities)
        ratios = posterior_totals / len(probabilities) / training_frequencies
    # A ratio of 0 could leave a training node without any probability.
    return ratios.clamp(min=_MIN_RATIO)
