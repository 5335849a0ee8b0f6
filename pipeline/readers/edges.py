"""What each reader returns, and the canonical graph made from it."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.graphs.canonical import Graph, create_graph_from_edges

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedEdges:
    """The edges as a file lists them. `ends` has two node numbers, below `node_count`, for each.

    `ids` default to the node numbers. `columns` says which parts of the file were used. `node_attributes` has a row
    for each node that the file describes, with its id in the first column.
    """

    ends: np.ndarray
    node_count: int
    weights: np.ndarray | None = None
    ids: np.ndarray | None = None
    columns: str = ""
    node_attributes: "pd.DataFrame | None" = None

    def create_graph(self, name: str, file_name: str, format_name: str) -> Graph:
        """Return the graph `name`, and log how the file `file_name` was read as `format_name`."""
        graph = create_graph_from_edges(*self.ends.T, self.node_count, self.weights, name, self.ids)  # type: ignore[call-arg,misc]
        zero_count = 0 if self.weights is None else len(self.weights) - np.count_nonzero(self.weights)
        merged_count, loop_count = (
            len(self.ends) - zero_count - graph.edge_count,
            np.count_nonzero(graph.adjacency.diagonal()),
        )
        log.info(
            "%s (%s): %s.",
            file_name,
            f"format {format_name}{'; ' * bool(self.columns)}{self.columns}",
            f"{len(self.ends):,} edges listed, {merged_count:,} repeated or reverse edges merged"
            + f", {zero_count:,} edges of weight 0 dropped" * bool(zero_count)
            + f", {loop_count:,} self-loops kept" * bool(loop_count),
        )
        return graph
