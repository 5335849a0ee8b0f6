"""A node order in which neighbours are near each other in memory."""

import numpy as np
import scipy.sparse as sp

from pipeline.common.start_up import compile_if_worthwhile
from pipeline.solver.operators.normalisation import compute_degrees, iterate_row_blocks

# Panels of fewer nodes than this stay in the cache in any order.
CACHED_NODE_COUNT = 8_000
# Within windows of this many nodes, rows are sorted by degree, so that the branch at a row's end is predictable.
_SORT_WINDOW = 2_048


def compute_node_order(matrix: sp.csr_array, communities: list[np.ndarray] | None) -> np.ndarray:
    """Return the nodes of `matrix` sorted by degree, within the nested `communities` if there are any."""
    n, degrees = matrix.shape[0], np.diff(matrix.indptr)
    if n < CACHED_NODE_COUNT:
        return np.argsort(degrees, kind="stable")
    order = np.lexsort(communities) if communities else np.arange(n)
    return order[np.lexsort((degrees[order], np.arange(n) // _SORT_WINDOW))]


def find_nested_communities(matrix: sp.csr_array) -> list[np.ndarray]:
    """Return each node's label at each level of a quick Louvain clustering of `matrix`, from single nodes upwards."""
    links = sp.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
    levels = [np.arange(matrix.shape[0], dtype=np.int32)]
    for _ in range(4):
        degrees, n = compute_degrees(links), links.shape[0]
        labels, total = np.arange(n, dtype=np.int32), np.maximum(degrees.sum(), 1)
        _move_nodes(links.indptr, links.indices, links.data, degrees, total, labels, degrees.copy(), np.zeros(n))
        labels = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        levels.append(labels[levels[-1]])
        links = _merge_communities(links, labels)
    return levels


def _merge_communities(links: sp.csr_array, labels: np.ndarray) -> sp.csr_array:
    """Return the total of `links` between each two of the communities in `labels`."""
    members = sp.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels), dtype=np.int32))))
    work = np.concatenate([[0], (members @ np.diff(links.indptr).astype(float)).cumsum()]).astype(np.int64)
    columns = members.T.tocsr()
    return sp.vstack([members[rows] @ links @ columns for rows, _ in iterate_row_blocks(work)], "csr")


@compile_if_worthwhile
def _move_nodes(indptr, indices, weights, degrees, total, labels, volumes, link_weights):  # type: ignore[no-untyped-def]
    """Run two Louvain sweeps over the CSR graph (`indptr`, `indices`, `weights`), whose `degrees` sum to `total`.

    It updates the nodes' `labels` and the communities' `volumes`. `link_weights` is zero before and after.
    """
    n = len(labels)
    for _ in range(2):
        for node in range(n):
            entries = range(indptr[node], indptr[node + 1])
            best, degree_fraction = labels[node], degrees[node] / total
            volumes[best] -= degrees[node]
            for entry in entries:
                if indices[entry] != node:
                    link_weights[labels[indices[entry]]] += weights[entry]
            best_gain = link_weights[best] - volumes[best] * degree_fraction
            for entry in entries:
                label = labels[indices[entry]]
                gain = link_weights[label] - volumes[label] * degree_fraction
                if gain > best_gain:
                    best, best_gain = label, gain
                link_weights[label] = 0
            volumes[best] += degrees[node]
            labels[node] = best
