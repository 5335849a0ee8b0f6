"""The nodes that a trained model's graph shares with another, and the weights that they carry over."""

__lazy_modules__ = ["pandas"]

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.graphs.canonical import Graph
from pipeline.node_data.datatypes import Split
from specformer.models.node.model import Specformer
from specformer.models.node.residual import ResidualSpecformer
from specformer.results.trained_nodes import TrainedNodes
from specformer.tasks.residual import NODE_WEIGHTS


@dataclass(frozen=True)
class NodeMatching:
    """`numbers` has the new number of each earlier node, or −1. The new graph has `node_count` nodes."""

    numbers: np.ndarray
    node_count: int

    @property
    def shared_count(self) -> int:
        return int(np.count_nonzero(self.numbers >= 0))

    def move_split(self, split: Split) -> Split:
        """Return the shared nodes of the earlier `split`, by their new numbers."""
        return Split(*(np.sort(self.numbers[part][self.numbers[part] >= 0]) for part in split))

    def move_weights(
        self, weights: dict[str, Tensor], model: Specformer | ResidualSpecformer, has_features: bool
    ) -> dict[str, Tensor]:
        """Return the earlier `weights` for `model`, whose data may have no features (`has_features`)."""
        if isinstance(model, ResidualSpecformer):
            names = {*model.list_input_weights("neighbours"), NODE_WEIGHTS} & weights.keys()
            return weights | {name: self._move_rows(weights[name]) for name in names}
        if has_features or "input.weight" not in weights:
            return weights
        # The input has a column for each node, and then one for the degree.
        rows = weights["input.weight"].T
        return weights | {"input.weight": torch.cat([self._move_rows(rows[:-1]), rows[-1:]]).T}

    def _move_rows(self, rows: Tensor) -> Tensor:
        """Return `rows`, one for each earlier node, in the order of the new nodes. An added node's row is zero."""
        if len(rows) != len(self.numbers):  # the weights of another model, which loading rejects
            return rows
        moved, numbers = rows.new_zeros(self.node_count, rows.shape[1]), torch.tensor(self.numbers)
        moved[numbers[numbers >= 0]] = rows[numbers >= 0]
        return moved


def match_nodes(trained: TrainedNodes, graph: Graph) -> NodeMatching:
    """Return the matching of the nodes `trained` to those of `graph`, by id."""
    numbers = pd.Index(graph.node_ids.astype(str)).get_indexer(pd.Index(trained.ids.astype(str)))
    ends = numbers[trained.sampled_edges]
    ends = ends[(ends >= 0).all(axis=1)]
    # If hardly any edge remains between the same ids, they name other nodes.
    if len(ends) and np.count_nonzero(graph.adjacency[ends[:, 0], ends[:, 1]]) < len(ends) / 4:
        numbers = np.full_like(numbers, -1)
    return NodeMatching(numbers, graph.n)
