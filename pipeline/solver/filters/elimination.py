"""The cost of a sparse factorisation, for two elimination orders."""

from dataclasses import dataclass

import numpy as np

from pipeline.common.start_up import compile_if_worthwhile
from pipeline.solver.datatypes.slices import EliminationOrder
from pipeline.solver.operators.normalisation import iterate_row_blocks
from pipeline.solver.operators.problem import Problem

# SuperLU's two factors, and two CSR copies of one of them.
_BYTES_PER_ENTRY = 64


@dataclass(frozen=True)
class FactorCost:
    order: EliminationOrder
    entries: float
    seconds: float

    @property
    def bytes(self) -> float:
        return _BYTES_PER_ENTRY * self.entries


def create_factor_cost(order: EliminationOrder, n: int, entries: float, operations: float) -> FactorCost:
    """Return the cost of factorising `n` nodes in `order`, into `entries` non-zeros by `operations` multiply-adds."""
    return FactorCost(order, entries, 1.5e-6 * n + 8e-8 * entries + 2e-10 * operations)


def estimate_minimum_degree_cost(problem: Problem) -> FactorCost:
    """Return the cost for `problem`, estimated from a separator's size.

    The separator is the widest breadth-first level, or one node for each cycle. That suits roads, meshes and trees. On
    other graphs, computing the order itself can take minutes.
    """
    edges, components = problem.adjacency.nnz // 2, problem.components
    cycles = max(edges - problem.n + len(components.sizes), 0)
    separators = np.minimum(components.max_level_sizes, cycles).astype(float)
    fill = float((4 * separators**2).sum()) + 8 * min(cycles, 3 * problem.n)
    return create_factor_cost("minimum degree", problem.n, edges + fill, float((separators**3).sum()))


def compute_dissection_cost(problem: Problem, max_bytes: float) -> FactorCost:
    """Return the exact cost for `problem`, or infinity if the factor exceeds `max_bytes` or 20 entries an edge."""
    matrix = problem.adjacency
    max_entries = np.float64(min(max_bytes / _BYTES_PER_ENTRY, 10 * matrix.nnz))
    columns = _count_column_entries(matrix.indptr, matrix.indices, compute_dissection_order(problem), max_entries)
    return create_factor_cost("dissection", problem.n, float(columns.sum()), float(columns @ columns))


def compute_dissection_order(problem: Problem) -> np.ndarray:
    """Return the nodes of `problem`, with those that link larger communities later.

    That suits web graphs, whose sites are linked through a few pages.
    """
    degrees, levels = np.diff(problem.adjacency.indptr), np.zeros(problem.n, int)
    for rows, entries in iterate_row_blocks(problem.adjacency.indptr):
        hubs, others = np.repeat(np.arange(rows.start, rows.stop), degrees[rows]), problem.adjacency.indices[entries]
        # Of each edge between communities, the end of higher degree joins the separator.
        crossing = (degrees[hubs] > degrees[others]) | ((degrees[hubs] == degrees[others]) & (hubs > others))
        for level, labels in enumerate(problem.communities):
            hubs, others = hubs[crossing], others[crossing]
            crossing = labels[hubs] != labels[others]
            levels[hubs[crossing]] = level
    return np.lexsort((degrees, levels))


@compile_if_worthwhile
def _count_column_entries(indptr, indices, order, max_entries):  # type: ignore[no-untyped-def]
    """Return the entries in each column of the Cholesky factor of the graph (`indptr`, `indices`) in `order`.

    A row's entries lie on the paths to it in the elimination tree. Past `max_entries`, the first count is infinite.
    """
    n = len(order)
    positions, parents, visited, counts = np.empty(n, np.int64), np.full(n, -1), np.full(n, -1), np.zeros(n)
    for row in range(n):
        positions[order[row]] = row
    total = 0
    for row in range(n):
        for entry in range(indptr[order[row]], indptr[order[row] + 1]):
            column = positions[indices[entry]]
            while column < row and visited[column] != row:
                visited[column] = row
                counts[column] += 1
                total += 1
                if parents[column] < 0:
                    parents[column] = row
                column = parents[column]
        if total > max_entries:
            counts[0] = np.inf
            break
    return counts
