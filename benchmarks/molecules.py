"""A collection's spectra, and an epoch on it beside the literal, padded model."""

import argparse
import tempfile
import time

import numpy as np
import torch

from benchmarks.baselines.literal_molecules import LiteralGraphSpecformer, decompose_molecule, pad_molecules
from benchmarks.harness import print_header, print_row
from pipeline.common.resources import Resources
from pipeline.compute.collection_job import CollectionJob
from specformer.experiments.graph import MoleculeExperiment
from specformer.settings.schema import load_config
from specformer.training.optimiser import Optimiser


def time_literal_model(experiment: MoleculeExperiment, rows: np.ndarray, device: torch.device) -> float:
    """Return the literal model's seconds for `rows` of `experiment` on `device`, without the decompositions."""
    config, molecules, objective = experiment.config, experiment.molecules, experiment.create_task(0).objective
    model = LiteralGraphSpecformer(molecules.atom_kinds, molecules.bond_kinds, len(objective.names), config.model)
    optimiser, decomposed_rows = (
        Optimiser(model.to(device), config.train),
        {row: decompose_molecule(molecules, row) for row in rows},
    )
    parts = rows.reshape(-1, config.train.batch)

    def run_step(part: np.ndarray) -> None:
        batch = pad_molecules([decomposed_rows[row] for row in part], torch.float32)
        optimiser.zero_grad()
        loss = objective.compute_mean_loss(
            model(batch._make(tensor.to(device) for tensor in batch)), molecules.labels.values[part]
        )
        loss.backward()
        optimiser.step()
        loss.item()

    run_step(parts[0])
    started = time.perf_counter()
    for part in parts:
        run_step(part)
    return time.perf_counter() - started


def time_model(experiment: MoleculeExperiment, rows: np.ndarray) -> float:
    task = experiment.create_task(0)
    task.split, optimiser = task.split._replace(train=rows), Optimiser(task.model, experiment.config.train)
    task.train_epoch(optimiser)
    started = time.perf_counter()
    task.train_epoch(optimiser)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["zinc", "molhiv"])
    parser.add_argument(
        "--batches", type=int, default=12, help="how many to time, from which the epoch is extrapolated"
    )
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print_header("Data", "Graphs", "Spectra, seconds", "Literal epoch, seconds", "Ours", "Gain")
    for name in options.configs:
        experiment = MoleculeExperiment(load_config(name), resources := Resources(device=options.device))
        graphs, train = experiment.molecules.graphs, experiment.get_split(0).train
        with tempfile.TemporaryDirectory() as directory:
            started = time.perf_counter()
            CollectionJob(graphs, resources, directory).run()
            spectra = time.perf_counter() - started
        rows = np.random.default_rng(0).choice(train, options.batches * experiment.config.train.batch, replace=False)
        ours, literal = time_model(experiment, rows), time_literal_model(experiment, rows, torch.device(options.device))
        epoch = len(train) / len(rows)
        print_row([graphs.name, f"{len(graphs):,}", spectra, f"{literal * epoch:,.0f}", ours * epoch, literal / ours])


if __name__ == "__main__":
    main()
