"""Do grid attention and bfloat16 change accuracy? Trains the same seeds and splits with and without each."""

import argparse
import statistics
from pathlib import Path

import numpy as np

from benchmarks.harness import print_header, print_row
from pipeline.common.resources import Resources, keep_freed_memory
from specformer.experiments.node import NodeExperiment
from specformer.results.run_directory import RunDirectory
from specformer.results.summary import compute_interval95
from specformer.settings.schema import load_config

SETTINGS = {
    "exact": ["model.attention=exact", "train.precision=float32"],
    "grid": ["model.attention=grid", "train.precision=float32"],
    "bfloat16": ["model.attention=grid", "train.precision=bfloat16"],
}


def measure_grid_error(experiment: NodeExperiment, directory: RunDirectory, seed: int) -> float:
    """Return max |grid − exact| / max |exact| over the float32 logits of `seed` of `experiment` in `directory`."""
    task, logits = experiment.create_task(seed, experiment.config.create_variant({"train.precision": "float32"})), []
    task.model.load_state_dict(directory.get_seed(seed).load_best_weights())
    for attention in ("grid", "exact"):
        task.model.set_attention(attention)
        logits.append(task.compute_outputs(np.arange(experiment.graph.n)))
    return float((logits[0] - logits[1]).abs().max() / logits[1].abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    options = parser.parse_intermixed_args()
    keep_freed_memory()
    print_header("Config", "Setting", "Seeds", "Test, %", "Against the row above", "Worst error of grid logits")
    previous: list[float] = []
    for setting in options.settings:
        overrides = [*options.overrides, *SETTINGS[setting], f"train.seeds={options.seeds}"]
        experiment, name = (
            NodeExperiment(load_config(options.config, overrides), Resources()),
            Path(options.config).stem,
        )
        directory = RunDirectory.create_named(f"{name}-{setting}", experiment.settings)
        scores = [100 * run["test"] for run in experiment.run(directory)["runs"][: options.seeds]]
        changes = [score - before for score, before in zip(scores, previous, strict=False)]
        change = f"{statistics.fmean(changes):+.2f} ± {compute_interval95(changes):.2f}" if changes else ""
        error = max(measure_grid_error(experiment, directory, seed) for seed in range(options.seeds))
        score = f"{statistics.fmean(scores):.2f} ± {compute_interval95(scores):.2f}"
        print_row([experiment.graph.name, setting, options.seeds, score, change, f"{error:.0e}"])
        previous = scores


if __name__ == "__main__":
    main()
