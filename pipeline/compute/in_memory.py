"""The solver as a function, with no store."""

import sys
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from pipeline.backends.base import Array
from pipeline.backends.registry import create_backend
from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL, LaplacianName
from pipeline.common.errors import InputError, Parameter
from pipeline.common.resources import Resources, resolve_memory_budget
from pipeline.common.text import format_size
from pipeline.compute.budget import create_budget
from pipeline.graphs.conversion import convert_to_graph
from pipeline.solver.datatypes.request import Request, create_request
from pipeline.solver.driver import Driver
from pipeline.solver.lanczos.slice_solver import solve_slice
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.reduction import compute_scales, reduce_adjacency
from pipeline.solver.planning.planner import Planner
from pipeline.solver.workers import Workers


class Eigenpairs(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array
    residuals: Array


def eigenpairs(
    graph: Any,
    k: int | str,
    k_top: int = 0,
    *,
    operator: LaplacianName = DEFAULT_OPERATOR,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    device: str = "auto",
    memory: str | float | None = None,
) -> Eigenpairs:
    """Return the `k` smallest and `k_top` largest eigenpairs of L = I − D^(-1/2) A D^(-1/2).

    With `operator="combinatorial"`, L is D − A. With `"random-walk"`, it is I − D⁻¹A, whose eigenvectors are
    orthonormal, and whose residuals are measured, in the inner product xᵀ D y.

    `graph` is an adjacency matrix (SciPy, CuPy, NumPy or PyTorch), a PyG `Data` with an optional `edge_weight`, or a
    NetworkX or igraph graph with an optional edge attribute `weight`. Rows follow the graph's order of nodes. A is made
    symmetric by taking the larger weight of an edge and its reverse. `k="all"` requests every pair. `seed` fixes the
    random start vectors, `device` is "auto", "cpu" or "cuda", and `memory` is a limit such as "6GB".

    The result holds the ascending eigenvalues, the n × (k + k_top) eigenvectors and each ‖Lu − λu‖, which is at most
    `tol`. No eigenvalue is missing, repeated ones included. The arrays are CuPy's for CuPy input, and otherwise
    NumPy's.

    >>> import scipy.sparse as sp
    >>> cycle = sp.eye_array(20, k=1) + sp.eye_array(20, k=19)
    >>> eigenpairs(cycle, 5).eigenvalues.round(4)  # 1 − cos(2πj / 20)
    array([0.    , 0.0489, 0.0489, 0.191 , 0.191 ])
    """
    on_gpu = type(graph).__module__.startswith("cupy")
    adjacency = convert_to_graph(graph.get() if on_gpu else graph).adjacency
    result = solve_in_memory(
        adjacency, create_request(adjacency.shape[0], k, k_top, tol, seed, operator), Resources(memory, device)
    )
    return Eigenpairs(*map(sys.modules["cupy"].asarray, result)) if on_gpu else result


def solve_in_memory(adjacency: sp.csr_array, request: Request, resources: Resources) -> Eigenpairs:
    """Return the pairs of `request` for the canonical `adjacency`, computed in this process within `resources`."""
    n, pair_count, total_bytes = adjacency.shape[0], request.k + request.k_top, resolve_memory_budget(resources.memory)
    scales = compute_scales(adjacency, request.operator)
    adjacency, request = reduce_adjacency(adjacency, request.operator), scales.reduce_request(request)
    # The slices' vectors are held until they are gathered into the result.
    result_bytes = 2.1 * n * pair_count * request.dtype.itemsize
    if result_bytes >= total_bytes:
        raise InputError(
            f"{pair_count:,} eigenvectors of {n:,} nodes need {format_size(result_bytes)} here, but memory is "
            f"{format_size(total_bytes)}. Raise ",
            Parameter("memory"),
            ", or write them to a store with pipeline.spectra.",
        )
    problem = Problem(adjacency, create_backend(resources.device), pair_count)
    budget = create_budget(problem, pair_count, total_bytes, reserved_bytes=result_bytes)
    driver = Driver(Planner(problem, budget.slice_bytes, 1, request.seed, resources.allow_dense), request)
    solution = driver.solve(
        Workers(lambda: problem),
        lambda slices: [solve_slice(problem, spectrum_slice, np.copy) for spectrum_slice in slices],
        np.copy,
    ).apply_scales(scales)
    problem.release_memory()
    return Eigenpairs(
        solution.pairs.values, solution.pairs.create_block_reader(n, n, solution.dtype)(0).T, solution.pairs.residuals
    )
