"""Detection of a feature that is the label in another form."""

import numpy as np
import scipy.sparse as sp

from pipeline.node_data.labels import Labels

# With fewer rows, a feature can match the label by chance.
_MIN_ROW_COUNT = 10
_MIN_EXPLAINED_VARIANCE = 0.9999


def is_label_copy(features: np.ndarray | sp.csr_array, labels: Labels) -> bool:
    """Return whether a column of the encoded `features` reproduces a class or a target of `labels`."""
    features = features.astype(float)
    if labels.task == "classes":
        return _identifies_class(features, labels.values)
    for target in labels.values.T:
        rows = np.flatnonzero(~np.isnan(target))
        if labels.task == "multilabel":
            is_copy = _identifies_class(features if len(rows) == len(target) else features[rows], target[rows])
        else:
            is_copy = isinstance(features, np.ndarray) and _has_same_order(features, rows, target)
        if is_copy:
            return True
    return False


def _identifies_class(features: np.ndarray | sp.csr_array, values: np.ndarray) -> bool:
    """Return whether a column of `features` depends only on the class `values`, and gives one class its own value."""
    _, classes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return False
    sums = sp.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes))))) @ features
    correction = features.sum(axis=0) ** 2 / len(classes)
    total, explained = (features**2).sum(axis=0) - correction, (1 / sizes) @ sums**2 - correction
    for column in np.flatnonzero((explained > _MIN_EXPLAINED_VARIANCE * total) & (total > 1e-6)):
        means = sp.csr_array(sums[:, [column]]).toarray().ravel() / sizes
        _, indices, counts = np.unique(means.round(5), return_index=True, return_counts=True)
        own_sizes = sizes[indices[counts == 1]]
        if (np.minimum(own_sizes, len(classes) - own_sizes) >= _MIN_ROW_COUNT // 2).any():
            return True
    return False


def _has_same_order(features: np.ndarray, rows: np.ndarray, target: np.ndarray) -> bool:
    """Return whether, on `rows`, a column of `features` is a monotonic function of `target` with as many values."""
    rows = rows[np.argsort(target[rows])]
    steps, target_step_count = np.diff(features[rows], axis=0), np.count_nonzero(np.diff(target[rows]))
    is_monotonic = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    has_same_values = 2 * np.count_nonzero(steps, axis=0) >= max(target_step_count, 1)
    return len(rows) >= _MIN_ROW_COUNT and bool((is_monotonic & has_same_values).any())
