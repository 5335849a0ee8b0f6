"""Other Laplacians as normalised ones, so that one solver and one proof serve all three.

The random-walk Laplacian I − D⁻¹A has the normalised one's eigenvalues, and the eigenvectors D^(-1/2) u. For the
combinatorial one, self-loops raise every degree to the largest, c. The normalised Laplacian is then (D − A) / c.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from pipeline.common.defaults import LaplacianName
from pipeline.common.errors import InputError, Parameter
from pipeline.solver.datatypes.request import MIN_TOL, Request
from pipeline.solver.datatypes.slices import EigenpairBlock, StoredVectors


@dataclass(frozen=True)
class ScaledVectors:
    """The vectors of `source`, with each node's entries multiplied by `node_scales` and each vector by `signs`."""

    source: StoredVectors
    node_scales: np.ndarray
    signs: np.ndarray | None = None

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        block = self.source[index] * self.node_scales[index[1]]
        return block if self.signs is None else block * self.signs[index[0], None]


@dataclass(frozen=True)
class Scales:
    """From the solver's pairs to an operator's: values are multiplied by `value`, and entries by `nodes`, if any."""

    value: float = 1.0
    nodes: np.ndarray | None = None

    def reduce_request(self, request: Request) -> Request:
        """Return what the solver must compute, for the operator's pairs to meet `request`."""
        if (tol := request.tol / max(self.value, 1)) < MIN_TOL:
            raise InputError(
                f"The largest weighted degree is {self.value:.3g}, so the {request.operator} Laplacian's residuals "
                f"cannot be below {self.value * MIN_TOL:.3g}. Raise ",
                Parameter("tol"),
                ", or divide the weights by a constant.",
            )
        return Request(request.k, request.k_top, tol, request.seed)

    def reduce_pairs(self, pairs: EigenpairBlock) -> EigenpairBlock:
        """Return the operator's `pairs` as the solver's, up to their signs."""
        vectors = pairs.vectors if self.nodes is None else ScaledVectors(pairs.vectors, 1 / self.nodes)
        return replace(pairs, values=pairs.values / self.value, residuals=pairs.residuals / self.value, vectors=vectors)


def compute_scales(adjacency: sp.csr_array, operator: LaplacianName) -> Scales:
    """Return the scales of the `operator` of `adjacency`."""
    if operator == "combinatorial":
        return Scales(float(_remove_loops(adjacency).sum(axis=1).max()) or 1.0)
    if operator == "random-walk":
        degrees = adjacency.sum(axis=1, dtype=np.float64)
        return Scales(nodes=np.where(degrees > 0, degrees, 1) ** -0.5)
    return Scales()


def reduce_adjacency(adjacency: sp.csr_array, operator: LaplacianName) -> sp.csr_array:
    """Return the graph whose normalised Laplacian gives the pairs of the `operator` of `adjacency`."""
    if operator != "combinatorial":
        return adjacency
    degrees = (links := _remove_loops(adjacency)).sum(axis=1)
    padded = sp.csr_array(links + sp.diags_array((degrees.max() or 1.0) - degrees))
    padded.eliminate_zeros()
    return padded.sorted_indices()


def _remove_loops(adjacency: sp.csr_array) -> sp.csr_array:
    """Return `adjacency` in float64 and without its self-loops, which cancel in D − A."""
    return sp.csr_array(adjacency - sp.diags_array(adjacency.diagonal(), dtype=np.float64))
