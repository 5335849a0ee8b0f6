"""An experiment that learns a known filter."""

from typing import Any

import numpy as np

from pipeline.node_data.datatypes import NodeData
from specformer.experiments.node import NodeExperiment
from specformer.results.seed_directory import SeedDirectory
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.filter import FilterTask


class FilterExperiment(NodeExperiment):
    def validate_labels(self, log_summary: bool) -> None:
        """Set the metric. The labels only mark the nodes that are scored."""
        self.metric = FilterTask.metric

    def record_nodes(self, seed: int, directory: SeedDirectory) -> None:
        """Do nothing, because a fitted filter makes no predictions."""

    def describe_seed(self, seed: int) -> dict[str, Any]:
        return {}

    @property
    def _output_count(self) -> int:
        return self.get_data(0).features.shape[1]

    def _get_training_nodes(self, seed: int) -> np.ndarray:
        return np.arange(self.graph.n)

    def _get_leading_nodes(self, seed: int) -> np.ndarray:
        return np.flatnonzero(~self.labels.is_labelled)

    def _create_task_with(self, config: Config, data: NodeData, eigenvectors: Eigenvectors, seed: int) -> FilterTask:
        return FilterTask(config, data, eigenvectors)
