"""The canonical form of a graph, which all readers produce."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from pipeline.common.errors import InputError

_ADJACENCY_CONVENTION = (
    "A is symmetric; repeated and reverse edges count once, at their largest weight; an unweighted A is binary; "
)
CONVENTIONS = {
    "normalised": f"L = I - D^(-1/2) A D^(-1/2). {_ADJACENCY_CONVENTION}self-loops stay; an isolated node has "
    "eigenvalue 1.",
    "combinatorial": f"L = D - A. {_ADJACENCY_CONVENTION}self-loops cancel; an isolated node has eigenvalue 0.",
    "random-walk": f"L = I - D^(-1) A. {_ADJACENCY_CONVENTION}self-loops stay; an isolated node has degree 1 in D, and "
    "eigenvalue 1. Eigenvectors are orthonormal, and residuals measured, in the inner product x^T D y.",
}
# Node numbers and the rows that the solver adds to them must fit 32 bits.
MAX_NODE_COUNT = 2_000_000_000
# A header cannot make a small file take much memory.
MAX_UNLISTED_NODE_COUNT = 10_000_000
_MIN_KEYS_FOR_THREADS = 1 << 20


@dataclass(frozen=True)
class Graph:
    """A symmetric CSR adjacency with sorted indices and positive weights, and the user's id for each row."""

    adjacency: sp.csr_array
    node_ids: np.ndarray
    name: str = "graph"

    @property
    def n(self) -> int:
        return self.adjacency.shape[0]

    @property
    def edge_count(self) -> int:
        return (self.adjacency.nnz + int(np.count_nonzero(self.adjacency.diagonal()))) // 2

    @property
    def is_weighted(self) -> bool:
        return bool((self.adjacency.data != 1).any())

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the edges, weights and ids. It is the same for every file that holds this graph."""
        digest = hashlib.sha256(self.adjacency.indptr.astype("<i8").data)
        digest.update(self.adjacency.indices.astype("<u4").data)
        if self.is_weighted:
            digest.update(self.adjacency.data.astype("<f8").data)
        is_numeric = self.node_ids.dtype.kind in "iu"
        digest.update(self.node_ids.astype("<i8").data if is_numeric else "\0".join(self.node_ids).encode())
        return digest.hexdigest()


def validate_node_count(n: int, edge_count: int, name: str) -> None:
    """Raise InputError unless the graph `name` can have `n` nodes, given that it lists at most `edge_count` edges."""
    if not 1 <= n <= MAX_NODE_COUNT:
        raise InputError(f"{name} has {n:,} nodes. A graph needs from 1 to {MAX_NODE_COUNT:,}.")
    if n > 2 * edge_count + MAX_UNLISTED_NODE_COUNT:
        raise InputError(
            f"{name} declares {n:,} nodes, of which more than {MAX_UNLISTED_NODE_COUNT:,} have no edge, which is the "
            "limit. Correct the number of nodes."
        )


def create_graph_from_edges(
    sources: np.ndarray,
    targets: np.ndarray,
    n: int,
    weights: np.ndarray | None = None,
    name: str = "graph",
    node_ids: np.ndarray | None = None,
) -> Graph:
    """Return the graph `name` on `n` nodes with edges from `sources` to `targets`, under `CONVENTIONS`.

    An edge whose entry in `weights` is 0 is dropped. `node_ids` default to the row numbers.
    """
    validate_node_count(n, len(sources) if node_ids is None else n, name)
    if len(sources) and not (min(sources.min(), targets.min()) >= 0 and max(sources.max(), targets.max()) < n):
        raise InputError(f"{name} has edges to nodes outside 0 to {n - 1}. Check its number of nodes.")
    index_dtype = np.int32 if 2 * len(sources) < 2**31 else np.int64
    sources, targets = sources.astype(index_dtype, copy=False), targets.astype(index_dtype, copy=False)
    if weights is None or (weights == 1).all():
        adjacency = _build_binary_adjacency(sources, targets, n)
    else:
        weights = _validate_weights(weights, sources, targets, name, node_ids)
        adjacency = sp.csr_array((weights, (sources, targets)), shape=(n, n))
        if adjacency.nnz < len(weights):
            # SciPy added up the repeated edges, so keep only the heaviest of each.
            by_weight = np.argsort(-weights, kind="stable")
            kept = by_weight[np.unique((sources.astype(np.int64) * n + targets)[by_weight], return_index=True)[1]]
            adjacency = sp.csr_array((weights[kept], (sources[kept], targets[kept])), shape=(n, n))
        adjacency = sp.csr_array(adjacency.maximum(adjacency.T))
        adjacency.eliminate_zeros()
    adjacency.sort_indices()
    return Graph(adjacency, np.arange(n) if node_ids is None else node_ids, name)


def _build_binary_adjacency(sources: np.ndarray, targets: np.ndarray, n: int) -> sp.csr_array:
    """Return the adjacency of `n` nodes with edges between `sources` and `targets`.

    One vectorised sort of packed (row, column) pairs is twice as fast as SciPy's conversions.
    """
    pairs = np.empty((2, len(sources), 2), "<i4")
    pairs[0, :, 0], pairs[0, :, 1], pairs[1, :, 0], pairs[1, :, 1] = sources, targets, targets, sources
    _sort_in_halves(keys := pairs.view("<i8").ravel())
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    row_starts = np.searchsorted(keys, np.arange(n + 1) << 32)
    indptr = row_starts - np.searchsorted(np.flatnonzero(~is_first), row_starts)
    indices = keys.view("<i4")[::2][is_first].astype(sources.dtype, copy=False)
    return sp.csr_array((np.ones(len(indices), np.float32), indices, indptr.astype(sources.dtype)), (n, n))


def _sort_in_halves(keys: np.ndarray) -> None:
    """Sort `keys` in place. A partition is quick, and lets two threads sort one half each."""
    if len(keys) < _MIN_KEYS_FOR_THREADS:
        keys.sort()
        return
    keys.partition(middle := len(keys) // 2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.ndarray.sort, np.split(keys, [middle])))


def create_graph_from_matrix(matrix: sp.sparray | sp.spmatrix | np.ndarray, name: str = "graph") -> Graph:
    """Return the graph `name` whose adjacency is `matrix`, under `CONVENTIONS`."""
    entries = list_matrix_entries(matrix, name)
    return create_graph_from_edges(entries.row, entries.col, entries.shape[0], entries.data, name)


def list_matrix_entries(matrix: Any, name: str) -> sp.coo_array:
    """Return the entries of the adjacency `matrix` of the graph `name`. As SciPy defines, duplicates add up."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} has shape {matrix.shape}, but an adjacency matrix is square.")
    if sp.issparse(matrix) and not getattr(matrix, "has_canonical_format", True):
        validate_node_count(matrix.shape[0], matrix.nnz, name)
        (matrix := sp.csr_array(matrix, copy=True)).sum_duplicates()
    return sp.coo_array(matrix)


def _validate_weights(
    weights: np.ndarray, sources: np.ndarray, targets: np.ndarray, name: str, node_ids: np.ndarray | None
) -> np.ndarray:
    if weights.dtype.kind not in "biuf":
        raise InputError(f"{name} has weights of type {weights.dtype}. Weights must be real numbers.")
    weights = weights.astype(np.float64)
    invalid = np.flatnonzero(~((weights == 0) | ((weights >= 1e-150) & (weights <= 1e150))))
    if len(invalid):
        ends = [node if node_ids is None else node_ids[node] for node in (sources[invalid[0]], targets[invalid[0]])]
        raise InputError(
            f"{name}: the edge from {ends[0]} to {ends[1]} has weight {weights[invalid[0]]:g} ({len(invalid):,} "
            "invalid "
            "weights in total). "
            "The Laplacian needs weights that are 0 or from 1e-150 to 1e150: correct or remove those edges."
        )
    return weights
