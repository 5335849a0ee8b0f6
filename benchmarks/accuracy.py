"""Score each tuned config beside a GCN, itself without the spectrum, and `own`. Finished seeds are kept."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import print_header, print_row
from benchmarks.tables import format_percent
from pipeline.cli import run_command
from pipeline.common.resources import Resources
from specformer.experiments.registry import create_experiment
from specformer.results.run_directory import RunDirectory
from specformer.settings.schema import Config, ModelConfig, TrainConfig, load_config

# The number of seeds, and of the settings from which each config was chosen. The GCN is chosen from as many.
ROWS = {
    "minesweeper": (3, 10),
    "minesweeper-without-labels": (3, 10),
    "tolokers": (3, 8),
    "computers": (3, 7),
    "photo": (3, 6),
    "cs": (3, 17),
    "physics": (3, 13),
    "chameleon-filtered": (10, 18),
    "squirrel-filtered": (10, 13),
    "pubmed": (3, 10),
    "cornell5": (3, 9),
    "arxiv-featureless": (1, 1),
}
WITHOUT_SPECTRUM = {"spectrum.k": 0, "spectrum.k_top": 0}
AS_GCN = (
    WITHOUT_SPECTRUM
    | {"model.label_inputs": 0}
    | {"model.convolution": "gcn", "model.neighbour_inputs": False, "model.degree_inputs": False}
)
# The model and the weight decay of further GCNs. They train for as many epochs as the tuned config.
GCN_SETTINGS: list[tuple[dict[str, Any], float]] = [
    ({"layers": 2, "norm": "none", "root": False, "skip": False, "p_feat": 0.2}, 5e-4),
    ({"layers": 3, "norm": "layer", "skip": False}, 5e-5),
    ({"layers": 2, "norm": "batch", "root": False, "p_feat": 0.2}, 1e-3),
    ({"layers": 4, "norm": "batch", "p_feat": 0.5}, 5e-4),
    ({"layers": 2, "norm": "batch", "input_layer": True, "p_feat": 0.1}, 5e-4),
    ({"layers": 1, "norm": "layer", "input_layer": True, "p_feat": 0.3}, 5e-4),
    ({"layers": 6, "norm": "batch", "input_layer": True, "width": 32, "p_prop": 0.2}, 5e-5),
    ({"layers": 2, "norm": "layer", "skip": False, "p_prop": 0.3}, 5e-4),
    ({"layers": 3, "norm": "batch", "input_layer": True, "width": 32, "p_feat": 0.2}, 2e-3),
    ({"layers": 3, "norm": "batch", "p_feat": 0.8}, 5e-4),
    ({"layers": 4, "norm": "batch", "skip": False, "p_prop": 0.7}, 5e-4),
    ({"layers": 1, "norm": "batch", "p_feat": 0.5}, 1e-3),
    ({"layers": 5, "norm": "none", "root": False, "skip": False, "p_prop": 0.2}, 1e-3),
    ({"layers": 1, "norm": "layer", "input_layer": True, "width": 128, "p_feat": 0.5}, 5e-5),
    ({"layers": 2, "norm": "layer", "input_layer": True, "p_feat": 0.5}, 1e-4),
    ({"layers": 1, "norm": "none", "input_layer": True, "p_feat": 0.2}, 5e-5),
    ({"layers": 4, "norm": "layer", "p_feat": 0.8, "p_prop": 0.3}, 2e-3),
]


class Row(NamedTuple):
    seed_count: int
    setting_count: int


def train_seeds(runs: Path, config: Config, row: Row) -> dict[str, Any]:
    experiment = create_experiment(config, Resources())
    return experiment.run(
        RunDirectory.create_hashed(experiment.graph.name, experiment.settings, runs), seeds=range(row.seed_count)
    )


def train_gcn(runs: Path, config: Config, row: Row) -> dict[str, Any]:
    """Return the result of the GCN that is best on the validation nodes of the first third of the seeds."""
    configs = [config.create_variant(AS_GCN)]
    correction = {"label_shift": config.model.label_shift}
    for settings, decay in GCN_SETTINGS[: row.setting_count - 1]:
        model = ModelConfig(**{"propagate": "residual", "width": 64, "p_prop": 0.5} | correction | settings)
        epochs = min(config.train.epochs, 200)
        train = TrainConfig(lr=0.01, weight_decay=decay, epochs=epochs, warmup=5, metric=config.train.metric)
        configs.append(configs[0].model_copy(update={"model": model, "train": train}))
    first_row = row._replace(seed_count=max(1, row.seed_count // 3))

    def sum_validation_scores(gcn: Config) -> float:
        return sum(run["valid"] for run in train_seeds(runs, gcn, first_row)["runs"][: first_row.seed_count])

    return train_seeds(runs, max(configs, key=sum_validation_scores), row)


def train_own(runs: Path, config: Config, row: Row) -> dict[str, Any]:
    """Return the result of `own` on the graph, the split and the metric of `config`."""
    overrides = [f"data.graph={config.data.graph}", f"data.split={config.data.split}"]
    overrides += [f"train.metric={config.train.metric}"] * bool(config.train.metric)
    overrides += ["data.features=[]"] * (config.data.features == [])
    # A search takes minutes, so it gets one seed, except on the small graphs.
    return train_seeds(
        runs, load_config("own", overrides), row._replace(seed_count=row.seed_count if row.seed_count > 3 else 1)
    )


def train_other_spectrum(runs: Path, config: Config, row: Row) -> dict[str, Any]:
    """Return the result of `config` without its spectrum or, if it has none, with a filter of 500 pairs."""
    overrides = WITHOUT_SPECTRUM if config.uses_spectrum else {"spectrum.k": 500, "model.spectral_layers": 1}
    return train_seeds(runs, config.create_variant(overrides), row)


def train_without_labels(runs: Path, config: Config, row: Row) -> dict[str, Any]:
    """Return the result of `config` without label inputs, and without a correction for label shift."""
    return train_seeds(runs, config.create_variant({"model.label_inputs": 0, "model.label_shift": False}), row)


COLUMNS: dict[str, Callable[[Path, Config, Row], dict[str, Any]]] = {
    "tuned": train_seeds,
    "other-spectrum": train_other_spectrum,
    "without-labels": train_without_labels,
    "gcn": train_gcn,
    "own": train_own,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs are kept (default: ./runs)")
    options = parser.parse_args()
    print_header("Config", *options.columns, "Seconds")
    for name in options.rows:
        config, started = load_config(f"tuned/{name}"), time.perf_counter()
        results = [COLUMNS[column](options.runs, config, Row(*ROWS[name])) for column in options.columns]
        cells = [f"{format_percent(result)} (validation {100 * result['valid_mean']:.2f})" for result in results]
        print_row([name, *cells, round(time.perf_counter() - started)])


if __name__ == "__main__":
    run_command(main)
