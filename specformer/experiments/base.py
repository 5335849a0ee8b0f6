"""From a config to a completed run: the training of each seed, and the summary."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.errors import InputError, Parameter
from pipeline.common.storage import compute_checksum
from pipeline.graphs.canonical import Graph
from pipeline.graphs.collection import GraphCollection
from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels
from pipeline.node_data.splits import create_split
from pipeline.solver.datatypes.request import Request
from pipeline.store.reader import Spectrum
from specformer.experiments.initial_run import InitialRun, open_initial_run
from specformer.results.metrics import choose_metric, compute_score
from specformer.results.run_directory import PORTABLE_VERSION, RunDirectory
from specformer.results.seed_directory import SeedDirectory
from specformer.results.summary import summarise_seeds
from specformer.settings.schema import Config
from specformer.tasks.base import Task
from specformer.training.loop import finish_seed, fit_task

log = logging.getLogger(__name__)

# Settings that change where or how often a model is trained, but not the result of a seed.
_EXCLUDED_SETTINGS: Any = {"train": {"seeds", "tensorboard"}, "spectrum": {"store"}}


class ResourceEstimate(NamedTuple):
    """Approximate figures, from which a job requests cluster resources."""

    memory: float
    core_seconds_per_epoch: float


class Experiment(ABC):
    """A config with its data loaded. Invalid input is rejected on creation, before any spectrum is computed."""

    config: Config
    # That of the run. It determines the splits, and how a user's table is encoded.
    format_version: int
    metric: str
    # Of the nodes, or of the graphs of a collection.
    ids: np.ndarray
    labels: Labels
    splits: list[Split]

    @abstractmethod
    def compute_fingerprints(self) -> dict[str, str]:
        """Return the hashes that identify the data."""

    @abstractmethod
    def get_spectrum_request(self) -> tuple[Graph, Request] | tuple[GraphCollection, None] | None:
        """Return the graph and the request, or the collection, whose spectrum the model needs, if it needs one."""

    @abstractmethod
    def estimate_resources(self) -> ResourceEstimate:
        """Return the memory and the time that one seed needs."""

    @abstractmethod
    def prepare_spectrum(self) -> dict[str, Any]:
        """Find or compute the spectrum, and return the entries that describe it in the run's result."""

    @abstractmethod
    def create_task(self, seed: int, config: Config | None = None) -> Task:
        """Return the task for `seed`, with a newly initialised model. In a search, `config` is a candidate's."""

    def train_seed(self, seed: int, directory: SeedDirectory) -> dict[str, Any]:
        """Train and test `seed` in `directory`, and return its result."""
        task = self.create_initial_task(seed, self.config)
        result = fit_task(task, self.config.train, seed, directory, keeps_state=self.format_version >= PORTABLE_VERSION)
        return finish_seed(task, result | self.describe_seed(seed), directory)

    def create_initial_task(self, seed: int, config: Config) -> Task:
        """Return `create_task` of `seed` and `config`, with the weights of any `train.init`."""
        task = self.create_task(seed, config)
        if config.train.init:
            self._load_initial_weights(task, open_initial_run(config.train.init, seed), seed)
        return task

    @abstractmethod
    def _validate_initial_run(self, initial_run: InitialRun, seed: int) -> None:
        """Raise InputError if `initial_run` would leak labels into the scores of `seed`."""

    @abstractmethod
    def _load_initial_weights(self, task: Task, initial_run: InitialRun, seed: int) -> None:
        """Load the weights of `initial_run` into the `task` of `seed`."""

    def describe_seed(self, seed: int) -> dict[str, Any]:
        """Return the entries of the result of `seed` that identify its split, so that runs can be paired."""
        split = self.get_split(seed)
        return {"split_crc32c": compute_checksum(np.concatenate([*split, list(map(len, split))]).astype("<i8"))}

    def get_graph_spectrum(self) -> Spectrum | None:
        """Return the spectrum of the experiment's single graph, or None if there is no such spectrum."""
        return None

    def bind_schema(self, seed: int, directory: SeedDirectory, is_writable: bool) -> None:
        """Use the schema that `directory` holds for `seed`.

        Without one, it is that of `train.init`, or else it is fitted. If `is_writable`, it is saved.
        """
        record = directory.read_schema()
        if not record and is_writable and self.config.train.init:
            record = open_initial_run(self.config.train.init, seed).directory.read_schema()
        if (record := self._bind_schema_record(seed, record)) and is_writable:
            directory.write_schema(record)

    @abstractmethod
    def _bind_schema_record(self, seed: int, record: dict[str, Any] | None) -> dict[str, Any] | None:
        """Encode the features of `seed` by the schema `record`, or fit one. Return its record, if there is one."""

    def record_nodes(self, seed: int, directory: SeedDirectory) -> None:  # noqa: B027
        """Record in `directory` what `seed` needs in order to predict on a changed graph."""

    def get_split(self, seed: int) -> Split:
        """Return the split of `seed`."""
        data = self.config.data
        seed = seed if data.split_seed is None else data.split_seed
        ratios = None if data.split_time else data.ratios
        return create_split(self.labels, self.splits, data.split, seed, self.format_version == 1, ratios, self.ids)

    def validate_labels(self, log_summary: bool) -> None:
        """Choose the metric, and check that the split defines it. With `log_summary`, log the labels and the split."""
        self.metric = choose_metric(self.labels.task, self.config.train.metric)
        split = self.get_split(0)
        for part in split[1:]:
            compute_score(self.metric, np.zeros((len(part), len(self.labels.names))), self.labels.values[part])
        if log_summary:
            log.info(
                "%s\nSplit: %s for training, %s for validation, %s for testing",
                self.labels,
                *(f"{len(part):,}" for part in split),
            )

    @property
    def settings(self) -> dict[str, Any]:
        return {"format_version": self.format_version} | encode_config(self.config) | self.compute_fingerprints()

    def run(
        self, directory: RunDirectory, overwrite: bool = False, seeds: Iterable[int] | None = None
    ) -> dict[str, Any]:
        """Train those of `seeds` that `directory` lacks, and return the result of all that it then holds.

        `seeds` defaults to those of the config. With `overwrite`, an existing run is replaced.
        """
        directory.validate(overwrite)
        seeds, epochs = list(range(self.config.train.seeds) if seeds is None else seeds), self.config.train.epochs
        if not overwrite:
            # A higher epoch limit applies to all seeds that the run has.
            finished_seeds = (run["seed"] for run in directory.read_seed_results() if run["seed"] not in seeds)
            seeds += [seed for seed in finished_seeds if not directory.get_seed(seed).is_complete(epochs)]
        if init := self.config.train.init:
            if Path(init).resolve() == directory.path.resolve():
                raise InputError(
                    f"train.init names the run's own directory, {init}. Choose another ",
                    Parameter("output_location"),
                    ".",
                )
            for seed in seeds:
                self._validate_initial_run(open_initial_run(init, seed), seed)
        spectrum_summary = self.prepare_spectrum()
        directory.initialise(overwrite)
        for seed in seeds:
            with directory.lease_seed(seed) as seed_directory:
                if not seed_directory.is_complete(epochs):
                    self.bind_schema(seed, seed_directory, is_writable=True)
                    self.record_nodes(seed, seed_directory)
                    self.train_seed(seed, seed_directory)
            log.info(
                "Seed %(seed)d: test %(test).4g, validation %(valid).4g at epoch %(best_epoch)d of %(epochs)d; "
                "loss from %(first_train_loss).4g to %(last_train_loss).4g.",
                seed_directory.read_result(),
            )
            result = directory.write_result(lambda runs: summarise_seeds(runs, self.metric) | spectrum_summary)
        return result


def encode_config(config: Config) -> dict[str, Any]:
    """Return the sections of `config` as a run's settings hold them."""
    return config.model_dump(exclude=_EXCLUDED_SETTINGS)


def compute_data_digest(features: list[np.ndarray], labels: Labels, splits: list[Split]) -> str:
    """Return a checksum of `features`, `labels` and `splits`, as hexadecimal text."""
    arrays = [*features, labels.values.astype(np.int64 if labels.task == "classes" else np.float64)]
    arrays += [part.astype(np.int64) for split in splits for part in split]
    return f"{compute_checksum(np.array([compute_checksum(np.ascontiguousarray(array)) for array in arrays])):08x}"
