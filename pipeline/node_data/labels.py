"""Prediction targets: one class, several binary labels, or numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.common.text import format_name_list

UNLABELLED = -1
type TaskKind = Literal["classes", "multilabel", "regression"]


@dataclass(frozen=True)
class Labels:
    """For classes, `values` has a class number or `UNLABELLED` in each row.

    Otherwise it has a column for each of `names`, with NaN where the target is unknown.
    """

    task: TaskKind
    values: np.ndarray
    names: list[str]

    @staticmethod
    def create_numbered(values: np.ndarray, task: TaskKind = "classes") -> "Labels":
        """Return the labels `values` of `task`, with their classes or columns named by number."""
        count = int(values.max()) + 1 if task == "classes" else values.shape[1]
        return Labels(task, values, list(map(str, range(count))))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_labelled(self) -> np.ndarray:
        return self.values != UNLABELLED if self.task == "classes" else ~np.isnan(self.values).all(axis=1)

    def scatter_rows(self, rows: np.ndarray, count: int) -> "Labels":
        """Return `count` rows with these labels at `rows`. The other rows are unlabelled."""
        values = np.full((count, *self.values.shape[1:]), UNLABELLED if self.task == "classes" else np.nan)
        values[rows] = self.values
        return Labels(self.task, values, self.names)

    def __str__(self) -> str:
        kind = {"classes": "classes", "multilabel": "yes-or-no labels", "regression": "numeric targets"}[self.task]
        return f"{self.is_labelled.sum():,} labelled; {len(self.names):,} {kind} ({format_name_list(self.names)})"
