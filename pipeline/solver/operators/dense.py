"""Dense decompositions of a graph's small components, or of all of them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pipeline.backends.base import Backend
from pipeline.solver.operators.normalisation import normalise_adjacency

# Smaller matrices are decomposed in float64 on the host: it costs little, and keeps repeated values equal.
_SMALL_MATRIX_ORDER = 500


@dataclass(frozen=True)
class _ComponentGroup:
    """Components of equal size: vectors[c, :, i] on nodes[c] has the eigenvalue values[c, i]."""

    nodes: np.ndarray
    values: np.ndarray
    vectors: np.ndarray


class DenseSpectrum:
    """All eigenpairs of the components that have at most `max_size` nodes. `values` lists their eigenvalues."""

    def __init__(
        self, adjacency: sp.csr_array, labels: np.ndarray, max_size: int, dtype: np.dtype, backend: Backend
    ) -> None:
        sizes = np.bincount(labels)[labels]
        self.excluded_nodes = sizes > max_size
        nodes = np.flatnonzero(~self.excluded_nodes)
        nodes = nodes[np.lexsort((labels[nodes], sizes[nodes]))]
        self._groups = [
            _decompose_components(adjacency, nodes[start : start + count].reshape(-1, size), dtype, backend)
            for size, start, count in zip(*np.unique(sizes[nodes], return_index=True, return_counts=True), strict=True)
        ]
        self.values = np.concatenate([np.zeros(0), *(group.values.ravel() for group in self._groups)])

    def fill_vectors(self, pairs: np.ndarray, block: np.ndarray) -> None:
        """Write the eigenvectors of `values[pairs]` into `block`, which must be zero."""
        offset = 0
        for group in self._groups:
            rows = np.flatnonzero((pairs >= offset) & (pairs < offset + group.nodes.size))
            component, index = np.divmod(pairs[rows] - offset, group.nodes.shape[1])
            block[rows[:, None], group.nodes[component]] = group.vectors[component, :, index]
            offset += group.nodes.size


def _decompose_components(
    adjacency: sp.csr_array, nodes: np.ndarray, dtype: np.dtype, backend: Backend
) -> _ComponentGroup:
    count, size = nodes.shape
    entries = normalise_adjacency(adjacency[nodes.ravel()][:, nodes.ravel()]).tocoo()
    stack = np.zeros((count, size, size), np.float64 if size < _SMALL_MATRIX_ORDER else dtype)
    stack[entries.row // size, entries.row % size, entries.col % size] = -entries.data
    if size < _SMALL_MATRIX_ORDER:
        values, vectors = np.linalg.eigh(stack)
        return _ComponentGroup(nodes, 1 + values, vectors)
    values = np.empty((count, size))
    for component in range(count):
        eigenvalues, rotation = map(backend.to_host, backend.eigh(backend.xp.asarray(stack[component])))
        # Stored transposed, so that reading a vector reads adjacent memory.
        values[component], stack[component] = eigenvalues, rotation.T
    return _ComponentGroup(nodes, 1 + values, stack.transpose(0, 2, 1))
