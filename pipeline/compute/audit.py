"""Verify every guarantee of a store, without trusting any figure that it records."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.backends.registry import create_backend
from pipeline.common.errors import Parameter, StoreError
from pipeline.common.start_up import is_numba_worthwhile
from pipeline.common.storage import StorageDirectory
from pipeline.common.thread_pool import THREAD_COUNT, map_in_threads
from pipeline.compute.budget import create_budget
from pipeline.solver.batched import compute_max_residuals
from pipeline.solver.cost_model import create_cost_model
from pipeline.solver.datatypes.eigenpair_view import choose_node_stride, create_view
from pipeline.solver.datatypes.request import compute_spectrum_tolerance
from pipeline.solver.datatypes.slices import SliceResult, choose_dtype
from pipeline.solver.filters.chebyshev import compute_angle, compute_value
from pipeline.solver.lanczos.basis import BATCH_SIZE, MIN_SEARCH_SIZE
from pipeline.solver.lanczos.completeness import FAILURE_PROBABILITY
from pipeline.solver.lanczos.ritz import compute_leading_signs
from pipeline.solver.lanczos.slice_solver import solve_slice
from pipeline.solver.merging import ORTHOGONALITY_BOUND
from pipeline.solver.operators.normalisation import normalise_adjacency
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.reduction import reduce_adjacency
from pipeline.solver.planning.planner import Planner, SpectrumEnd
from pipeline.store.collection_store import CollectionStore
from pipeline.store.reader import Store
from pipeline.store.staging import StagingWriter

# Stored pairs this many slice widths beyond a slice's edges are projected out with those inside it.
_MARGIN = 0.25


def audit_store(store: Store, memory: str | float | None = None, device: str = "auto") -> Iterator[str]:
    """Yield a line for each guarantee that `store` meets, and raise StoreError at the first that it does not.

    The checks run on `device`, within `memory`.
    """
    store.verify_checksums()
    graph, count = store.read_graph(), len(store.eigenvalues)
    _require_condition(
        store, graph.fingerprint == store.attributes.graph["fingerprint"], "its graph does not match its fingerprint"
    )
    _require_condition(
        store, bool((np.diff(store.eigenvalues) >= 0).all()), "its eigenvalues are not in ascending order"
    )
    yield "all checksums match"

    problem = Problem(
        reduce_adjacency(graph.adjacency, store.attributes.request.operator),
        create_backend(device, is_numba_worthwhile(graph.adjacency.nnz)),
        count,
    )
    budget = create_budget(problem, count, memory)
    yield _check_residuals(store, problem, budget.slice_bytes)
    yield _check_orthogonality(store, problem, budget.slice_bytes)
    if count == store.n:
        yield "complete: there are as many orthonormal pairs as nodes"
        return
    # The probes are unseeded, so that they are independent of the store.
    planner = Planner(problem, budget.slice_bytes, 1, int(np.random.default_rng().integers(2**62)))
    for slice_result in store.get_slice_results():
        _check_completeness(store, planner, slice_result)
    yield f"no eigenvalue is missing (randomised check; failure probability {FAILURE_PROBABILITY:g} for each slice)"


def _require_condition(store: Store, condition: bool, violation: str) -> None:
    if not condition:
        raise StoreError(
            f"{store.directory} failed verification: {violation}. Run its pipeline.spectra command again with ",
            Parameter("overwrite"),
            ".",
        )


def _check_residuals(store: Store, problem: Problem, memory: float) -> str:
    """Check the residuals and signs of `store` within `memory`, and return a summary.

    It multiplies by the graph of `problem` in float64 with SciPy, independently of the solver's kernels.
    """
    scales = store.scales
    request, values = scales.reduce_request(store.attributes.request), store.eigenvalues / scales.value
    required_tol = 1.001 * scales.value * compute_spectrum_tolerance(request.tol, values, request.k, store.n)
    tol = min(store.attributes.tol, required_tol)
    residuals, matrix = np.empty(len(values)), normalise_adjacency(problem.adjacency)
    memory -= matrix.data.nbytes

    def check_batch(batch: tuple[int, np.ndarray]) -> None:
        first, stored_columns = batch
        part = slice(first, first + stored_columns.shape[1])
        _require_condition(store, _has_positive_signs(stored_columns), "an eigenvector's largest entry is negative")
        columns = stored_columns.astype(np.float64)
        if scales.nodes is not None:
            columns /= scales.nodes[:, None]
        image = matrix @ columns
        columns *= 1 - values[part]
        image -= columns
        residuals[part] = scales.value * np.sqrt(np.einsum("ij,ij->j", image, image))

    # Each thread holds a batch and two copies in float64. Each pass over the store loads many batches.
    batch_size = int(np.clip(memory / (2 * THREAD_COUNT * 24 * store.n), 1, BATCH_SIZE // 2))
    stride = batch_size * int(np.clip(memory / (2 * batch_size * store.dtype.itemsize * store.n), 1, 64))
    for start in range(0, len(values), stride):
        firsts = range(start, min(start + stride, len(values)), batch_size)
        map_in_threads(check_batch, zip(firsts, _read_column_batches(store, firsts), strict=True))
    worst_index = int(np.argmax(residuals))
    _require_condition(
        store,
        residuals[worst_index] <= tol,
        f"pair {worst_index + 1} has the residual {residuals[worst_index]:.1e}, above {tol:.1e}",
    )
    return f"every ‖Lu − λu‖ ≤ {residuals[worst_index]:.1e}, and each vector's largest entry is positive"


def _read_column_batches(store: Store, firsts: range) -> list[np.ndarray]:
    """Return the eigenvectors of `store` as columns, in one array for each step of `firsts`."""
    batches = [np.empty((store.n, min(firsts.step, firsts.stop - first)), store.dtype) for first in firsts]

    def copy_chunk(number: int) -> None:
        chunk = store.read_chunk(number)
        for first, batch in zip(firsts, batches, strict=True):
            batch[number * store.chunk_rows :][: len(chunk)] = chunk[:, first : first + batch.shape[1]]

    map_in_threads(copy_chunk, range(store.chunk_count))
    return batches


def _has_positive_signs(columns: np.ndarray) -> bool:
    """Return whether the leading sign of each of `columns` is positive."""
    rows = np.empty(columns.shape[::-1], columns.dtype)
    # Transposing in strips keeps the working set in the cache.
    for node in range(0, len(columns), 4096):
        rows[:, node : node + 4096] = columns[node : node + 4096].T
    return bool((compute_leading_signs(np, rows) > 0).all())


def _check_orthogonality(store: Store, problem: Problem, memory: float) -> str:
    """Check all of UᵀU of `store` on the back end of `problem`, in strips that fit `memory`. Return a summary."""
    xp, count, max_error = problem.backend.xp, len(store.eigenvalues), 0.0
    strip_width = int(np.clip(memory / (24 * count), 1, 1024 if count > 8192 else count))
    # Each product makes several passes over the strip, so it should take many rows.
    chunk_step = max(1, int(min(3 * strip_width, memory / (32 * count)) // store.chunk_rows))
    for first in range(0, count, strip_width):
        gram = -xp.eye(min(strip_width, count - first), count - first)
        for begin in range(0, store.chunk_count, chunk_step):
            numbers = range(begin, min(begin + chunk_step, store.chunk_count))
            rows = np.concatenate([store.read_chunk(number)[:, first:] for number in numbers])
            if (node_scales := store.scales.nodes) is not None:
                rows /= node_scales[begin * store.chunk_rows :][: len(rows), None]
            rows = xp.asarray(rows)
            gram += rows[:, :strip_width].T @ rows
        max_error = max(max_error, float(abs(gram).max()))
    _require_condition(
        store, max_error <= ORTHOGONALITY_BOUND, f"max |UᵀU − I| is {max_error:.1e}, above {ORTHOGONALITY_BOUND:g}"
    )
    return f"max |{'UᵀU' if store.scales.nodes is None else 'UᵀDU'} − I| = {max_error:.1e}"


def _check_completeness(store: Store, planner: Planner, slice_result: SliceResult) -> None:
    """Search the range of `slice_result` for an eigenvector that `store` lacks, in slices from `planner`."""
    pairs = create_view(slice_result.pair_blocks)
    if slice_result.high < 0:
        return
    slices = planner.plan_verification(SpectrumEnd(slice_result.top, len(pairs), slice_result.tol), slice_result.high)
    planner.release_memory()
    cost_model = create_cost_model(planner.problem, choose_dtype(slice_result.tol), planner.memory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_vectors = StagingWriter(
            StorageDirectory(temporary_directory), choose_node_stride(BATCH_SIZE)
        ).write_vectors
        for spectrum_slice in (
            replace(spectrum_slice, high=min(spectrum_slice.high, slice_result.high))
            for spectrum_slice in slices
            if spectrum_slice.low < slice_result.high
        ):
            low, high = compute_angle(spectrum_slice.low), compute_angle(spectrum_slice.high)
            margin = _MARGIN * (high - low)
            known_pairs = pairs.select_interval(
                compute_value(low - margin) if low > margin else -1, compute_value(high + margin) + 2 * slice_result.tol
            )
            # One pair more than the store has here is enough to reject it.
            max_pair_count = len(known_pairs.select_interval(spectrum_slice.low, 3)) + 1
            # The known pairs stay in memory if they fit.
            basis_bytes = min(len(known_pairs) + 2 * MIN_SEARCH_SIZE, cost_model.capacity) * cost_model.vector_bytes
            basis_bytes = max(spectrum_slice.basis_bytes, basis_bytes * (not spectrum_slice.shift_invert))
            spectrum_slice = replace(spectrum_slice, max_pair_count=max_pair_count, basis_bytes=basis_bytes)
            found = create_view(solve_slice(planner.problem, spectrum_slice, write_vectors, known_pairs).pair_blocks)
            missing_values = found.select_interval(
                spectrum_slice.low, min(spectrum_slice.high, slice_result.high - slice_result.tol)
            ).values
            if len(missing_values):
                _require_condition(
                    store,
                    False,
                    f"it lacks the eigenvalue {2 - missing_values[0] if slice_result.top else missing_values[0]:.8g}",
                )


def audit_collection(store: CollectionStore) -> Iterator[str]:
    """Yield a line for each check of `store`. n orthonormal eigenvectors of a graph with n nodes are complete."""
    collection, spectra, max_error = store.read_collection(), store.spectra, np.zeros(2)
    yield f"checksums of {collection}"
    for graphs in collection.group_by_size(1 << 20):
        values, vectors = spectra.stack_graphs(collection, graphs)
        orthogonality_errors = np.abs(vectors.mT.astype(float) @ vectors - np.eye(values.shape[1])).max(axis=(1, 2))
        errors = np.array(
            [compute_max_residuals(collection.build_operators(graphs), values, vectors), orthogonality_errors]
        )
        if not (is_valid := (errors <= store.attributes["tol"]).all(axis=0)).all():
            raise StoreError(
                f"The pairs of graph {graphs[is_valid.argmin()]} exceed the tolerance. "
                "Run the store's pipeline.spectra command again with ",
                Parameter("overwrite"),
                ".",
            )
        max_error = np.maximum(max_error, errors.max(axis=1))
    yield f"worst residual {max_error[0]:.1e}, and max |UᵀU − I| {max_error[1]:.1e}"
