"""Figures of a model's training, and of what it has learned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.reporting.figures import create_panels, set_plain_log_labels
from specformer.prediction.runs import LoadedRun
from specformer.results.metrics import MINIMISED_METRICS
from specformer.tasks.base import LearnedFilters

BANDS = ("low", "middle", "high")
_MAX_CHANNEL_COUNT = 12


def create_learning_curves(loaded_run: LoadedRun) -> Figure:
    """Return a figure with the losses and the validation metric of every seed of `loaded_run`."""
    figure, (losses, scores) = create_panels(2)
    metric = loaded_run.result["metric"]
    for run in sorted(loaded_run.result["runs"], key=lambda run: run["seed"] == loaded_run.seed):
        curve, is_selected = (
            pd.read_csv(loaded_run.directory.get_seed(run["seed"]).path / "metrics.csv"),
            run["seed"] == loaded_run.seed,
        )
        style: dict[str, Any] = {"alpha": 1.0 if is_selected else 0.18, "linewidth": 1.2}
        losses.plot(curve.epoch, curve.train_loss, color="C0", label="training" * is_selected, **style)
        losses.plot(curve.epoch, curve.valid_loss, color="C1", label="validation" * is_selected, **style)
        scores.plot(curve.epoch, curve.valid_metric, color="C1", **style)
    scores.plot(run["best_epoch"], run["valid"], "o", color="k", label=f"tested weights, seed {loaded_run.seed}")
    for axes, title in (losses, "Loss"), (scores, f"Validation {metric}"):
        axes.set(title=title, xlabel="epoch")
        axes.legend()
        if metric in MINIMISED_METRICS and curve.valid_loss.max() > 100 * curve.valid_loss.min():
            axes.set_yscale("log")
            set_plain_log_labels(axes)
    return figure


def draw_filters(axes: Axes, eigenvalues: np.ndarray, spectra: np.ndarray, gap: int | None) -> None:
    """Draw the filters `spectra` over `eigenvalues` on `axes`.

    The lines break before index `gap`, where part of the spectrum is excluded. If `gap` is None, points are drawn.
    """
    if gap is None:
        axes.plot(eigenvalues, spectra, ".", markersize=2)
    else:
        axes.plot(np.insert(eigenvalues, gap, np.nan), np.insert(spectra, gap, np.nan, axis=0), linewidth=1.2)
    axes.set(title="Learned filters", xlabel="λ", ylabel="g(λ)")
    axes.legend([f"head {head + 1}" for head in range(min(spectra.shape[1], 10))], ncols=2, fontsize="small")


def draw_responses(axes: Axes, responses: Mapping[str, tuple[np.ndarray, np.ndarray]], gap: int) -> None:
    """Draw the strongest channels of each of `responses` on `axes`. Those at eigenvalues break before index `gap`."""
    for index, (name, (points, gains)) in enumerate(responses.items()):
        strongest = gains[:, np.argsort(-gains.std(0))[:_MAX_CHANNEL_COUNT]]
        split = 0 if name.endswith("polynomial") else gap
        lines = axes.plot(
            np.insert(points, split, np.nan),
            np.insert(strongest, split, np.nan, axis=0),
            color=f"C{index}",
            linewidth=0.9,
            alpha=0.7,
        )
        lines[0].set_label(name)
    axes.set(title="Gain of the channels", xlabel="λ", ylabel="gain")
    axes.legend(fontsize="small")


def draw_branch_sizes(axes: Axes, sizes: dict[str, dict[str, float]]) -> None:
    """Draw each branch's share of `sizes` in each layer on `axes`."""
    table = pd.DataFrame(sizes).T.fillna(0)
    shares, left = table.div(table.sum(axis=1), axis=0), np.zeros(len(table))
    for name, column in shares.items():
        axes.barh(shares.index, column, left=left, label=name)
        left += column.to_numpy()
    axes.invert_yaxis()
    axes.set(title="Branches of each layer", xlabel="share of the terms' standard deviations", xlim=(0, 1))
    axes.figure.legend(loc="outside lower center", ncols=4, fontsize="small")


def draw_fitted_filters(axes: Axes, filters: LearnedFilters) -> None:
    """Draw the mean and the range of the learned `filters`, with their target, on `axes`."""
    eigenvalues, learned = filters.eigenvalues, filters.gains
    axes.plot(eigenvalues, np.asarray(filters.target_gains), color="0.75", linewidth=5, label="true")
    axes.fill_between(eigenvalues, learned.min(1), learned.max(1), color="C0", alpha=0.25, linewidth=0, label="range")
    axes.plot(eigenvalues, learned.mean(1), color="C0", linewidth=1.2, label=f"mean of {learned.shape[1]} models")
    axes.set(title=f"The {filters.target_name} filter", xlabel="λ", ylabel="g(λ)", ylim=(-0.08, 1.25))
    axes.legend(fontsize="small", ncols=3, loc="upper center")


def draw_attention(axes: Axes, condensed: np.ndarray) -> None:
    """Draw the 3 × 3 matrix `condensed` on `axes`."""
    draw_fractions(axes, condensed, list(BANDS))
    axes.set(title="Attention between frequencies", xlabel="keys", ylabel="queries")


def draw_fractions(axes: Axes, fractions: np.ndarray, names: list[str]) -> None:
    """Draw the square matrix `fractions`, whose rows and columns have these `names`, on `axes`."""
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, fontsize="small")
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.spines[:].set_visible(False)
    for (row, column), fraction in np.ndenumerate(fractions) if len(names) <= 10 else ():
        text, size = "–" if np.isnan(fraction) else f"{fraction:.2f}", "medium" if len(names) <= 4 else "x-small"
        axes.text(column, row, text, ha="center", va="center", color="w" if fraction > 0.6 else "k", fontsize=size)
