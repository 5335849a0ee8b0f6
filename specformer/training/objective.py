"""The meaning of a model's outputs: their loss, the predictions that they represent, and the score of those."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.common.errors import InputError
from pipeline.node_data.datatypes import Split, encode_split
from pipeline.node_data.labels import Labels, TaskKind
from specformer.results.metrics import compute_score
from specformer.training.loop import Score


@dataclass(frozen=True)
class Objective:
    """Cross-entropy for classes, binary cross-entropy for several labels, and L1 for regression.

    NaN labels are skipped. In regression, the model predicts targets that are standardised by `centre` and `scale`.
    `class_weights` multiply the loss of each class, or of each label's positives.
    """

    task: TaskKind
    names: list[str]
    centre: list[float]
    scale: list[float]
    class_weights: list[float] | None = None

    def encode_targets(self, labels: np.ndarray, device: torch.device) -> Tensor:
        """Return `labels` as the loss takes them, on `device`."""
        if self.task == "classes":
            return torch.tensor(labels, device=device).long()
        return torch.tensor((labels - self.centre) / self.scale, dtype=torch.float32, device=device)

    def count_loss_terms(self, labels: np.ndarray) -> int:
        """Return the number of known entries in `labels`."""
        return len(labels) if self.task == "classes" else max(1, int(np.count_nonzero(~np.isnan(labels))))

    def compute_total_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the summed loss of `outputs` against the encoded `targets`."""
        weights = None if self.class_weights is None else outputs.new_tensor(self.class_weights)
        if self.task == "classes":
            return functional.cross_entropy(outputs, targets, weights, reduction="sum")
        binary_loss = partial(functional.binary_cross_entropy_with_logits, pos_weight=weights)
        loss: Callable[..., Tensor] = functional.l1_loss if self.task == "regression" else binary_loss
        return (loss(outputs, targets.nan_to_num(), reduction="none") * ~targets.isnan()).sum()

    def compute_mean_loss(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """Return the mean loss of `outputs` against `labels`."""
        return self.compute_total_loss(outputs, self.encode_targets(labels, outputs.device)) / self.count_loss_terms(
            labels
        )

    def expand_targets(self, targets: Tensor) -> Tensor:
        """Return the encoded `targets` with a column for each output: one-hot for classes, and NaN where unknown."""
        return functional.one_hot(targets, len(self.names)).float() if self.task == "classes" else targets

    def convert_to_expectations(self, outputs: Tensor) -> Tensor:
        """Return the values of `expand_targets` that `outputs` predict."""
        return (
            outputs
            if self.task == "regression"
            else outputs.softmax(1)
            if self.task == "classes"
            else outputs.sigmoid()
        )

    def convert_to_outputs(self, expectations: Tensor) -> Tensor:
        """Return the outputs that predict `expectations`."""
        if self.task == "regression":
            return expectations
        return expectations.clamp(min=1e-30).log() if self.task == "classes" else expectations.logit(1e-7)

    def decode_outputs(self, outputs: Tensor) -> np.ndarray:
        """Return `outputs` as probabilities or in the targets' units, in float64 so that confident ones do not tie."""
        expectations = self.convert_to_expectations(outputs.double()).cpu().numpy()
        return expectations * self.scale + self.centre if self.task == "regression" else expectations

    def score_outputs(self, metric: str, outputs: Tensor, labels: np.ndarray) -> Score:
        """Return the loss and `metric` of `outputs` against `labels`."""
        loss = self.compute_mean_loss(outputs, labels).item()
        # The loop reports a diverged loss. scikit-learn would raise on its NaN predictions first.
        return Score(
            loss, compute_score(metric, self.decode_outputs(outputs), labels) if math.isfinite(loss) else math.nan
        )

    def score_part(self, metric: str, outputs: Tensor, labels: np.ndarray, split: Split, part: str) -> Score:
        """Return the score by `metric` of the `outputs` for `part` of `split`. `labels` has all rows.

        The test score of classes includes the majority-class score, and the signs of a failed model.
        """
        score = self.score_outputs(metric, outputs, true := labels[encode_split(split)[part]])
        if part != "test" or self.task != "classes":
            return score
        counts = np.bincount(labels[split.train], minlength=len(self.names))
        details = {
            "majority_score": compute_score(metric, np.broadcast_to(counts, (len(true), len(counts))), true),
            "predicted_class_count": len(outputs.argmax(1).unique()),
            "untrained_classes": [self.names[index] for index in np.flatnonzero(counts == 0)],
        }
        return score._replace(details=details)


def create_objective(labels: Labels, train: np.ndarray, class_weights: str = "none") -> Objective:
    """Return the objective for `labels`. Regression targets are standardised over the rows `train`.

    With `class_weights="balanced"`, each class has the same total weight in those rows, as have each label's positives
    and negatives.
    """
    values, is_balanced = labels.values[train], class_weights == "balanced"
    if labels.task == "classes":
        counts = np.bincount(values, minlength=len(labels.names))
        weights = len(values) / np.count_nonzero(counts) / np.maximum(counts, 1)
    elif labels.task == "multilabel":
        weights = np.maximum((values == 0).sum(0), 1) / np.maximum((values == 1).sum(0), 1)
    elif is_balanced:
        raise InputError("train.class_weights needs classes or yes-or-no labels, not a regression. Remove the key.")
    if labels.task != "regression":
        return Objective(labels.task, labels.names, [0], [1], weights.tolist() if is_balanced else None)
    known_values = np.ma.masked_invalid(values.astype(float))
    centre, scale = known_values.mean(0).filled(0), np.ma.masked_equal(known_values.std(0), 0).filled(1)
    return Objective(labels.task, labels.names, centre.tolist(), scale.tolist())


def encode_objective(objective: Objective) -> dict[str, Any]:
    """Return the record of `objective` in a seed's result."""
    record = {"task": objective.task, "names": objective.names, "centre": objective.centre, "scale": objective.scale}
    return record | ({} if objective.class_weights is None else {"class_weights": objective.class_weights})


def decode_objective(record: dict[str, Any]) -> Objective:
    """Return the objective that `record` encodes."""
    return Objective(record["task"], record["names"], record["centre"], record["scale"], record.get("class_weights"))
