"""Time the epochs of one config in one process: with U on the device, with U in host memory, and the literal model."""

import argparse

import numpy as np
import torch

from benchmarks.harness import print_header, print_row, time_epochs
from benchmarks.trainer import time_literal_epoch
from pipeline.common.resources import Resources
from specformer.experiments.node import NodeExperiment
from specformer.settings.schema import load_config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.spectral.row_sources import Residence
from specformer.tasks.node import SpecformerTask
from specformer.training.objective import create_objective
from specformer.training.optimiser import Optimiser


def time_our_epoch(experiment: NodeExperiment, residence: Residence) -> float:
    """Return the seconds of an epoch of `experiment`, with U kept as `residence` says."""
    config, split = experiment.config, experiment.get_split(0)
    placement, leading_nodes = experiment.choose_placement(config), np.concatenate(split)
    eigenvectors = Eigenvectors.of_store(
        experiment.ensure_spectrum(), placement.device, placement.dtype, residence, leading_nodes
    )
    task = SpecformerTask(
        config, experiment.get_data(0), split, eigenvectors, create_objective(experiment.labels, split.train)
    )
    optimiser = Optimiser(task.model, config.train)
    # Both calls return host numbers, so they wait for the device.
    return time_epochs(lambda: (task.train_epoch(optimiser), task.evaluate("valid")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    experiment = NodeExperiment(load_config(options.config, options.overrides), Resources(device=options.device))
    timers = {
        "U on the device": lambda: time_our_epoch(experiment, "device"),
        "U in host memory": lambda: time_our_epoch(experiment, "host"),
        "literal": lambda: time_literal_epoch(experiment, options.device),
    }
    print_header("Model", "Milliseconds an epoch", "Peak GB on the GPU")
    for name, time_epoch in timers.items():
        if is_cuda := options.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        print_row([name, 1000 * time_epoch(), torch.cuda.max_memory_allocated() / 1e9 if is_cuda else "–"])


if __name__ == "__main__":
    main()
