"""Node prediction with the residual model: its label inputs, and weights that suit any basis of the spectrum."""

import numpy as np
import torch
from torch import Tensor

from pipeline.node_data.datatypes import NodeData, Split
from specformer.models.node.residual import ResidualSpecformer
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.node import NodeTask
from specformer.tasks.smoothing import STEP_COUNT, propagate_labels
from specformer.training.objective import Objective
from specformer.training.optimiser import Optimiser

_INPUT_STEPS = (1, 2, 3, STEP_COUNT)
# A class that no neighbour has stays within reach of the correction.
_MIN_PROBABILITY = 1e-3
_WEIGHT, _SKETCH, NODE_WEIGHTS = (f"eigenvector_input.{name}" for name in ("weight", "basis_sketch", "node_weights"))


class ResidualTask(NodeTask):
    model: ResidualSpecformer

    def __init__(
        self, config: Config, data: NodeData, split: Split, eigenvectors: Eigenvectors, objective: Objective
    ) -> None:
        super().__init__(config, data, split, eigenvectors, objective)
        self._expanded_targets = self.objective.expand_targets(self._targets)
        # Every validation shows all training labels.
        self._full_inputs = self._create_label_inputs(slice(None))
        label_columns = None if self._full_inputs is None else self._full_inputs.shape[1]
        self.model = ResidualSpecformer(
            data.features.shape[1], len(data.labels.names), eigenvectors, config.model, label_columns
        ).to(eigenvectors.device)
        if config.model.label_propagation:
            torch.nn.init.zeros_(self.model.output.weight)

    def train_epoch(self, optimiser: Optimiser) -> float:
        order = torch.randperm(len(self._targets), device=self.eigenvectors.device)
        shown, hidden = order.tensor_split([int(self._config.label_inputs * len(order))])
        self.model.train()
        optimiser.zero_grad()
        outputs, targets = self._apply_model(self._train_nodes[hidden], False, shown), self._targets[hidden]
        loss = self.objective.compute_total_loss(outputs, targets) / (~targets.isnan()).sum()
        loss.backward()
        optimiser.step()
        return loss.item()

    def _apply_model(self, rows: np.ndarray | Tensor | None, embeddings: bool, shown: Tensor | slice) -> Tensor:
        labels = self._full_inputs if isinstance(shown, slice) else self._create_label_inputs(shown)
        outputs = self.model(self.features, self.eigenvectors, rows, embeddings, labels)
        if labels is None or embeddings or not self._config.label_propagation:
            return outputs
        # The model learns a correction to label propagation.
        estimates = labels[slice(None) if rows is None else rows, -outputs.shape[1] :]
        if self.objective.task != "regression":
            estimates = _MIN_PROBABILITY + (1 - 2 * _MIN_PROBABILITY) * estimates.square()
        return outputs + self.objective.convert_to_outputs(estimates)

    def _create_label_inputs(self, shown: Tensor | slice) -> Tensor | None:
        """Return the model's label inputs, given the labels of the training nodes `shown`."""
        if not self._config.label_inputs:
            return None
        nodes, known = self._train_nodes[shown], self._expanded_targets[shown]
        if strength := self._config.label_propagation:
            operator, prior = self.eigenvectors.get_operator("gcn"), self._expanded_targets.nanmean(0).nan_to_num()
            columns = []
            for estimates, weights in propagate_labels(operator, nodes, known, prior, strength, _INPUT_STEPS):
                # The square root makes small probabilities count.
                columns += [weights.sqrt_(), estimates if self.objective.task == "regression" else estimates.sqrt_()]
            return torch.cat(columns, 1)
        rows = known if self.objective.task == "classes" else torch.cat([known.nan_to_num(), ~known.isnan()], 1)
        labels = rows.new_zeros(self.eigenvectors.n, rows.shape[1])
        labels[nodes] = rows
        return labels

    @torch.no_grad()
    def compute_branch_sizes(self) -> dict[str, dict[str, float]]:
        return self.model.eval().compute_branch_sizes(self.features, self.eigenvectors, self._full_inputs)

    def export_weights(self) -> dict[str, Tensor]:
        weights, module = super().export_weights(), self.model.eigenvector_input
        return weights if module is None else weights | {NODE_WEIGHTS: module.compute_node_weights(self.eigenvectors)}

    def load_weights(self, weights: dict[str, Tensor]) -> bool:
        weights, module = dict(weights), self.model.eigenvector_input
        node_weights = weights.pop(NODE_WEIGHTS, None)
        if module is not None and not module.has_basis(weights[_SKETCH]):
            if node_weights is None:
                return False
            weights[_WEIGHT] = self.eigenvectors.analyse(node_weights.to(self.eigenvectors.device))
            weights[_SKETCH] = module.basis_sketch
        return super().load_weights(weights)
