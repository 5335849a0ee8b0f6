"""The sparse operators of a graph, for message passing and smoothing."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy.sparse as sp

from pipeline.solver.operators.normalisation import normalise_adjacency

type OperatorName = Literal["gcn", "sage", "neighbours"]


def build_gcn_operator(adjacency: sp.csr_array) -> sp.csr_array:
    """Return the normalised `adjacency` with self-loops. A new loop has the mean weight, so units do not matter."""
    loops = (adjacency.diagonal() == 0) * (adjacency.data.mean(dtype=float) if adjacency.nnz else 1.0)
    return normalise_adjacency(sp.csr_array(adjacency + sp.diags_array(loops, dtype=adjacency.dtype)))


def build_mean_operator(adjacency: sp.csr_array) -> sp.csr_array:
    """Return D⁻¹ `adjacency`, which takes the weighted mean over each node's neighbours."""
    degrees = adjacency.sum(axis=1, dtype=float)
    return sp.csr_array(sp.diags_array(1 / np.where(degrees, degrees, 1)) @ adjacency)


def build_neighbour_rows(adjacency: sp.csr_array) -> sp.csr_array:
    """Return the rows of `adjacency` at unit length. A node's own id is omitted, since a model would memorise it."""
    neighbours = adjacency - sp.diags_array(adjacency.diagonal())
    lengths = np.sqrt(np.maximum(neighbours.power(2).sum(axis=1), np.finfo(np.float32).tiny))
    return sp.csr_array(sp.diags_array(1 / lengths) @ neighbours)


def compute_log_degrees(adjacency: sp.csr_array) -> np.ndarray:
    """Return log(1 + the number of neighbours) for each row of `adjacency`."""
    return np.log1p(np.diff(adjacency.indptr))


OPERATOR_BUILDERS: dict[OperatorName, Callable[[sp.csr_array], sp.csr_array]] = {
    "gcn": build_gcn_operator,
    "sage": build_mean_operator,
    "neighbours": build_neighbour_rows,
}
