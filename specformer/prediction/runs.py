"""Opening a completed run: its settings, its data, and the best weights of one seed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.readers.options import OPTION_NAMES
from pipeline.store.format import is_store_finished
from specformer.experiments.base import Experiment
from specformer.experiments.registry import create_experiment
from specformer.experiments.transfer import TransferExperiment
from specformer.results.data_paths import map_data_paths
from specformer.results.metrics import choose_best_seed
from specformer.results.run_directory import RunDirectory
from specformer.results.trained_nodes import NODES_FILE, read_trained_nodes
from specformer.settings.schema import Config, create_config, get_config_sections
from specformer.tasks.base import Task

log = logging.getLogger(__name__)

_RELOCATABLE_KEYS = (
    "data.graph",
    "data.nodes",
    "data.features",
    "data.graph_labels",
    "data.split_file",
    "spectrum.store",
    *(f"data.{name}" for name in OPTION_NAMES),
)


@dataclass(frozen=True)
class CompletedRun:
    """A run, and the result of the selected seed. No data has been read."""

    directory: RunDirectory
    config: Config
    result: dict[str, Any]
    seed_result: dict[str, Any]
    overrides: Sequence[str]

    @property
    def seed(self) -> int:
        return self.seed_result["seed"]

    @property
    def seed_config(self) -> Config:
        """The config of the seed's model: in a search, that of the chosen candidate."""
        return self.config.create_candidate(self.seed_result["candidate"]) if self.config.search else self.config

    @property
    def has_collection_schema(self) -> bool:
        """Whether the run was trained on a user's collection of graphs other than molecules."""
        return bool(self.config.model.variant and self.directory.get_seed(self.seed).read_schema())

    def read_weights(self) -> dict[str, torch.Tensor]:
        """Return the seed's best weights."""
        return self.directory.get_seed(self.seed).load_best_weights()


@dataclass(frozen=True)
class LoadedRun(CompletedRun):
    """A completed run with its data, and a task that holds the seed's best weights."""

    experiment: Experiment
    task: Task


def open_completed_run(path: str | Path, overrides: Sequence[str] = (), seed: int | None = None) -> CompletedRun:
    """Return the run at `path`, without reading its data.

    `overrides` give the new locations of files that have moved. `seed` defaults to the best one on validation.
    """
    directory = RunDirectory.open_existing(path)
    result = directory.require_result()
    if invalid_overrides := [text for text in overrides if text.partition("=")[0] not in _RELOCATABLE_KEYS]:
        raise InputError(
            f"{invalid_overrides[0]} cannot change after training. Only these can: {', '.join(_RELOCATABLE_KEYS)}."
        )
    content = get_config_sections(map_data_paths(directory.settings, directory.relocate_path))
    # If the store has been deleted, any other store of the same graph is used.
    if result["store"] and is_store_finished(store := directory.relocate_path(result["store"])):
        content["spectrum"]["store"] = store
    runs = {run["seed"]: run for run in result["runs"]}
    note = ", the best on validation" * (seed is None and len(runs) > 1)
    seed = choose_best_seed(result)["seed"] if seed is None else seed
    if seed not in runs:
        raise InputError(f"{directory.path} has no finished seed {seed}. Choose from {', '.join(map(str, runs))}.")
    log.info("Using seed %d%s.", seed, note)
    return CompletedRun(directory, create_config(content, directory.path, overrides), result, runs[seed], overrides)


def names_data(overrides: Sequence[str]) -> bool:
    """Return whether `overrides` name data, which is how a user asks for predictions on data that has changed."""
    return any(text.startswith("data.") for text in overrides)


def load_run(
    path: str | Path,
    overrides: Sequence[str] = (),
    seed: int | None = None,
    resources: Resources | None = None,
    data_root: str | Path | None = None,
    allows_changes: bool = False,
) -> LoadedRun:
    """Return the run at `path` with its data from `data_root`, and its model loaded within `resources`.

    `overrides` and `seed` are those of `open_completed_run`. With `allows_changes`, the data may have changed.
    """
    return load_completed_run(
        open_completed_run(path, overrides, seed), resources or Resources(), data_root, allows_changes
    )


def load_completed_run(
    run: CompletedRun, resources: Resources, data_root: str | Path | None, allows_changes: bool
) -> LoadedRun:
    """Return `run` with its data and its model. `resources`, `data_root` and `allows_changes` are as in `load_run`."""
    seed_directory = run.directory.get_seed(run.seed)
    experiment: Experiment
    try:
        experiment = _load_unchanged_data(run, resources, data_root)
    except InputError:
        if not (allows_changes and (trained := read_trained_nodes(seed_directory.path))):
            raise
        names_store = any(text.startswith("spectrum.store=") for text in run.overrides)
        # The split is the recorded one.
        overridden = dict.fromkeys(["data.split_file", "data.split_time", "data.ratios"])
        config = run.seed_config.create_variant(overridden | ({} if names_store else {"spectrum.store": None}))
        experiment = transfer = TransferExperiment(config, resources, data_root, trained, seed_directory.read_schema())
        task = transfer.load_task(run.seed, run.read_weights())
    else:
        experiment.bind_schema(run.seed, seed_directory, is_writable=False)
        (task := experiment.create_task(run.seed, run.seed_config)).load_weights(run.read_weights())
    return LoadedRun(run.directory, run.config, run.result, run.seed_result, run.overrides, experiment, task)


def _load_unchanged_data(run: CompletedRun, resources: Resources, data_root: str | Path | None) -> Experiment:
    """Return the experiment of `run` within `resources`, if its data under `data_root` is as it was in training."""
    settings, remedy = run.directory.settings, "name the files with data.graph=FILE and data.nodes=FILE"
    try:
        experiment = create_experiment(run.config, resources, data_root, format_version=settings["format_version"])
    except InputError as error:
        raise InputError("The run's data cannot be read. ", *error.args, f" If it has moved, {remedy}.") from error
    if not experiment.compute_fingerprints().items() <= settings.items():
        can_transfer = (run.directory.get_seed(run.seed).path / NODES_FILE).exists()
        raise InputError(
            f"The data has changed since {run.directory.path} was trained. "
            + (f"To predict on it, {remedy}. A report needs the original data." if can_transfer else "Train again.")
        )
    return experiment
