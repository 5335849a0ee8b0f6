"""The solver against closed forms and dense eigh, on the inputs that break other solvers."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from pipeline import eigenpairs
from pipeline.backends.cpu.backend import CpuBackend
from pipeline.backends.registry import create_backend
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources, parse_size
from pipeline.compute import in_memory
from pipeline.compute.budget import create_budget
from pipeline.compute.in_memory import solve_in_memory
from pipeline.datasets.loading import load_graph
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.cost_model import create_cost_model
from pipeline.solver.datatypes.request import create_request
from pipeline.solver.datatypes.slices import SPECTRUM_START, Slice
from pipeline.solver.filters.elimination import compute_dissection_cost, compute_dissection_order
from pipeline.solver.lanczos import block_lanczos, slice_solver
from pipeline.solver.merging import MergedSlices, merge_slices
from pipeline.solver.operators.problem import Problem
from pipeline.solver.planning.planner import Planner, SpectrumEnd
from tests.support import graphs as g
from tests.support import strict_cupy


def create_weak_bridge(weight):
    cliques, _ = g.create_union(g.create_complete_graph(150), g.create_complete_graph(150))
    return g.attach_eigenvalues(cliques + g.create_adjacency([0], [150], 300, [weight]))


def create_wide_weight_range():
    edges = sp.triu(g.create_random_graph(1200, 5)).tocoo()
    return g.attach_eigenvalues(
        g.create_adjacency(edges.row, edges.col, 1200, 10 ** np.random.default_rng(0).uniform(-6, 6, edges.nnz))
    )


def create_nearly_repeated_eigenvalues():
    edges = sp.triu(g.create_spider(500)[0]).tocoo()
    return g.attach_eigenvalues(
        g.create_adjacency(edges.row, edges.col, None, 1 + 1e-3 * np.random.default_rng(0).random(edges.nnz))
    )


def create_grid():
    return g.attach_eigenvalues(sp.csr_array(sp.kronsum(g.create_path(40)[0], g.create_path(40)[0])))


def create_pendant_paths():
    return g.attach_eigenvalues(g.add_pendant_paths(g.create_random_graph(1000, 4), 0, 400))


CASES = {
    "a 20-cycle": (lambda: g.create_cycle(20), 5, 0),
    "a long cycle, both ends": (lambda: g.create_cycle(3000), 21, 20),
    "a long path": (lambda: g.create_path(50_000), 40, 0),
    "the top of a long path": (lambda: g.create_path(20_000), 0, 10),
    "much of a path": (lambda: g.create_path(3000), 600, 0),
    "a torus": (lambda: g.create_torus(70), 300, 50),
    "a grid": (create_grid, 101, 100),
    "a hypercube, cut inside 330 copies": (lambda: g.create_hypercube(11), 300, 70),
    "a complete graph": (lambda: g.create_complete_graph(500), 100, 3),
    "a star of 200,000 twins": (lambda: g.create_star(200_000), 5, 3),
    "a star whose ends meet": (lambda: g.create_star(300), 150, 149),
    "thousands of pendant paths": (lambda: g.create_spider(3000), 150, 0),
    "all copies on pendant paths": (create_pendant_paths, 700, 0),
    "a cut inside pendant paths": (create_pendant_paths, 300, 300),
    "nearly equal eigenvalues": (create_nearly_repeated_eigenvalues, 100, 0),
    "more components than k": (lambda: g.create_union(*[g.create_cycle(70)] * 40, *[g.create_path(2)] * 500), 30, 600),
    "many equal components": (lambda: g.create_union(*[g.create_cycle(70)] * 40, *[g.create_path(3)] * 50), 200, 0),
    "isolated nodes": (lambda: g.create_union(g.create_isolated_nodes(300), g.create_cycle(200)), 250, 10),
    "no edges": (lambda: g.create_isolated_nodes(100), 7, 7),
    "two cliques on a weak bridge": (lambda: create_weak_bridge(1e-3), 2, 0),
    "two cliques, and past the gap": (lambda: create_weak_bridge(1e-6), 10, 0),
    "a tiny range at one end only": (lambda: g.create_union(g.create_path(2000), g.create_star(200)), 4, 900),
    "weights over twelve orders": (create_wide_weight_range, 60, 60),
    "a random graph": (lambda: g.attach_eigenvalues(g.create_random_graph(2500, 8)), 500, 200),
    "one node": (lambda: g.create_isolated_nodes(1), 1, 0),
    "one node with a loop": (lambda: (sp.csr_array([[3.0]]), [0.0]), 0, 1),
    "k = 1": (lambda: g.attach_eigenvalues(g.create_random_graph(500, 6)), 1, 1),
    "k = n": (lambda: g.attach_eigenvalues(g.create_random_graph(400, 4)), 400, 0),
    "the ends meet": (lambda: g.attach_eigenvalues(g.create_random_graph(400, 4)), 250, 150),
    "the ends nearly meet": (lambda: g.attach_eigenvalues(g.create_random_graph(400, 3)), 200, 199),
}


def solve_by_lanczos(matrix, k, k_top, device="auto", **options):
    """Graphs that are small enough to check would otherwise go to dense eigh, which tests none of the slice_solver."""
    request = create_request(matrix.shape[0], k, k_top, **options)
    return solve_in_memory(
        create_graph_from_matrix(matrix).adjacency, request, Resources(device=device, allow_dense=False)
    )


def solve_and_check(name, device, solve=solve_by_lanczos, **options):
    create_graph, k, k_top = CASES[name]
    graph = create_graph()
    result = solve(graph[0], k, k_top, device=device, **options)
    g.assert_valid_eigenpairs(graph, *result, k, k_top, options.get("tol", 1e-5))
    return result


@pytest.fixture
def min_memory(monkeypatch):
    """Limit each slice to the smallest basis."""
    budget = create_budget

    def create_min_budget(problem, *arguments, **options):
        memory = create_cost_model(problem, np.dtype("float32"), 0).min_memory
        return replace(budget(problem, *arguments, **options), slice_bytes=memory)

    monkeypatch.setattr(in_memory, "create_budget", create_min_budget)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.extended] * ("200,000" in name)) for name in CASES]
)
@pytest.mark.slow
def test_the_default_plan_meets_the_guarantees(name, device):
    solve_and_check(name, device, eigenpairs)


# The star is too large for dense eigh, so its default plan is this one already.
@pytest.mark.parametrize("name", [name for name in CASES if name != "a star of 200,000 twins"])
@pytest.mark.slow
def test_lanczos_alone_meets_the_guarantees(name, device):
    solve_and_check(name, device)


@pytest.mark.parametrize(
    "name", ["a torus", "a hypercube, cut inside 330 copies", "all copies on pendant paths", "a random graph", "k = n"]
)
@pytest.mark.slow
def test_more_pairs_and_copies_than_memory_holds_are_all_found(name, device, min_memory):
    solve_and_check(name, device)


@pytest.mark.parametrize(
    "name", ["a torus", "a long cycle, both ends", "a star whose ends meet", "many equal components", "isolated nodes"]
)
@pytest.mark.slow
def test_the_cuda_path_never_mixes_host_and_device_arrays(name, emulated_cuda, min_memory):
    solve_and_check(name, emulated_cuda)


@pytest.mark.parametrize("name", ["a long path", "nearly equal eigenvalues"])
@pytest.mark.slow
def test_the_cuda_path_covers_shift_invert_and_dense_eigh(name, emulated_cuda):
    solve_and_check(name, emulated_cuda, eigenpairs)


@pytest.mark.slow
def test_a_lanczos_step_on_the_gpu_waits_three_times_and_transfers_no_vector(emulated_cuda, monkeypatch):
    extend_basis, steps, matrix = block_lanczos.extend_basis, [], g.create_random_graph(6000, 6)

    def count_operations(spectral_filter, *arguments):
        strict_cupy.COUNTS.clear()
        extend_basis(spectral_filter, *arguments)
        steps.append(strict_cupy.COUNTS - Counter(calls=len(spectral_filter._recurrence.steps)))

    monkeypatch.setattr(block_lanczos, "extend_basis", count_operations)
    solve_by_lanczos(matrix, 60, 0, emulated_cuda)
    assert max(step["transferred entries"] for step in steps) < matrix.shape[0]
    assert np.median([step["synchronisations"] for step in steps]) == 3
    # Besides one launch for each degree of the filter.
    assert np.median([step["calls"] for step in steps]) <= 32


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-11])
def test_a_tolerance_below_float32_switches_to_float64(tol, device):
    result = solve_and_check("a torus", device, tol=tol)
    assert result.eigenvectors.dtype == (np.float32 if tol > 1e-5 else np.float64)


@pytest.mark.slow
def test_a_density_estimate_that_is_far_too_high_only_costs_more_rounds(monkeypatch):
    estimate = Planner.estimate_end_density
    monkeypatch.setattr(
        Planner, "estimate_end_density", lambda *a: replace(estimate(*a), counts=3 * estimate(*a).counts)
    )
    solve_and_check("a random graph", "cpu")


@pytest.mark.parametrize("order", ["minimum degree", "dissection"])
@pytest.mark.parametrize("top", [False, True])
def test_shift_invert_solves_a_slice_in_either_order_of_elimination(order, top):
    graph = g.attach_eigenvalues(g.add_pendant_paths(g.create_random_graph(600, 3), 0, 30))
    spectrum_slice = Slice(top, SPECTRUM_START, 3.0, 80, 1e-9, 0, 80, 10**7, 64, shift_invert=order)
    slice_result = slice_solver.solve_slice(Problem(graph[0], CpuBackend(), 80), spectrum_slice, np.copy)
    expected = 2 - graph[1][::-1] if top else graph[1]
    np.testing.assert_allclose(merge_slices([slice_result]).pairs.values[:80], expected[:80], rtol=0, atol=2e-9)


def test_the_counted_factor_is_that_of_dense_cholesky():
    matrix = g.create_random_graph(300, 3)
    problem = Problem(matrix, CpuBackend(), 1)
    order = compute_dissection_order(problem)
    factor = np.linalg.cholesky(g.build_laplacian(matrix).toarray()[order][:, order] + np.eye(300))
    assert compute_dissection_cost(problem, 1e9).entries == np.count_nonzero(np.tril(factor, -1))


@pytest.mark.slow
def test_a_pair_that_lanczos_misses_is_found_by_the_completeness_check(monkeypatch):
    lanczos, calls = slice_solver.run_block_lanczos, []

    def drop_one_pair(spectral_filter, basis, *arguments):
        converged, taken = lanczos(spectral_filter, basis, *arguments)
        calls.append(converged)
        if converged > 20:
            basis.free_rows[10] = basis.free_rows[converged - 1]
            converged -= 1
        return converged, taken

    monkeypatch.setattr(slice_solver, "run_block_lanczos", drop_one_pair)
    solve_and_check("a random graph", "cpu")
    assert max(calls) > 20


@pytest.mark.parametrize(("name", "components"), [("usroads.mtx", 56), ("email-Enron.txt.gz", 1065)])
@pytest.mark.slow
@pytest.mark.extended
def test_real_graphs_with_many_components_match_other_solvers_run_on_each(data_root, name, components):
    matrix = load_graph(str(data_root / "files" / name)).adjacency.astype(float)
    labels = connected_components(matrix)[1]
    expected = []
    for nodes in np.split(np.argsort(labels), np.bincount(labels).cumsum()[:-1]):
        part = g.build_laplacian(matrix[nodes][:, nodes])
        if len(nodes) < 3000:
            expected += list(np.linalg.eigvalsh(part.toarray()))
        else:
            method = {"sigma": -1e-6} if name == "usroads.mtx" else {"which": "SA", "ncv": 60, "tol": 1e-7}
            expected += list(eigsh(part.tocsc(), 11, v0=np.ones(len(nodes)), **method)[0])
    padded = np.r_[expected, np.full(len(labels) - len(expected), 2.0)]
    g.assert_valid_eigenpairs((matrix, padded), *eigenpairs(matrix, components + 10), components + 10)


def test_the_same_seed_gives_the_same_bits(device):
    first, second = (solve_by_lanczos(g.create_torus(50)[0], 200, 20, seed=3, device=device) for _ in range(2))
    assert all(map(np.array_equal, first, second))


def test_duplicate_entries_add_up_the_larger_direction_counts_and_loops_stay():
    messy = sp.coo_array(([1.0, 5.0, 2.0, 3.0, 4.0, 0.0], ([0, 0, 1, 1, 2, 0], [1, 1, 0, 2, 2, 3])), shape=(4, 4))
    clean = sp.csr_array([[0, 6.0, 0, 0], [6, 0, 3, 0], [0, 3, 4, 0], [0, 0, 0, 0]])
    g.assert_valid_eigenpairs(g.attach_eigenvalues(clean), *eigenpairs(messy, "all"), 4)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (g.create_cycle(5)[0], {"k": 6}, "has only 5"),
        (g.create_cycle(5)[0], {"k": 0}, "one must be positive"),
        (g.create_cycle(5)[0], {"k": 2.5}, "k=2.5 and k_top=0 must be integers"),
        (g.create_cycle(5)[0], {"k": 2, "tol": 1e-20}, "outside the supported range"),
        (g.create_cycle(5)[0], {"k": 2, "tol": float("nan")}, "outside the supported range"),
        (g.create_cycle(5)[0], {"k": 2, "device": "tpu"}, "device='tpu' is not a device"),
        (g.create_cycle(5)[0], {"k": 2, "memory": "10MB"}, "needs at least"),
        (g.create_cycle(100_000)[0], {"k": 50_000, "memory": "2GB"}, "write them to a store"),
        (-g.create_cycle(5)[0], {"k": 2}, "has weight -1"),
        (np.nan * g.create_cycle(5)[0], {"k": 2}, "has weight nan"),
        (sp.csr_array((3, 4)), {"k": 2}, "square"),
        ("cora", {"k": 2}, "not a str"),
    ],
)
def test_bad_input_is_refused_with_its_cause(matrix, options, message):
    with pytest.raises(InputError, match=message):
        eigenpairs(matrix, **options)


@pytest.mark.slow
def test_clusters_with_tiny_links_are_factorised_or_refused_with_the_missing_memory():
    links = g.create_random_graph(150, 6)
    matrix = sp.kron(sp.eye_array(150), np.ones((16, 16))) + 1e-8 * sp.kron(links, sp.eye_array(16))
    problem, end = (
        Problem(create_graph_from_matrix(matrix).adjacency, create_backend("cpu"), 30),
        SpectrumEnd(False, 30, 1e-10),
    )
    with pytest.raises(InputError, match="needs a factorisation") as raised:
        Planner(problem, 1e6, 1, 0).plan_slices(end, MergedSlices(), [])
    missing_bytes = parse_size(re.search(r"by (\d.*) for each", str(raised.value))[1])
    (planned,) = Planner(problem, 1e6 + missing_bytes, 1, 0, allow_dense=False).plan_slices(end, MergedSlices(), [])
    assert planned.shift_invert


@given(
    n=st.integers(2, 400),
    degree=st.integers(1, 8),
    twins=st.integers(0, 100),
    shares=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow
def test_any_graph_and_request_match_dense_eigh(n, degree, twins, shares, seed):
    graph = g.attach_eigenvalues(g.add_pendant_paths(g.create_random_graph(n, degree, seed), 0, twins))
    k = max(1, int(shares[0] * len(graph[1])))
    k_top = int(shares[1] * (len(graph[1]) - k))
    g.assert_valid_eigenpairs(graph, *solve_by_lanczos(graph[0], k, k_top, seed=seed), k, k_top)


@pytest.mark.slow
def test_the_steep_filter_finds_the_dense_edge_of_a_spectrum(device):
    graph = g.attach_eigenvalues(g.create_random_graph(2000, 40))
    problem = Problem(create_graph_from_matrix(graph[0]).adjacency, create_backend(device), 100)
    (spectrum_slice,) = Planner(problem, 1e9, 1, 0, False).plan_slices(
        SpectrumEnd(False, 101, 1e-5), MergedSlices(), []
    )
    assert spectrum_slice.is_steep
    g.assert_valid_eigenpairs(graph, *solve_by_lanczos(graph[0], 100, 100, device), 100, 100, 1e-5)
