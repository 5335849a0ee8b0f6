"""From a graph and a request to a finished store, doing only the work that no store holds yet."""

# A request that a store already serves needs neither the solver, with Numba, nor Dask.
__lazy_modules__ = [
    "pipeline.backends.registry",
    "pipeline.compute.budget",
    "pipeline.compute.cluster",
    "pipeline.compute.tasks",
    "pipeline.compute.worker_state",
    "pipeline.solver.driver",
    "pipeline.solver.operators.problem",
    "pipeline.solver.planning.calibration",
    "pipeline.solver.planning.planner",
    "pipeline.solver.planning.slicing",
    "pipeline.solver.workers",
    "pipeline.store.checkpoint",
    "pipeline.store.finalise",
    "pipeline.store.staged_problem",
]

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.backends.registry import create_backend
from pipeline.common.errors import NotConvergedError
from pipeline.common.lease import WriterLease
from pipeline.common.mapped_arrays import move_to_disk
from pipeline.common.resources import Resources
from pipeline.common.start_up import is_numba_worthwhile
from pipeline.common.storage import CorruptDataError, StorageDirectory
from pipeline.common.text import format_size
from pipeline.compute.budget import create_budget, validate_disk_space
from pipeline.compute.cluster import connect_to_scheduler, start_local_cluster
from pipeline.compute.tasks import map_on_cluster, query_worker_device, solve_slices_locally, solve_slices_on_cluster
from pipeline.compute.worker_state import get_worker_problem, release_worker_memory
from pipeline.graphs.canonical import Graph
from pipeline.solver.datatypes.eigenpair_view import choose_node_stride
from pipeline.solver.datatypes.request import Request
from pipeline.solver.datatypes.slices import Slice, SliceResult
from pipeline.solver.driver import Driver
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.reduction import compute_scales, reduce_adjacency
from pipeline.solver.planning.calibration import measure_time_scale
from pipeline.solver.planning.planner import Planner
from pipeline.solver.planning.slicing import compute_makespan
from pipeline.solver.workers import Workers
from pipeline.store.catalogue import StoreKey, find_compatible_spectrum, find_stores, get_default_location
from pipeline.store.checkpoint import SliceCheckpoint
from pipeline.store.destination import Destination
from pipeline.store.finalise import finalise_store
from pipeline.store.reader import Spectrum
from pipeline.store.staged_problem import write_problem
from pipeline.store.staging import StagingWriter

if TYPE_CHECKING:
    import scipy.sparse as sp
    from distributed import Client

log = logging.getLogger(__name__)

_MIN_SECONDS_TO_MEASURE = 2


@dataclass(frozen=True)
class Plan:
    slices: list[Slice]
    seconds: float
    memory: float
    store_bytes: float
    disk_bytes: float
    # The factor from the slices' values to the operator's.
    value_scale: float
    # The factor from the estimated seconds, which are those of two fast cores for each worker, to this machine's.
    time_scale: float


