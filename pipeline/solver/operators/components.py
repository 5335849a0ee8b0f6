"""Connected components, and the eigenvectors that are known from them alone."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pipeline.common.start_up import compile_if_worthwhile
from pipeline.solver.operators.normalisation import compute_degrees


@dataclass(frozen=True)
class Components:
    """Each component with an edge has the eigenvalue 0, and each bipartite one the eigenvalue 2 as well."""

    # For each node: its component, its entry in that component's unit null vector, and its side (±1).
    labels: np.ndarray
    null_entries: np.ndarray
    sides: np.ndarray
    # For each component.
    sizes: np.ndarray
    has_edge: np.ndarray
    bipartite: np.ndarray
    max_level_sizes: np.ndarray

    def find_end_components(self, top: bool) -> np.ndarray:
        """Return the components that have the eigenvalue 2 if `top`, and otherwise those that have the eigenvalue 0."""
        return np.flatnonzero(self.bipartite if top else self.has_edge)

    def create_end_vectors(self, top: bool, components: np.ndarray) -> np.ndarray:
        """Return the eigenvectors of `components` at one end: √degree, signed by the node's side if `top`."""
        return (self.labels == components[:, None]) * self._compute_end_entries(top)

    def remove_end_vectors(self, block: np.ndarray) -> None:
        """Project the eigenvectors of both ends out of each row of `block`, in place."""
        for top in (False, True) if self.bipartite.any() else (False,):
            entries = self._compute_end_entries(top)
            for row in block:
                row -= np.bincount(self.labels, row * entries)[self.labels] * entries

    def _compute_end_entries(self, top: bool) -> np.ndarray:
        return self.null_entries * self.sides * self.bipartite[self.labels] if top else self.null_entries


def find_components(adjacency: sp.csr_array) -> Components:
    """Return the connected components of `adjacency`."""
    # Allocating inside a Numba function would double its compilation time.
    n = adjacency.shape[0]
    (labels, queue, max_level_sizes), sides = (np.zeros(n, np.int64) for _ in range(3)), np.zeros(n, np.int8)
    bipartite = np.ones(n, bool)
    count = _search_breadth_first(adjacency.indptr, adjacency.indices, labels, sides, queue, bipartite, max_level_sizes)
    bipartite, max_level_sizes = bipartite[:count].copy(), max_level_sizes[:count].copy()
    degrees = compute_degrees(adjacency)
    volumes = np.bincount(labels, degrees)
    entries = np.sqrt(degrees / np.where(volumes > 0, volumes, 1)[labels])
    return Components(
        labels, entries, sides, np.bincount(labels), volumes > 0, bipartite & (volumes > 0), max_level_sizes
    )


@compile_if_worthwhile
def _search_breadth_first(indptr, indices, labels, sides, queue, bipartite, max_level_sizes):  # type: ignore[no-untyped-def]
    """Fill the fields of `Components` for the graph (`indptr`, `indices`), and return the number of components."""
    count = head = tail = 0
    for root in range(len(labels)):
        if sides[root]:
            continue
        sides[root], queue[tail] = 1, root
        tail += 1
        while head < tail:
            level_end = tail
            max_level_sizes[count] = max(max_level_sizes[count], level_end - head)
            for position in range(head, level_end):
                node = queue[position]
                labels[node] = count
                for entry in range(indptr[node], indptr[node + 1]):
                    neighbour = indices[entry]
                    if not sides[neighbour]:
                        sides[neighbour], queue[tail] = -sides[node], neighbour
                        tail += 1
                    elif sides[neighbour] == sides[node]:
                        bipartite[count] = False
            head = level_end
        count += 1
    return count
