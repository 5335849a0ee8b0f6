"""Figures of a model's predictions on the test rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from sklearn.calibration import calibration_curve
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve, roc_curve

from specformer.reporting.figures import draw_fractions

_MAX_ROWS = 30
# As many as the colours of Matplotlib's cycle.
MAX_CURVE_COUNT = 10
_MIN_BIN_SIZE = 20
# A class or a label, by name: whether each row has it, and the predicted probability.
type Rankings = dict[str, tuple[np.ndarray, np.ndarray]]


def draw_confusion(axes: Axes, names: list[str], true: np.ndarray, predicted: np.ndarray) -> None:
    """Draw the confusion of `true` and `predicted` on `axes`, for the largest of the classes `names`."""
    shown = np.sort(np.argsort(-np.bincount(true, minlength=len(names)), kind="stable")[:_MAX_ROWS])
    counts = np.array([np.bincount(predicted[true == label], minlength=len(names)) for label in shown])
    totals = counts.sum(1, keepdims=True)
    draw_fractions(axes, counts[:, shown] / np.where(totals, totals, np.nan), [names[label][:18] for label in shown])
    axes.set(title="Test classes", xlabel="predicted", ylabel="true")
    axes.tick_params("x", labelrotation=90 * (max(map(len, names)) > 2))


def draw_targets(axes: Axes, names: list[str], scores: np.ndarray, metric: str) -> None:
    """Draw the `scores` in `metric` of the first of the targets `names` on `axes`."""
    axes.barh(range(len(scores[:_MAX_ROWS])), scores[:_MAX_ROWS], tick_label=[name[:18] for name in names[:_MAX_ROWS]])
    axes.invert_yaxis()
    axes.set(title=f"Test {metric} of each target")


def draw_scatter(axes: Axes, name: str, true: np.ndarray, predicted: np.ndarray) -> None:
    """Draw `predicted` against `true` for the target `name` on `axes`."""
    axes.plot(true, predicted, ".", markersize=3, alpha=0.5)
    axes.axline((np.nanmean(true), np.nanmean(true)), slope=1, color="0.6", linewidth=1)
    axes.set(title=f"Test values of {name[:30]}", xlabel="true", ylabel="predicted")


def draw_roc_curves(axes: Axes, rankings: Rankings) -> None:
    """Draw the ROC curve of each of `rankings` on `axes`."""
    for name, ranking in rankings.items():
        axes.plot(*roc_curve(*ranking)[:2], linewidth=1.2, label=name[:18])
    axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
    axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(fontsize="small", ncols=1 + (len(rankings) > 5), loc="lower right")


def draw_precision_curves(axes: Axes, rankings: Rankings) -> None:
    """Draw the precision-recall curve of each of `rankings` on `axes`."""
    for name, ranking in rankings.items():
        axes.step(*precision_recall_curve(*ranking)[1::-1], where="post", linewidth=1.2, label=name[:18])
    axes.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    axes.legend(fontsize="small", ncols=1 + (len(rankings) > 5), loc="lower left")


def draw_calibration(axes: Axes, is_true: np.ndarray, probabilities: np.ndarray) -> None:
    """Draw on `axes` how often a prediction `is_true`, in equally large bins of its `probabilities`."""
    bin_count = int(np.clip(len(is_true) // _MIN_BIN_SIZE, 2, 10))
    axes.plot(
        *calibration_curve(is_true, probabilities, pos_label=1, n_bins=bin_count, strategy="quantile")[::-1], "o-"
    )
    axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
    axes.set(
        title="Calibration", xlabel="predicted probability", ylabel="observed frequency", xlim=(0, 1.02), ylim=(0, 1.03)
    )


def group_errors_by_degree(degrees: np.ndarray, errors: np.ndarray) -> list[tuple[str, int, float]]:
    """Return the name, the size and the mean of `errors` of each occupied range of `degrees`: 0, 1, 2–3, 4–7, …"""
    bins, groups = np.frexp(degrees)[1], []
    for number in np.unique(bins):
        name = str(number) if number < 2 else f"{2 ** (number - 1)}–{2**number - 1}"
        groups.append((name, int((bins == number).sum()), float(errors[bins == number].mean())))
    return groups


def draw_degree_errors(axes: Axes, groups: list[tuple[str, int, float]], error_name: str) -> None:
    """Draw the result `groups` of `group_errors_by_degree`, which are of `error_name`, on `axes`."""
    names, sizes, errors = zip(*groups, strict=True)
    axes.bar_label(
        axes.bar(range(len(groups)), errors, tick_label=names), [f"{size:,}" for size in sizes], fontsize="x-small"
    )
    axes.set(title="Error by degree", xlabel="neighbours", ylabel=error_name, ymargin=0.12)
    axes.tick_params("x", labelsize="small", labelrotation=45 * (len(groups) > 7))


def draw_node_map(
    axes: Axes, embeddings: np.ndarray, colours: np.ndarray, names: list[str] | None, is_wrong: np.ndarray
) -> None:
    """Draw the t-SNE of `embeddings` on `axes`, and mark the rows where `is_wrong`.

    `colours` are numbers of the classes `names` or, without those, quantities.
    """
    perplexity = min(30, (len(embeddings) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=400, init="random", random_state=0).fit_transform(embeddings)

    def draw_points(rows: Any, **style: Any) -> PathCollection:
        style = {"s": 9, "linewidths": 0} | style
        return axes.scatter(points[rows, 0], points[rows, 1], **style)

    if names is None:
        axes.figure.colorbar(draw_points(slice(None), c=colours), ax=axes)
    else:
        largest = np.sort(np.argsort(-np.bincount(colours), kind="stable")[:MAX_CURVE_COUNT])
        draw_points(~np.isin(colours, largest), color="0.8")
        for number in np.intersect1d(largest, colours):
            draw_points(colours == number, label=names[number][:18])
        draw_points(is_wrong, s=26, facecolors="none", edgecolors="k", linewidths=0.5, label="wrong")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", handletextpad=0.1)
    axes.set_title("Map of the test rows")
    axes.set_axis_off()
