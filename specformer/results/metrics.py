"""Scores of predictions. With several targets they follow OGB: missing labels are skipped, and targets averaged."""

__lazy_modules__ = ["sklearn.metrics"]

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from pipeline.common.errors import InputError

# Lower is better for these. For the others, higher is better.
MINIMISED_METRICS = ("mae", "rmse", "squared_error")
# The first is the default.
METRICS_BY_TASK = {
    "classes": ("accuracy", "roc_auc", "ap", "macro_f1", "balanced_accuracy"),
    "multilabel": ("roc_auc", "ap", "accuracy", "macro_f1"),
    "regression": ("mae", "rmse", "r2"),
}


def format_score(metric: str, value: float, interval: float | None = None) -> str:
    """Return `value` of `metric` as text, with the half-width `interval` if it is given and not zero."""
    if metric in (*MINIMISED_METRICS, "r2"):
        return f"{value:.4g}" + (f" ± {interval:.2g}" if interval else "")
    return f"{100 * value:.2f}" + (f" ± {100 * interval:.2f}" if interval else "") + "%"


def choose_best[T](metric: str, candidates: Iterable[T], get_score: Callable[[T], float]) -> T:
    """Return the first of `candidates` with the best score in `metric`."""
    return (min if metric in MINIMISED_METRICS else max)(candidates, key=get_score)


def choose_best_seed(result: dict[str, Any]) -> dict[str, Any]:
    """Return the entry of the seed with the best validation score in a run's `result`."""
    return choose_best(result["metric"], result["runs"], lambda run: run["valid"])


def choose_metric(task: str, requested: str | None) -> str:
    """Return the `requested` metric if it suits `task`, or the task's default if none is requested."""
    if requested and requested not in METRICS_BY_TASK[task]:
        raise InputError(
            f"train.metric={requested} does not suit the task {task}. Choose {' or '.join(METRICS_BY_TASK[task])}."
        )
    return requested or METRICS_BY_TASK[task][0]


def compute_score(metric: str, predictions: np.ndarray, labels: np.ndarray) -> float:
    """Return `metric` for `predictions`, which are probabilities or values.

    `labels` are class numbers, or have a column for each target.
    """
    if labels.ndim == 1 and metric == "accuracy":
        return float(np.mean(predictions.argmax(1) == labels))
    # Two classes are one ranking, and the second class is the positive one.
    is_binary_ranking = labels.ndim == 1 and predictions.shape[1] == 2 and metric in ("roc_auc", "ap")
    scores = compute_target_scores(metric, predictions, labels)[int(is_binary_ranking) :]
    if np.isnan(scores).all():
        raise InputError(
            f"The {metric} is undefined on a part of the split, whose labels do not vary. "
            "Label more, or choose another train.metric."
        )
    return float(np.nanmean(scores))


def compute_target_scores(metric: str, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `metric` for each column of `predictions` and `labels`, or NaN where it is undefined.

    Each class counts as one target, against the rest.
    """
    targets = np.equal.outer(labels, range(predictions.shape[1])).astype(float) if labels.ndim == 1 else labels
    if labels.ndim == 1 and metric in ("macro_f1", "balanced_accuracy"):
        predictions = np.equal.outer(predictions.argmax(1), range(predictions.shape[1]))
    scores = np.full(targets.shape[1], np.nan)
    for column, (predicted, true) in enumerate(zip(predictions.T, targets.T, strict=True)):
        is_labelled = ~np.isnan(true)
        if is_labelled.any() and (metric not in ("roc_auc", "ap", "r2") or np.ptp(true[is_labelled])):
            scores[column] = _score_target(
                metric, predicted[is_labelled].astype(float), true[is_labelled].astype(float)
            )
    return scores


def _score_target(metric: str, predicted: np.ndarray, true: np.ndarray) -> float:
    if metric == "accuracy":
        return np.mean((predicted > 0.5) == true)
    if metric == "mae":
        return np.abs(predicted - true).mean()
    if metric in ("rmse", "r2"):
        squared_error = np.square(predicted - true).mean()
        return squared_error**0.5 if metric == "rmse" else 1 - squared_error / true.var()
    if metric in ("macro_f1", "balanced_accuracy"):
        is_predicted = predicted > 0.5
        total = true.sum() if metric == "balanced_accuracy" else (true.sum() + is_predicted.sum()) / 2
        return (is_predicted * true).sum() / total if total else np.nan
    return roc_auc_score(true, predicted) if metric == "roc_auc" else average_precision_score(true, predicted)
