"""An experiment on a collection of molecules, or of any other small graphs."""

__lazy_modules__ = ["pipeline.graph_collections.collection_files"]

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources, keep_freed_memory
from pipeline.compute.collection_job import CollectionJob
from pipeline.datasets.loading import is_collection_path, is_graph_path, load_molecules
from pipeline.graph_collections.collection_files import CollectionData, CollectionFiles
from pipeline.graph_collections.molecules import Molecules
from pipeline.graphs.collection import GraphCollection
from pipeline.readers.options import ReadOptions
from pipeline.solver.batched import CollectionSpectra
from specformer.experiments.base import Experiment, ResourceEstimate, compute_data_digest
from specformer.experiments.initial_run import InitialRun
from specformer.experiments.inputs import create_column_settings, reject_column_settings
from specformer.results.run_directory import FORMAT_VERSION
from specformer.settings.schema import Config, DataConfig
from specformer.tasks.base import Task
from specformer.tasks.graph import (
    BatchSource,
    MoleculeTask,
    compute_max_pair_count,
    estimate_bytes_per_pair,
    estimate_fixed_bytes,
)
from specformer.training.estimates import FLOPS_PER_CORE
from specformer.training.loop import seed_torch
from specformer.training.placement import resolve_device

log = logging.getLogger(__name__)


def locate_collection(config: DataConfig) -> "CollectionFiles | None":
    """Return the files of the collection that `config` names, or None if it names molecules."""
    options = ReadOptions.from_attributes(config)
    if not (is_collection_path(config.graph, options) or (config.graph_labels and is_graph_path(config.graph))):
        return None
    nodes_path, labels_path = (Path(name) if name else None for name in (config.nodes, config.graph_labels))
    columns = create_column_settings(config, FORMAT_VERSION)
    return CollectionFiles(Path(config.graph), options, nodes_path, labels_path, config.edge_label, columns)


class MoleculeExperiment(Experiment):
    # Unlike molecules, other graphs are encoded again for each training set. Only the latest encoding is kept.
    molecules: Molecules
    _raw_data: "CollectionData | None"

    def __init__(
        self,
        config: Config,
        resources: Resources,
        data_root: str | Path | None = None,
        cached_experiment: Experiment | None = None,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        self.config, self._resources, self.format_version = config, resources, format_version
        self._spectra: CollectionSpectra | None = None
        self._encoded_seed: int | None = None
        if isinstance(cached_experiment, MoleculeExperiment):
            self.molecules, self._raw_data = cached_experiment.molecules, cached_experiment._raw_data
        elif files := locate_collection(config.data):
            self._raw_data = files.read_data(has_labels=True)
        else:
            self.molecules, self._raw_data = self._load_molecules(data_root), None
        data = self._raw_data or self.molecules
        self.ids = self._raw_data.listed.ids if self._raw_data else self.molecules.ids
        self.labels, self.splits = data.labels, data.splits
        if cached_experiment is None:
            log.info("%s", data.graphs)
        self.validate_labels(log_summary=cached_experiment is None)
        self._bind_schema_record(0, None)

    def _load_molecules(self, data_root: str | Path | None) -> Molecules:
        data = self.config.data
        for key in ("nodes", "features", "categorical", "edge_label", "graph_id", "graph_labels"):
            if getattr(data, key) is not None:
                raise InputError(
                    f"{data.graph} is read as molecules, for which data.{key} has no effect. Remove the key or, for an "
                    "edge table, set data.graph_labels."
                )
        molecules = load_molecules(
            data.graph, data_root, data.smiles, create_column_settings(data, self.format_version)
        )
        if not Path(data.graph).is_file():
            reject_column_settings(data)
        return molecules

    def _bind_schema_record(self, seed: int, record: dict[str, Any] | None) -> dict[str, Any] | None:
        if self._raw_data is None:
            return None
        if record or seed != self._encoded_seed:
            self._schema_record = record or self._raw_data.fit_schema(self.get_split(seed).train)
            self.molecules, self._encoded_seed = self._raw_data.encode_graphs(self._schema_record), seed
        return self._schema_record

    def compute_fingerprints(self) -> dict[str, str]:
        if self._raw_data:
            features = [np.frombuffer(self._raw_data.digest, np.uint8)]
        else:
            features = [rows.astype(np.int16) for rows in (self.molecules.atoms, self.molecules.bonds)]
        return {
            "graph": self.molecules.graphs.fingerprint,
            "node_data": compute_data_digest(features, self.labels, self.splits),
        }

    def _validate_initial_run(self, initial_run: InitialRun, seed: int) -> None:
        if "objective" not in initial_run.result:
            raise InputError(f"train.init: {initial_run.directory.path} is not a graph-level model. Name such a run.")
        is_same_collection = initial_run.settings["graph"] == self.molecules.graphs.fingerprint
        if is_same_collection and initial_run.result["split_crc32c"] != self.describe_seed(seed)["split_crc32c"]:
            raise InputError(
                f"train.init: {initial_run.directory.path} has another split of the same graphs, which would inflate "
                f"the score. Use that run's split, with data.split_seed={initial_run.split_seed}."
            )

    def _load_initial_weights(self, task: Task, initial_run: InitialRun, seed: int) -> None:
        has_same_outputs = initial_run.result["objective"]["names"] == self.labels.names
        initial_run.load_weights(task, initial_run.directory.load_best_weights(), has_same_outputs)

    def get_spectrum_request(self) -> tuple[GraphCollection, None]:
        return self.molecules.graphs, None

    def estimate_resources(self) -> ResourceEstimate:
        model, pairs = self.config.model, self.molecules.graphs.sizes.astype(float) ** 2
        memory = estimate_fixed_bytes(self.molecules, model) + estimate_bytes_per_pair(model) * (
            2 * pairs.max() + 2 * self.config.train.batch * pairs.mean()
        )
        mixers = 1 if model.variant == "small" else model.layers
        products = model.width**2 * (mixers * pairs.sum() / 2 + (7 + 3 * model.layers) * len(self.molecules.atoms))
        # Six operations for each multiply-add, forward and backward, and four times as long for all other work.
        return ResourceEstimate(memory, 30 * products / FLOPS_PER_CORE)

    def ensure_batch_source(self) -> BatchSource:
        """Return the source of batches. The first call computes the spectra, if no store has them."""
        device, memory = resolve_device(self._resources.device), self._resources.memory
        if self._spectra is None:
            self._max_pair_count = compute_max_pair_count(self.molecules, self.config.model, device, memory)
            self._spectra = (self._job.find_existing_store() or self._job.run()).spectra
        return BatchSource(self.molecules, self._spectra, device, self._max_pair_count)

    @cached_property
    def _job(self) -> CollectionJob:
        return CollectionJob(self.molecules.graphs, self._resources, self.config.spectrum.store)

    def prepare_spectrum(self) -> dict[str, Any]:
        device, graphs, store = self.ensure_batch_source().device.type, self.molecules.graphs, self._job.directory.url
        log.info("Spectra from %s\nTraining on %s.", store, device)
        return {"graph": graphs.name, "eigenpairs": int(graphs.sizes.sum()), "store": store, "placement": device}

    def create_task(self, seed: int, config: Config | None = None) -> MoleculeTask:
        self._bind_schema_record(seed, None)
        batch_source = self.ensure_batch_source()
        # Each batch frees the memory that the next one needs.
        keep_freed_memory(np.inf)
        seed_torch(seed, 0)
        return MoleculeTask(self.config, batch_source, self.get_split(seed))
