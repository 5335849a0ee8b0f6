"""What prediction and reporting need from a task, in addition to training."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from pipeline.node_data.datatypes import Split
from specformer.training.loop import Trainable
from specformer.training.objective import Objective


class LearnedFilters(NamedTuple):
    """The figure data of a trained model. `gains` has a row for each of the `eigenvalues` of L.

    `attention` is the result of `condense_attention`. A task with a known answer also gives `target_gains`.
    `responses` has, by title, eigenvalues and a column of gains for each channel that a branch of the model applies.
    """

    eigenvalues: np.ndarray
    gains: np.ndarray
    attention: np.ndarray
    caption: str
    target_gains: np.ndarray | None = None
    target_name: str = ""
    responses: Mapping[str, tuple[np.ndarray, np.ndarray]] = {}


class Predictor(Protocol):
    """Predicts the labels of nodes or of graphs."""

    split: Split
    objective: Objective

    def compute_outputs(self, rows: np.ndarray, embeddings: bool = False) -> Tensor:
        """Return the model's outputs for `rows` or, with `embeddings`, its last hidden state."""


class Task(Trainable, Protocol):
    """A model with its data."""

    def get_predictor(self) -> Predictor | None:
        """Return the task's predictor, or None if it has no labels to predict."""

    def compute_branch_sizes(self) -> dict[str, dict[str, float]]:
        """Return how much each branch adds in each layer, if the model has several. Both are given by name."""
        return {}

    def compute_learned_filters(self) -> LearnedFilters | None:
        """Return the filters of the model's current weights, or None if it has none."""
