"""The tasks of a spectrum, locally or on Dask. A slice's task stages its result, so no vector reaches the scheduler."""

__lazy_modules__ = ["dask", "distributed", "pipeline.compute.helpers"]

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
from distributed import KilledWorker, as_completed

from pipeline.backends.registry import create_backend
from pipeline.common.errors import Parameter, SolverError, is_network_error
from pipeline.common.progress import ProgressBar
from pipeline.compute.helpers import Helpers
from pipeline.compute.worker_state import run_exclusively
from pipeline.solver.datatypes.slices import Slice, SliceResult
from pipeline.solver.lanczos.slice_solver import solve_slice
from pipeline.solver.operators.problem import Problem
from pipeline.store.checkpoint import SliceCheckpoint
from pipeline.store.staging import StagingWriter

if TYPE_CHECKING:
    from distributed import Client, Future

# The number of workers that a slice's plan counts on, for clusters that grow on demand.
WORKER_COUNT_ANNOTATION = "worker_count"
_MAX_RETRIES = 3


def solve_slices_locally(problem: Problem, staging: StagingWriter, slices: Sequence[Slice]) -> list[SliceResult]:
    """Return the results of `slices` of `problem`, solved in turn in this process and written to `staging`."""
    with _create_progress_bar(slices) as bar:
        for spectrum_slice in slices:
            end = bar.n + spectrum_slice.estimated_seconds
            _solve_and_stage(problem, staging, spectrum_slice, partial(_advance_bar, bar, spectrum_slice, end))
            bar.update(end - bar.n)
    return [staging.read_result(spectrum_slice.name) for spectrum_slice in slices]


def _advance_bar(bar: ProgressBar, spectrum_slice: Slice, end: float, vector_count: int) -> None:
    """Advance `bar` by the share of `vector_count` Lanczos vectors in `spectrum_slice`, but not beyond `end`."""
    fraction = 0.85 * vector_count / max(spectrum_slice.estimated_vector_count, 1)
    bar.update(min(end - bar.n, fraction * spectrum_slice.estimated_seconds))


def solve_slices_on_cluster(
    client: "Client", staging: StagingWriter, get_problem: Callable[[], Problem], slices: Sequence[Slice]
) -> list[SliceResult]:
    """Return the results of `slices`, solved by the workers of `client` and written to `staging`.

    `get_problem` runs on the workers.
    """

    def submit_slice(spectrum_slice: Slice) -> "Future":
        with dask.annotate(**{WORKER_COUNT_ANNOTATION: 1 + spectrum_slice.helper_count}):
            arguments = staging, get_problem, spectrum_slice
            return client.submit(_solve_on_worker, *arguments, pure=False, priority=spectrum_slice.estimated_seconds)

    with _create_progress_bar(slices) as bar:
        for index, _ in _iterate_results(client, submit_slice, slices):
            bar.update(slices[index].estimated_seconds)
    return [staging.read_result(spectrum_slice.name) for spectrum_slice in slices]


def map_on_cluster(client: "Client", function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Yield `function` of each of `items`, in their order, from the workers of `client`."""

    def submit_item(item: Any) -> "Future":
        # Dask would search an argument for futures, and rebuild its containers.
        return client.submit(partial(_run_task, function, item), pure=False)

    results, next_index = {}, 0
    for index, result in _iterate_results(client, submit_item, list(items)):
        results[index] = result
        while next_index in results:
            yield results.pop(next_index)
            next_index += 1


def _iterate_results(
    client: "Client", submit: Callable[[Any], "Future"], items: Sequence[Any]
) -> Iterator[tuple[int, Any]]:
    """`submit` each of `items` to `client`, and yield its index and its result when it ends."""
    indices, failure_counts = {submit(item): index for index, item in enumerate(items)}, Counter[int]()
    completed_futures = as_completed(indices, loop=client.loop)
    try:
        for future in completed_futures:
            index, error = indices[future], future.exception()
            if error and is_network_error(error) and failure_counts[index] < _MAX_RETRIES:
                # A worker that has lost the store for a while can resume, and so can any other.
                failure_counts[index] += 1
                indices[retry := submit(items[index])] = index
                completed_futures.add(retry)
            else:
                yield index, future.result()
                # Otherwise Dask would run the task again if its worker were lost.
                del indices[future]
                future.release()
    except KilledWorker as error:
        raise SolverError(
            "Workers were killed repeatedly on one task, most likely for lack of memory. "
            "Run the command again with a smaller ",
            Parameter("memory"),
            "; the finished slices are kept.",
        ) from error
    except CancelledError as error:
        raise SolverError("The connection to the scheduler was lost. Run the command again.") from error
    finally:
        client.cancel(list(indices))


def _run_task(function: Callable[[Any], Any], item: Any) -> Any:
    with run_exclusively():
        return function(item)


def _solve_on_worker(staging: StagingWriter, get_problem: Callable[[], Problem], spectrum_slice: Slice) -> None:
    with run_exclusively(), closing(Helpers(get_problem)) as helpers, ExitStack() as stack:
        # A GPU filters a block faster than a network carries it.
        if (problem := get_problem()).backend.name == "cpu":
            stack.callback(setattr, problem, "run_map", problem.run_map)
            problem.run_map = helpers.run_map
        _solve_and_stage(problem, staging, spectrum_slice)


def _solve_and_stage(
    problem: Problem, staging: StagingWriter, spectrum_slice: Slice, report_progress: Callable[[int], object] = int
) -> None:
    checkpoint = SliceCheckpoint(staging, spectrum_slice)
    staging.commit_result(
        spectrum_slice.name,
        solve_slice(
            problem, spectrum_slice, staging.write_vectors, report_progress=report_progress, checkpoint=checkpoint
        ),
    )


def query_worker_device(client: "Client", device: str) -> tuple[str, float]:
    """Return the name and the memory of the back end that `device` selects on the workers of `client`."""
    return client.submit(_describe_device, device, pure=False).result()


def _describe_device(name: str) -> tuple[str, float]:
    backend = create_backend(name)
    return backend.name, backend.get_memory_bytes()


def _create_progress_bar(slices: Sequence[Slice]) -> ProgressBar:
    text = f"Solving {len(slices)} slice{'s' * (len(slices) > 1)}"
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    # A terminal gets frequent updates, and a log file occasional ones.
    interval = 0.1 if os.isatty(2) else 20
    total = sum(spectrum_slice.estimated_seconds for spectrum_slice in slices) * (1 + 1e-9) + 1e-9
    return ProgressBar(
        desc=text, total=total, bar_format=bar_format, leave=False, mininterval=interval, maxinterval=60, delay=0.5
    )
