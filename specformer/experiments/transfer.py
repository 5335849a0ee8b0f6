"""A trained model on a changed graph. What belongs to nodes is carried over through those that both graphs share."""

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels
from pipeline.node_data.schema import decode_schema
from specformer.experiments.inputs import NodeInputs
from specformer.experiments.node import NodeExperiment
from specformer.experiments.node_matching import match_nodes
from specformer.results.metrics import choose_metric
from specformer.results.trained_nodes import TrainedNodes
from specformer.settings.schema import Config
from specformer.tasks.base import Task
from specformer.training.objective import Objective, decode_objective

log = logging.getLogger(__name__)


class TransferExperiment(NodeExperiment):
    """The data of `config`, for the model that was trained on the nodes `trained` with the schema `schema_record`.

    The only labels are the recorded ones of the training nodes, so no label in the new files affects a prediction.
    """

    def __init__(
        self,
        config: Config,
        resources: Resources,
        data_root: str | Path | None,
        trained: TrainedNodes,
        schema_record: dict[str, Any] | None,
    ) -> None:
        self._trained, self._schema_record = trained, schema_record
        super().__init__(config, resources, data_root)

    def _load_inputs(self, data_root: str | Path | None) -> NodeInputs:
        trained, schema = self._trained, self._schema_record and decode_schema(self._schema_record)
        inputs = NodeInputs(self.config.data, data_root, schema=schema or None)
        if inputs.has_table and not schema:
            raise InputError(
                "The run has no schema for a node table, so it cannot encode this one. Train on the table."
            )
        self._matching = match_nodes(trained, inputs.graph)
        self._split, numbers = self._matching.move_split(trained.split), self._matching.numbers
        objective, is_kept = decode_objective(trained.objective), numbers[trained.split.train] >= 0
        labels = Labels(objective.task, trained.labels[is_kept], objective.names)
        inputs.labels = labels.scatter_rows(numbers[trained.split.train][is_kept], inputs.graph.n)
        inputs.bind_schema(self._split.train, self._schema_record)
        shared_count = self._matching.shared_count
        log.info(
            "The data has changed since training: %s nodes are kept, %s added and %s removed. There were %s edges.",
            f"{shared_count:,}",
            f"{inputs.graph.n - shared_count:,}",
            f"{len(numbers) - shared_count:,}",
            f"{trained.edge_count:,}",
        )
        return inputs

    def get_split(self, seed: int) -> Split:
        return self._split

    def validate_labels(self, log_summary: bool) -> None:
        self.metric = choose_metric(self.labels.task, self.config.train.metric)

    def _create_objective(self, config: Config, seed: int) -> Objective:
        return decode_objective(self._trained.objective)

    def load_task(self, seed: int, weights: dict[str, Tensor]) -> Task:
        """Return the task of `seed` with the trained `weights`."""
        self._validate_transferable()
        task = self.create_task(seed)
        try:
            task.load_weights(self._matching.move_weights(weights, task.model, self.inputs.has_features))
        except RuntimeError as error:
            raise InputError(
                "The new data has other features or no spectrum, so the trained weights do not fit it. Train again."
            ) from error
        return task

    def _validate_transferable(self) -> None:
        model, shared_count = self.config.model, self._matching.shared_count
        has_node_columns = model.propagate != "residual" and not self.inputs.has_features
        depends_on_nodes = has_node_columns or model.label_inputs or model.neighbour_inputs or model.eigenvector_inputs
        if depends_on_nodes and 2 * shared_count < self.graph.n:
            raise InputError(
                f"This model depends on the nodes that it was trained on, and only {shared_count:,} of these "
                f"{self.graph.n:,} are among them. For a model that suits any graph, train with "
                "model.label_inputs=0 model.neighbour_inputs=false model.eigenvector_inputs=false"
                f"{' model.propagate=residual' * (not self.inputs.has_features)}."
            )