class SpectrumJob:
    """The computation of the store for `request` on `graph`, at `output_location` or a default path.

    It runs within `resources`. With `overwrite`, it replaces an existing store.
    """

    def __init__(
        self,
        graph: Graph,
        request: Request,
        resources: Resources,
        output_location: str | Path | None = None,
        overwrite: bool = False,
    ) -> None:
        request.validate(graph.n)
        self.graph, self.request, self.resources = graph, request, resources
        self._scales = compute_scales(graph.adjacency, request.operator)
        self._solver_request = self._scales.reduce_request(request)
        self.key = StoreKey(graph.name, graph.fingerprint, request)
        directory = get_default_location(self.key) if output_location is None else StorageDirectory(output_location)
        self.destination = Destination(directory, self.key, output_location is not None, overwrite)
        self._staging = StagingWriter(directory, choose_node_stride(request.k + request.k_top))

    @cached_property
    def _solver_adjacency(self) -> "sp.csr_array":
        return reduce_adjacency(self.graph.adjacency, self.request.operator)

    def find_existing_spectrum(self) -> Spectrum | None:
        """Return a finished store that serves the request, or None. Without an explicit location, any store counts."""
        if spectrum := self.destination.find_finished_spectrum():
            return None if self.destination.has_leftover_staging() else spectrum
        return (
            None if self.destination.is_explicit or self.destination.overwrite else find_compatible_spectrum(self.key)
        )

    def create_plan(self) -> Plan:
        """Return the plan that `run` would execute, without writing anything."""
        self.destination.validate_destination()
        return self._prepare_driver(self._staging.read_results() if self.destination.is_resumable() else [], None)[1]

    def run(self) -> Spectrum:
        """Compute the store, and return its spectrum. If another job is computing it, wait for that one."""
        self.destination.validate_destination()
        with ExitStack() as stack:
            client = self.resources.scheduler
            if isinstance(client, str):
                client = stack.enter_context(connect_to_scheduler(client))
            # A new store is planned before its lease is created, so that a rejected request writes nothing.
            prepared = None if self._staging.directory.list_sizes() else self._prepare_driver([], client)
            lease = stack.enter_context(self._staging.create_lease())
            if not (spectrum := self.destination.find_finished_spectrum()):
                self.destination.validate_destination()
                staged_results = self._staging.recover_results(keep_results=self.destination.is_resumable())
                if staged_results:
                    log.info("Resuming: %d finished slices are kept.", len(staged_results))
                driver, plan = (
                    self._prepare_driver(staged_results, client) if staged_results or not prepared else prepared
                )
                self._staging.write_plan(self.graph.fingerprint, self.request, plan.slices)
                log.info("%s", describe_plan(plan).splitlines()[0])
                self._execute_plan(driver, plan, client, lease)
                spectrum = self.destination.open_spectrum()
            self._staging.remove(lease)
        return spectrum

    def _prepare_driver(self, staged_results: list[SliceResult], client: "Client | None") -> "tuple[Driver, Plan]":
        resources, pair_count = self.resources, self.request.k + self.request.k_top
        is_remote, available_bytes = resources.scheduler is not None or resources.is_pending_in_queue, math.inf
        # Slices are merged in this process, which may have no GPU even if the workers have one.
        device = "auto" if is_remote and resources.device != "cpu" else resources.device
        backend = create_backend(device, is_numba_worthwhile(self.graph.adjacency.nnz))
        self._solver_device = "cpu" if is_remote else backend.name
        if client and resources.device != "cpu":
            self._solver_device, available_bytes = query_worker_device(client, resources.device)
        problem = Problem(self._solver_adjacency, backend, pair_count)
        worker_count = resources.workers or (max(1, len(client.nthreads())) if client else 1)
        local_workers = 0 if is_remote else resources.workers or 0
        # Another operator may have an adjacency of its own.
        original = self.graph.adjacency
        original_bytes = (original is not problem.adjacency) * (original.data.nbytes + original.indices.nbytes)
        reserved_bytes, is_mapped = resources.reserved_bytes + original_bytes, self.destination.directory.is_local
        budget = create_budget(
            problem, pair_count, resources.memory, local_workers, reserved_bytes, available_bytes, is_mapped
        )
        reused_results = self._find_reusable_results()
        self._reuses_stores = bool(reused_results)
        driver = Driver(
            Planner(
                problem,
                budget.slice_bytes,
                worker_count,
                self.request.seed,
                resources.allow_dense,
                self._solver_device == "cpu",
            ),
            self._solver_request,
            staged_results + reused_results,
        )
        slices, seconds = self._choose_slices(driver)
        vector_bytes = self.graph.n * driver.dtype.itemsize
        store_bytes = pair_count * vector_bytes + 12 * self.graph.adjacency.nnz + 16 * self.graph.n
        staged_count = sum(spectrum_slice.estimated_pair_count for spectrum_slice in slices)
        disk_bytes = store_bytes + 1.15 * vector_bytes * staged_count
        written_bytes = sum((self.destination.directory / "eigenvectors").list_sizes().values())
        validate_disk_space(self.destination.directory, disk_bytes - written_bytes)
        peak = budget.estimate_peak_bytes(problem, slices, driver.dtype)
        is_measured = not is_remote and seconds > _MIN_SECONDS_TO_MEASURE
        # Local workers share the cores that the measurement uses.
        time_scale = measure_time_scale(problem) * worker_count if is_measured else 1.0
        return driver, Plan(
            slices, seconds + disk_bytes / 1e9, peak, store_bytes, disk_bytes, self._scales.value, time_scale
        )

    def _choose_slices(self, driver: "Driver") -> tuple[list[Slice], float]:
        """Return the slices to solve and their seconds: new ones from `driver`, or saved ones if those end sooner."""
        slices = driver.plan_slices()
        saved_slices = self._staging.read_unfinished_slices(self.request) if self.destination.is_resumable() else []
        completed = {
            saved: SliceCheckpoint(self._staging, saved).estimate_completed_fraction() for saved in saved_slices
        }

        def estimate_seconds(candidates: list[Slice]) -> float:
            remaining = [candidate.estimated_seconds * (1 - completed.get(candidate, 0)) for candidate in candidates]
            return compute_makespan(remaining, driver.planner.worker_count)

        if any(completed.values()) and all(map(driver.planner.fits_in_memory, saved_slices)):
            slices = min(slices, saved_slices, key=estimate_seconds)
        if resumed_count := sum(bool(completed.get(spectrum_slice)) for spectrum_slice in slices):
            log.info("Resuming %d slice%s from a checkpoint.", resumed_count, "s" * (resumed_count > 1))
        return slices, estimate_seconds(slices)

    def _find_reusable_results(self) -> list[SliceResult]:
        """Return the longest bottom and top ends among the other stores of this graph."""
        stores = [
            store
            for store in find_stores(self.key.fingerprint)
            if store.attributes.tol <= self.request.tol
            and store.attributes.request.seed == self.request.seed
            and store.attributes.request.operator == self.request.operator
            and not self.destination.overwrite
            and store.directory.url != self.destination.directory.url
        ]
        slice_results = []
        for top, requested_count in enumerate((self.request.k, self.request.k_top)):
            for store in sorted(stores, key=lambda store: -store.end_counts[top]) if requested_count else ():
                with suppress(CorruptDataError):
                    store.verify_checksums()
                    if store.end_counts[top]:
                        log.info(
                            "Reusing %s pairs of %s.",
                            f"{min(store.end_counts[top], requested_count):,}",
                            store.directory,
                        )
                        slice_results += [
                            slice_result for slice_result in store.get_slice_results() if slice_result.top == top
                        ]
                    break
        return slice_results

    def _execute_plan(self, driver: "Driver", plan: Plan, client: "Client | None", lease: WriterLease) -> None:
        problem, staging = (
            driver.planner.problem,
            replace(self._staging, lease_number=lease.number, reserved_bytes=plan.disk_bytes),
        )
        with ExitStack() as stack:
            if self.resources.workers and plan.slices and not client:
                client = stack.enter_context(start_local_cluster(self.resources.workers))
            workers, solve_slices = Workers(lambda: problem), partial(solve_slices_locally, problem, staging)
            if client:
                write_problem(staging, problem, driver.dtype)
                graph_key = f"{self.graph.fingerprint} {self.request.operator}"
                problem_key = graph_key, self.resources.device, self.request.k + self.request.k_top
                get_problem = partial(get_worker_problem, staging.store.url, *problem_key)
                # The workers may have no access to the other stores.
                if not self._reuses_stores:
                    workers = Workers(get_problem, partial(map_on_cluster, client), driver.planner.worker_count)
                solve_slices = partial(self._solve_on_cluster, client, staging, problem, get_problem)
            try:
                solution = driver.solve(workers, solve_slices, staging.write_vectors, plan.slices)
            except NotConvergedError:
                # Its checkpoints would tie the next run to this plan, even with more memory.
                staging.write_plan(self.graph.fingerprint, self.request, [])
                raise
            problem.release_memory()
            if client:
                # A worker may still map files of the staging area, which NFS could not then remove.
                client.run(release_worker_memory, on_error="ignore")
            finalise_store(
                workers,
                staging,
                self.graph,
                self.request,
                solution.apply_scales(self._scales),
                self._solver_device,
                self.resources.max_chunk_bytes,
                max((spectrum_slice.basis_bytes for spectrum_slice in plan.slices), default=0),
            )

    def _solve_on_cluster(
        self,
        client: "Client",
        staging: StagingWriter,
        problem: "Problem",
        get_problem: "Callable[[], Problem]",
        slices: Sequence[Slice],
    ) -> list[SliceResult]:
        """Return the results of `slices` from `client`. This process and the workers hold the graph in turns."""
        problem.release_layout()
        directory = Path(staging.store.path).parent if staging.store.is_local else None
        # In place, because the callers refer to the graph too. Another operator may have an adjacency of its own.
        for adjacency in {id(matrix): matrix for matrix in (problem.adjacency, self.graph.adjacency)}.values():
            if adjacency.nnz:
                adjacency.data, adjacency.indices = (
                    np.asarray(move_to_disk(array, directory)) for array in (adjacency.data, adjacency.indices)
                )
        slice_results = solve_slices_on_cluster(client, staging, get_problem, slices)
        client.run(release_worker_memory, on_error="ignore")
        return slice_results


