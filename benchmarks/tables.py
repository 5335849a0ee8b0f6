"""Regenerate the paper's Tables 1 and 2, ours beside its own. Finished seeds are kept, so it can be stopped at will."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import print_header, print_row
from pipeline.cli import run_command
from pipeline.common.resources import Resources
from specformer.experiments.registry import create_experiment
from specformer.results.run_directory import RunDirectory
from specformer.settings.loading import BUILTIN_CONFIG_DIRECTORY
from specformer.settings.schema import load_config

# The published squared errors of JacobiConv and of Specformer.
TABLE_1 = {
    "low-pass": ("0.0003", "0.0002"),
    "high-pass": ("0.0064", "0.0026"),
    "band-pass": ("0.0213", "0.0017"),
    "band-rejection": ("0.0156", "0.0014"),
    "comb": ("0.2933", "0.0057"),
    "narrow-band": ("", ""),
}
# Our number of seeds, and the published accuracies of the GCN and of Specformer.
TABLE_2 = {
    "chameleon": (10, "59.61", "74.72 ± 1.29"),
    "squirrel": (10, "46.78", "64.64 ± 0.81"),
    "actor": (10, "33.23", "41.93 ± 1.04"),
    "cora": (10, "87.14", "88.57 ± 1.01"),
    "citeseer": (10, "79.86", "81.49 ± 0.94"),
    "photo": (3, "88.26", "95.48 ± 0.32"),
    "pubmed": (3, "", ""),
    "cornell5": (3, "", ""),
    "chameleon-filtered": (10, "", ""),
    "squirrel-filtered": (10, "", ""),
}
# The pairs from the bottom and from the top, at each point of the curves.
CURVES = {"cornell5": [(135, 135), (1350, 1350)], "pubmed": [(200, 0), (2000, 0)]}
# PubMed is not fitted with Cora's settings.
CURVE_OVERRIDES = {"pubmed": ["model.p_feat=0.2", "train.lr=0.01", "train.weight_decay=0.00005", "train.patience=50"]}
# Actor's best validation accuracy comes early, and its loss then falls for all 2,000 epochs.
SHORTENED = {"actor": ["train.epochs=400"]}
POLYNOMIAL = "model.polynomial=3"


def train_config(runs: Path, name: str, seeds: int, overrides: Sequence[str] = ()) -> dict[str, Any]:
    experiment = create_experiment(
        load_config(BUILTIN_CONFIG_DIRECTORY / f"{name}.yaml", [*overrides, f"train.seeds={seeds}"]), Resources()
    )
    return experiment.run(RunDirectory.create_hashed(name, experiment.settings, runs))


def format_percent(result: dict[str, Any]) -> str:
    return f"{100 * result['test_mean']:.2f} ± {100 * result['test_ci95']:.2f}"


def print_table_1(runs: Path, names: list[str]) -> None:
    print_header("Filter", "JacobiConv, paper", "Specformer, paper", "Config", "Error", "On the grid", "Median", "R²")
    for name in filter(TABLE_1.__contains__, names):
        for kind, config in ("paper's", f"filters/{name}"), ("tuned", f"tuned/filters/{name}"):
            if (BUILTIN_CONFIG_DIRECTORY / f"{config}.yaml").exists():
                run = train_config(runs, config, 1)["runs"][0]
                errors = (f"{error:.6f}" for error in (run["test"], run["valid"], statistics.median(run["errors"])))
                print_row([name, *TABLE_1[name], kind, *errors, f"{run['r2']:.6f}"])


def print_table_2(runs: Path, names: list[str]) -> None:
    print_header("Graph", "Seeds", "GCN, paper", "Specformer, paper", "Ours")
    for name in filter(TABLE_2.__contains__, names):
        seeds, their_gcn, theirs = TABLE_2[name]
        result = train_config(runs, name, seeds, SHORTENED.get(name, []))
        print_row([result["graph"], seeds, their_gcn, theirs, format_percent(result)])


def print_curves(runs: Path, names: list[str]) -> None:
    print_header(
        "Graph", "Eigenpairs", "The paper's model", "Seconds an epoch", "With a polynomial", "Seconds an epoch"
    )
    for name, points in CURVES.items():
        for k, k_top in points if name in names else ():
            cells, spectrum = [], [f"spectrum.k={k}", f"spectrum.k_top={k_top}", *CURVE_OVERRIDES.get(name, [])]
            for overrides in (spectrum, [*spectrum, POLYNOMIAL]):
                result = train_config(runs, name, TABLE_2[name][0], overrides)
                cells += [format_percent(result), result["seconds_per_epoch"]]
            print_row([result["graph"], f"{k + k_top:,}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*TABLE_1, *TABLE_2], default=[*TABLE_1, *TABLE_2])
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs are kept (default: ./runs)")
    options = parser.parse_args()
    for table in (print_table_1, print_table_2, print_curves):
        table(options.runs, options.rows)


if __name__ == "__main__":
    run_command(main)
