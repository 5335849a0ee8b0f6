"""Score ogbn-arxiv without features against the number of eigenpairs, and draw the README's picture."""

import argparse
from pathlib import Path

from benchmarks.accuracy import Row, train_seeds
from benchmarks.harness import print_header, print_row
from pipeline.cli import run_command
from pipeline.reporting.figures import create_panels, render_png, use_figure_style
from specformer.settings.schema import load_config

# Each config's legend and numbers of eigenpairs.
CURVES = {
    "arxiv-featureless": ("with the training labels as inputs", (5000, 0)),
    "arxiv-featureless-without-labels": ("eigenvectors and degree only", (5000, 0, 50, 500)),
}
# OGB's leaderboard.
GCN_WITH_FEATURES = 71.74


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs are kept (default: ./runs)")
    parser.add_argument("--out", type=Path, default=Path("docs/arxiv.png"))
    options = parser.parse_args()
    print_header("Config", "k", "Validation", "Test", "Seconds an epoch")
    scores: dict[str, dict[int, float]] = {}
    for name, (legend, pair_counts) in CURVES.items():
        for k in pair_counts:
            result = train_seeds(options.runs, load_config(f"tuned/{name}", [f"spectrum.k={k}"]), Row(1, 1))
            scores.setdefault(legend, {})[k] = 100 * result["test_mean"]
            percentages = (f"{100 * result[key]:.2f}" for key in ("valid_mean", "test_mean"))
            print_row([name, k, *percentages, result["seconds_per_epoch"]])
    with use_figure_style():
        figure, (axes,) = create_panels()
        for legend, points in scores.items():
            axes.plot(*zip(*sorted(points.items()), strict=True), "o-", label=legend)
        axes.axhline(GCN_WITH_FEATURES, color="0.5", linestyle=":", label="a published GCN that reads the features")
        axes.set_xscale("symlog", linthresh=50, linscale=0.5)
        axes.set_xticks(ticks := (0, 50, 500, 5000), [f"{tick:,}" for tick in ticks])
        axes.set(title="ogbn-arxiv without features", xlabel="eigenpairs", ylabel="test accuracy, %")
        axes.set_xlim(-10, 7000)
        axes.minorticks_off()
        axes.legend(loc="lower right", fontsize="small")
        options.out.write_bytes(render_png(figure))


if __name__ == "__main__":
    run_command(main)