def ensure_spectrum(
    graph: Graph, request: Request, resources: Resources, output_location: str | Path | None = None
) -> Spectrum:
    """Return the stored spectrum of `graph` for `request`.

    If no store has it, it is computed within `resources`, at `output_location` or a default path.
    """
    job = SpectrumJob(graph, request, resources, output_location)
    return job.find_existing_spectrum() or job.run()


def describe_plan(plan: Plan) -> str:
    """Return the estimates of `plan`, followed by one line for each slice."""
    lines = [
        f"Plan: {len(plan.slices)} slice{'s' * (len(plan.slices) != 1)}, about "
        f"{plan.time_scale * plan.seconds:,.0f} s, up to {format_size(plan.memory)} of memory, "
        f"{format_size(plan.disk_bytes)} of disk for a store of {format_size(plan.store_bytes)}."
    ]
    for spectrum_slice in sorted(plan.slices, key=lambda spectrum_slice: (spectrum_slice.top, spectrum_slice.low)):
        low, high = (min(max(value, 0), 2) for value in (spectrum_slice.low, spectrum_slice.high))
        first, last = (2 - high, 2 - low) if spectrum_slice.top else (low, high)
        span = f"λ from {plan.value_scale * first:.6g} to {plan.value_scale * last:.6g}"
        span = f"the {'top' if spectrum_slice.top else 'bottom'} end" if high - low == 2 else span
        lines.append(
            f"  {span}: about {spectrum_slice.estimated_pair_count:,} pairs by {spectrum_slice.method}"
            f"{f' on {spectrum_slice.helper_count + 1} workers' if spectrum_slice.helper_count else ''}, "
            f"{plan.time_scale * spectrum_slice.estimated_seconds:,.1f} s"
        )
    return "\n".join(lines)
