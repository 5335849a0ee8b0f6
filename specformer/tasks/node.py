"""Node prediction: one training epoch and one evaluation."""

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline.node_data.datatypes import NodeData, Split, encode_split
from specformer.models.encoder.condensed_attention import condense_attention
from specformer.models.node.model import Specformer
from specformer.models.node.residual import ResidualSpecformer
from specformer.ops.features import convert_features
from specformer.results.metrics import choose_metric
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.base import LearnedFilters, Task
from specformer.tasks.label_shift import estimate_class_ratios
from specformer.tasks.smoothing import smooth_values
from specformer.training.loop import Score
from specformer.training.objective import Objective
from specformer.training.optimiser import Optimiser

# A node's own label must not affect its outputs, so the training nodes are predicted in this many parts.
_FOLD_COUNT = 5


class NodeTask(Task):
    """What the node-level models share. Only the labels of `split.train` reach the model."""

    model: Specformer | ResidualSpecformer
    metric: str

    def __init__(
        self, config: Config, data: NodeData, split: Split, eigenvectors: Eigenvectors, objective: Objective
    ) -> None:
        device, self.metric = eigenvectors.device, choose_metric(data.labels.task, config.train.metric)
        self.split, self.eigenvectors, self._labels = split, eigenvectors, data.labels.values
        self.objective, self._config = objective, config.model
        self.features = convert_features(device, data.features)
        self._train_nodes = torch.tensor(split.train, device=device)
        self._targets = self.objective.encode_targets(self._labels[split.train], device)

    @abstractmethod
    def _apply_model(self, rows: np.ndarray | None, embeddings: bool, shown: Tensor | slice) -> Tensor:
        """Return the model's outputs or `embeddings` for `rows`, given the labels of the training nodes `shown`."""

    def evaluate(self, part: str) -> Score:
        nodes = encode_split(self.split)[part]
        outputs = self._predict_rows(nodes, False, slice(None))
        return self.objective.score_part(self.metric, outputs, self._labels, self.split, part)

    def compute_outputs(self, rows: np.ndarray, embeddings: bool = False) -> Tensor:
        outputs = self._predict_rows(rows, embeddings, slice(None))
        if self._config.label_inputs or self._config.smoothing:
            folds = np.full(self.eigenvectors.n, -1)
            folds[self.split.train] = np.random.default_rng(0).permutation(len(self.split.train)) % _FOLD_COUNT
            for fold in np.setdiff1d(folds[rows], -1):
                shown, is_in_fold = torch.tensor(folds[self.split.train] != fold), folds[rows] == fold
                outputs[is_in_fold] = self._predict_rows(rows[is_in_fold], embeddings, shown)
        return outputs

    @torch.no_grad()
    def _predict_rows(self, rows: np.ndarray, embeddings: bool, shown: Tensor | slice) -> Tensor:
        self.model.eval()
        corrects_shift = self._config.label_shift and self.objective.task == "classes"
        if embeddings or not (self._config.smoothing or corrects_shift):
            return self._apply_model(rows, embeddings, shown)
        values = self.objective.convert_to_expectations(self._apply_model(None, False, shown))
        if self._config.smoothing:
            nodes, known = self._train_nodes[shown], self.objective.expand_targets(self._targets[shown])
            values[nodes] = torch.where(known.isnan(), values[nodes], known)
            values = smooth_values(self.eigenvectors.get_operator("gcn"), values, self._config.smoothing)
        if corrects_shift and len(self._other_nodes):
            values = values * estimate_class_ratios(values[self._other_nodes], self._class_frequencies)
            values /= values.sum(1, keepdim=True)
        return self.objective.convert_to_outputs(values[rows])

    @cached_property
    def _other_nodes(self) -> Tensor:
        """The nodes outside the training set, labelled or not."""
        return self._train_nodes.new_tensor(np.delete(np.arange(self.eigenvectors.n), self.split.train))

    @cached_property
    def _class_frequencies(self) -> Tensor:
        """Each class's share of the training loss."""
        counts = np.bincount(self._labels[self.split.train], minlength=len(self.objective.names)).clip(1)
        weights = counts * (self.objective.class_weights or 1)
        return torch.tensor(weights / weights.sum(), dtype=torch.float32, device=self.eigenvectors.device)

    def get_predictor(self) -> Self:
        return self

    @torch.no_grad()
    def compute_learned_filters(self) -> LearnedFilters | None:
        model, eigenvalues = self.model.eval(), self.eigenvectors.eigenvalues
        if model.encoder is None or not len(eigenvalues):
            return None
        return LearnedFilters(
            eigenvalues,
            model.compute_spectra(self.eigenvectors).cpu().numpy(),
            condense_attention(model.encoder, [eigenvalues]),
            "Each head's learned filter. The layers weight the heads, so scale and sign are arbitrary.",
            responses={
                name: (points, gains.cpu().numpy())
                for name, (points, gains) in model.compute_responses(self.eigenvectors).items()
            },
        )


class SpecformerTask(NodeTask):
    model: Specformer

    def __init__(
        self, config: Config, data: NodeData, split: Split, eigenvectors: Eigenvectors, objective: Objective
    ) -> None:
        super().__init__(config, data, split, eigenvectors, objective)
        self.model = Specformer(data.features.shape[1], len(data.labels.names), config.model).to(eigenvectors.device)
        self._term_count = self.objective.count_loss_terms(self._labels[split.train])

    def train_epoch(self, optimiser: Optimiser) -> float:
        def compute_loss(outputs: Tensor, part: slice) -> Tensor:
            return self.objective.compute_total_loss(outputs, self._targets[part]) / self._term_count

        self.model.train()
        optimiser.zero_grad()
        total = self.model.accumulate_gradients(self.features, self.eigenvectors, self.split.train, compute_loss)
        optimiser.step()
        return float(total)

    def _apply_model(self, rows: np.ndarray | None, embeddings: bool, shown: Tensor | slice) -> Tensor:
        return self.model(self.features, self.eigenvectors, rows, embeddings)
