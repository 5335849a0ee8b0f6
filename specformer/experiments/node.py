"""An experiment on one graph: its inputs, their placement in memory, and each seed's task."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.errors import InputError
from pipeline.common.resources import INTERPRETER_BYTES, Resources, keep_freed_memory
from pipeline.graphs.canonical import Graph
from pipeline.node_data.datatypes import NodeData
from pipeline.reporting.summary import describe_graph
from pipeline.solver.datatypes.request import Request
from pipeline.store.reader import Spectrum
from specformer.experiments.base import Experiment, ResourceEstimate
from specformer.experiments.initial_run import InitialRun
from specformer.experiments.inputs import NodeInputs
from specformer.experiments.node_matching import match_nodes
from specformer.results.run_directory import FORMAT_VERSION, PORTABLE_VERSION
from specformer.results.seed_directory import SeedDirectory
from specformer.results.trained_nodes import TrainedNodes, read_trained_nodes, write_trained_nodes
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.spectral.spectrum_lookup import (
    create_config_request,
    drop_partial_eigenspaces,
    find_spectrum,
    select_spectrum_graph,
)
from specformer.tasks.base import Task
from specformer.tasks.node import SpecformerTask
from specformer.tasks.residual import ResidualTask
from specformer.training.estimates import SPARSE_ENTRY_BYTES, Sizes, estimate_epoch_core_seconds
from specformer.training.loop import seed_torch
from specformer.training.objective import Objective, create_objective, encode_objective
from specformer.training.placement import (
    Placement,
    choose_placement,
    estimate_resident_bytes,
    measure_baseline_bytes,
    resolve_device,
)

log = logging.getLogger(__name__)

# Just above the activations of one block of rows.
_MAX_KEPT_BLOCK_BYTES = 5 << 20


class NodeExperiment(Experiment):
    graph: Graph
    inputs: NodeInputs

    def __init__(
        self,
        config: Config,
        resources: Resources,
        data_root: str | Path | None = None,
        cached_experiment: Experiment | None = None,
        format_version: int = FORMAT_VERSION,
    ) -> None:
        self.config, self.format_version = config, format_version
        if isinstance(cached_experiment, NodeExperiment):
            self.inputs = cached_experiment.inputs
        else:
            self.inputs = self._load_inputs(data_root)
            log.info("%s", describe_graph(self.inputs.graph))
        self.graph, self.labels, self.splits = self.inputs.graph, self.inputs.labels, self.inputs.splits
        self.ids = self.graph.node_ids
        self.validate_labels(log_summary=cached_experiment is None)
        spectrum_graph = (
            select_spectrum_graph(config.spectrum, self.graph) if format_version >= PORTABLE_VERSION else self.graph
        )
        uses_spectrum = spectrum_graph and any(candidate.uses_spectrum for candidate in self._list_configs())
        self._spectrum_graph = spectrum_graph or self.graph
        self._request = create_config_request(config.spectrum, self._spectrum_graph) if uses_spectrum else None
        features, edge_entry_count = self.get_data(0).features, self.graph.adjacency.nnz
        is_dense, sparse_entry_count = isinstance(features, np.ndarray), getattr(features, "nnz", 0)
        data_bytes = getattr(features, "nbytes", 0) + SPARSE_ENTRY_BYTES * sparse_entry_count + 8 * edge_entry_count
        baseline_bytes = measure_baseline_bytes(data_bytes, resources.memory)
        self._resources = replace(resources, reserved_bytes=data_bytes + baseline_bytes - INTERPRETER_BYTES)
        self._sizes = Sizes(
            self.graph.n,
            self._request.k + self._request.k_top if self._request else 0,
            self._output_count,
            features.shape[1] * is_dense,
            data_bytes,
            baseline_bytes,
            features.shape[1] * (not is_dense),
            sparse_entry_count,
            edge_entry_count,
        )
        self._spectrum: Spectrum | None = None
        # The latest eigenvectors, with the placement and the seed that they were loaded for.
        self._loaded_eigenvectors: tuple[object, Eigenvectors] | None = None

    def _load_inputs(self, data_root: str | Path | None) -> NodeInputs:
        return NodeInputs(self.config.data, data_root, self.format_version)

    def get_spectrum_request(self) -> tuple[Graph, Request] | None:
        return (self._spectrum_graph, self._request) if self._request else None

    def estimate_resources(self) -> ResourceEstimate:
        memory = max(estimate_resident_bytes(config, self.get_sizes(config)) for config in self._list_configs())
        seconds = sum(self.estimate_epoch_seconds(config) * config.train.epochs for config in self._list_configs())
        return ResourceEstimate(memory, seconds / self.config.train.epochs)

    def estimate_epoch_seconds(self, config: Config) -> float:
        """Return the core seconds of an epoch of `config`. They depend on the sizes alone, not on the machine."""
        return estimate_epoch_core_seconds(config, self.get_sizes(config))

    def get_sizes(self, config: Config) -> Sizes:
        """Return the sizes of the task of `config`."""
        sizes = replace(self._sizes, pair_count=self._sizes.pair_count * config.uses_spectrum)
        if self._has_features(config):
            return sizes
        return replace(sizes, dense_feature_count=0, sparse_feature_count=0, sparse_entry_count=0)

    def choose_placement(self, config: Config) -> Placement:
        """Return the placement for `config`, or raise InputError if it does not fit."""
        device = resolve_device(self._resources.device)
        return choose_placement(config, self.get_sizes(config), device, self._resources.memory)

    def _list_configs(self) -> list[Config]:
        return [self.config]

    def _has_features(self, config: Config) -> bool:
        """Return whether the model of `config` gets features. The residual model has its own structural inputs."""
        return self.inputs.has_features or config.model.propagate != "residual"

    def compute_fingerprints(self) -> dict[str, str]:
        return {"graph": self.graph.fingerprint, "node_data": self.inputs.compute_digest()}

    def get_data(self, seed: int) -> NodeData:
        """Return the node data, with its features encoded for the split of `seed`."""
        return self.inputs.get_data(self._get_training_nodes(seed))

    def _bind_schema_record(self, seed: int, record: dict[str, Any] | None) -> dict[str, Any] | None:
        return self.inputs.bind_schema(self._get_training_nodes(seed), record)

    def _validate_initial_run(self, initial_run: InitialRun, seed: int) -> None:
        trained = _read_initial_nodes(initial_run)
        initial_run.validate_split(match_nodes(trained, self.graph).move_split(trained.split), self.get_split(seed))

    def _load_initial_weights(self, task: Task, initial_run: InitialRun, seed: int) -> None:
        trained, weights = _read_initial_nodes(initial_run), initial_run.directory.load_best_weights()
        weights = match_nodes(trained, self.graph).move_weights(weights, task.model, self.inputs.has_features)
        initial_run.load_weights(task, weights, trained.objective["names"] == self.labels.names)

    def record_nodes(self, seed: int, directory: SeedDirectory) -> None:
        if self.format_version < PORTABLE_VERSION:
            return
        objective = encode_objective(self._create_objective(self.config, seed))
        write_trained_nodes(directory.path, self.graph, self.get_split(seed), self.labels.values, objective)

    def _create_objective(self, config: Config, seed: int) -> Objective:
        return create_objective(self.labels, self.get_split(seed).train, config.train.class_weights)

    def _get_training_nodes(self, seed: int) -> np.ndarray:
        return self.get_split(seed).train

    def ensure_spectrum(self) -> Spectrum:
        """Return the spectrum. The first call computes it, if no store has it."""
        if self._spectrum is None:
            spectrum = find_spectrum(
                self.config.spectrum, self._spectrum_graph, self._resources, self.format_version == 1
            )
            self._spectrum = drop_partial_eigenspaces(spectrum)
        return self._spectrum

    def get_graph_spectrum(self) -> Spectrum | None:
        return self.ensure_spectrum() if self._request else None

    def prepare_spectrum(self) -> dict[str, Any]:
        placement, spectrum = self.choose_placement(self._list_configs()[0]), self.get_graph_spectrum()
        if spectrum is None:
            log.info("Training on %s, without a spectrum%s.", placement.device.type, placement.spill_note)
            return {"graph": self.graph.name, "eigenpairs": 0, "store": None, "placement": placement.device.type}
        count, store = spectrum.count, spectrum.store.directory.url
        log.info("%s eigenpairs from %s\nTraining on %s.", f"{count:,}", store, placement)
        return {"graph": self.graph.name, "eigenpairs": count, "store": store, "placement": str(placement)}

    def create_task(self, seed: int, config: Config | None = None) -> Task:
        placement = self.choose_placement(config := config or self.config)
        # The features leave the memory before the eigenvectors enter it.
        data = self.inputs.get_data(self._get_training_nodes(seed), placement.streams_features)
        eigenvectors = self._load_eigenvectors(config, placement, seed)
        # Each epoch frees the memory that the next one needs. But kept activations fragment the heap.
        keep_freed_memory(np.inf if placement.has_spare_memory else _MAX_KEPT_BLOCK_BYTES)
        seed_torch(seed, 0)
        task = self._create_task_with(config, data, eigenvectors, seed)
        task.spilled_row_count = self.graph.n * placement.spills_activations
        return task

    def _load_eigenvectors(self, config: Config, placement: Placement, seed: int) -> Eigenvectors:
        """Return the eigenvectors for `config` and `seed` at `placement`. All models of a seed share one copy."""
        if not config.uses_spectrum:
            # The placement of this model leaves no room for another's eigenvectors.
            if not placement.has_spare_memory or self._resources.memory:
                self._loaded_eigenvectors = None
            return Eigenvectors.create_empty(self.graph.adjacency, placement.device)
        spectrum = self.ensure_spectrum()
        # The paper's model reads the rows of each part in one piece. One download serves all seeds.
        is_ordered = any(candidate.model.propagate != "residual" for candidate in self._list_configs())
        ordering_seed = (seed if spectrum.store.directory.is_local else 0) if is_ordered else None
        key = placement.dtype, placement.residence, ordering_seed
        if self._loaded_eigenvectors is None or self._loaded_eigenvectors[0] != key:
            self._loaded_eigenvectors = None  # frees the memory first
            leading_nodes = None if ordering_seed is None else self._get_leading_nodes(ordering_seed)
            eigenvectors = Eigenvectors.of_store(
                spectrum, placement.device, placement.dtype, placement.residence, leading_nodes, self.graph.adjacency
            )
            self._loaded_eigenvectors = key, eigenvectors
        self._loaded_eigenvectors[1].cache.clear()
        return self._loaded_eigenvectors[1]

    @property
    def _output_count(self) -> int:
        return len(self.labels.names)

    def _get_leading_nodes(self, seed: int) -> np.ndarray:
        return np.concatenate(self.get_split(seed))

    def _create_task_with(self, config: Config, data: NodeData, eigenvectors: Eigenvectors, seed: int) -> Task:
        if not self._has_features(config):
            data = replace(data, features=np.zeros((self.graph.n, 0), np.float32))
        task_class = ResidualTask if config.model.propagate == "residual" else SpecformerTask
        return task_class(config, data, self.get_split(seed), eigenvectors, self._create_objective(config, seed))


def _read_initial_nodes(initial_run: InitialRun) -> TrainedNodes:
    if (trained := read_trained_nodes(initial_run.directory.path)) is None:
        raise InputError(f"train.init: {initial_run.directory.path} is not a node-level model. Name such a run.")
    return trained
