"""What each reader of a collection returns, and the canonical graphs made from it."""

import logging
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pipeline.common.errors import InputError
from pipeline.graphs.collection import GraphCollection, compute_offsets
from pipeline.node_data.encoders import Matrix
from pipeline.tables.table import Table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedCollection:
    """The graphs `ids` as files list them. `graph_numbers` has each node's graph, and `ends` each edge's two nodes.

    `nodes` has a row and `node_matrices` have rows for each node. Its `categorical` columns hold codes, not quantities.
    `edge_labels` has a text for each edge, and `description` says which parts of the files were used.
    """

    name: str
    ids: np.ndarray
    graph_numbers: np.ndarray
    ends: np.ndarray
    nodes: Table
    description: str
    node_matrices: dict[str, Matrix] = field(default_factory=dict)
    categorical: list[str] = field(default_factory=list)
    edge_labels: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.ends.size and not 0 <= self.ends.min() <= self.ends.max() < len(self.graph_numbers):
            raise InputError(
                f"{self.name} has edges to nodes that it does not list. Check that its files are complete."
            )
        if len(crossing := np.flatnonzero(np.diff(self.graph_numbers[self.ends]))):
            raise InputError(f"Edge {crossing[0] + 1:,} of {self.name} joins two graphs. Correct or remove it.")
        counts = {len(self.nodes.frame), *(matrix.shape[0] for matrix in self.node_matrices.values())}
        matches_edge_count = self.edge_labels is None or len(self.edge_labels) == len(self.ends)
        if counts != {len(self.graph_numbers)} or not matches_edge_count:
            raise InputError(f"{self.name} needs one row of features for each node or edge. Check that it is complete.")

    @cached_property
    def node_order(self) -> np.ndarray:
        """The listed nodes, graph by graph."""
        return np.argsort(self.graph_numbers, kind="stable")

    @cached_property
    def canonical_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each edge once and without self-loops, between positions in `node_order`; and the row that lists it."""
        ends = np.sort(np.argsort(self.node_order)[self.ends], axis=1)
        # Of an edge's repeats, the one with the first label is kept, whatever the order of the rows.
        rows = np.arange(len(ends)) if self.edge_labels is None else np.argsort(self.edge_labels, kind="stable")
        rows = rows[ends[rows, 0] != ends[rows, 1]]
        rows = rows[np.unique(ends[rows, 0] * len(self.graph_numbers) + ends[rows, 1], return_index=True)[1]]
        return ends[rows], rows

    def create_graphs(self) -> GraphCollection:
        """Return the graphs, and log how they were read."""
        ends, sizes = self.canonical_edges[0], np.bincount(self.graph_numbers, minlength=len(self.ids))
        edge_graphs = self.graph_numbers[self.node_order[ends[:, 0]]]
        log.info(
            "%s (%s): %s edges listed, %s repeated or reverse edges and self-loops merged.",
            self.name,
            self.description,
            f"{len(self.ends):,}",
            f"{len(self.ends) - len(ends):,}",
        )
        edges = (ends - compute_offsets(sizes)[edge_graphs, None]).astype(np.int32)
        return GraphCollection(self.name, sizes, np.bincount(edge_graphs, minlength=len(sizes)), edges)
