"""Many small graphs, stored in concatenated arrays."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.common.errors import InputError

OPERATOR = "D^(-1/2) (A + I) D^(-1/2), where A is the binary, symmetric adjacency and D holds the row sums of A + I."
# Decomposing a graph takes n³, and the model n² times its width.
MAX_COLLECTION_NODE_COUNT = 2_000
TU_INDICATOR_SUFFIX = "_graph_indicator.txt"


def is_tu_directory(path: Path) -> bool:
    """Return whether `path` is a directory with a data set in the TU format, in it or below it."""
    return path.is_dir() and any(path.rglob(f"*{TU_INDICATOR_SUFFIX}"))


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the offset of each segment of these `counts`, followed by their total."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def concatenate_ranges(offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of arange(offset, offset + count), for each of `offsets` and `counts`."""
    result_offsets = compute_offsets(counts)
    return np.repeat(offsets - result_offsets[:-1], counts) + np.arange(result_offsets[-1])


@dataclass(frozen=True)
class GraphCollection:
    """Graph g has `sizes[g]` nodes and `edge_counts[g]` rows of `edges`, which number its nodes from 0."""

    name: str
    sizes: np.ndarray
    edge_counts: np.ndarray
    edges: np.ndarray

    def __post_init__(self) -> None:
        if len(self.sizes) != len(self.edge_counts) or self.edge_counts.sum() != len(self.edges):
            raise InputError(f"The files of {self.name} disagree on its graphs. Delete them to download them again.")
        if len(invalid := np.flatnonzero((self.sizes < 1) | (self.sizes > MAX_COLLECTION_NODE_COUNT))):
            raise InputError(
                f"Graph {invalid[0]} of {self.name} has {self.sizes[invalid[0]]:,} nodes, "
                "but a collection's graphs have from 1 to "
                f"{MAX_COLLECTION_NODE_COUNT:,}. Remove it."
            )
        if ((self.edges < 0) | (self.edges >= np.repeat(self.sizes, self.edge_counts)[:, None])).any():
            raise InputError(
                f"{self.name} has edges to nodes that do not exist. Delete its files to download them again."
            )

    def __len__(self) -> int:
        return len(self.sizes)

    def __str__(self) -> str:
        return f"{self.name}: {len(self):,} graphs of {self.sizes.min()} to {self.sizes.max():,} nodes"

    @cached_property
    def node_starts(self) -> np.ndarray:
        return compute_offsets(self.sizes)

    @cached_property
    def edge_starts(self) -> np.ndarray:
        return compute_offsets(self.edge_counts)

    @cached_property
    def pair_starts(self) -> np.ndarray:
        return compute_offsets(self.sizes.astype(np.int64) ** 2)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (self.sizes, self.edge_counts, self.edges):
            digest.update(np.ascontiguousarray(array, "<i4").data)
        return digest.hexdigest()

    def build_operators(self, graphs: np.ndarray) -> np.ndarray:
        """Return the stacked `OPERATOR` matrices of `graphs`, which have the same size."""
        counts, size = self.edge_counts[graphs], self.sizes[graphs[0]]
        graph_indices = np.repeat(np.arange(len(graphs)), counts)
        first, second = self.edges[concatenate_ranges(self.edge_starts[graphs], counts)].T
        matrices = np.tile(np.eye(size), (len(graphs), 1, 1))
        matrices[graph_indices, first, second] = matrices[graph_indices, second, first] = 1
        scales = matrices.sum(axis=2) ** -0.5
        return matrices * scales[:, :, None] * scales[:, None, :]

    def group_by_size(self, max_entries: int) -> list[np.ndarray]:
        """Return the graph numbers in batches of one size each, with at most `max_entries` matrix entries."""
        order = np.argsort(self.sizes, kind="stable")
        groups = np.split(order, 1 + np.flatnonzero(np.diff(self.sizes[order])))
        steps = [max(1, max_entries // int(self.sizes[group[0]]) ** 2) for group in groups]
        return [
            group[i : i + step] for group, step in zip(groups, steps, strict=True) for i in range(0, len(group), step)
        ]
