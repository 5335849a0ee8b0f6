"""Run `jobs.run` on one worker, with the plan for all the job's workers, and record the times and sizes of its tasks.

Workers preload this module, which pins each to one core. They append their tasks to $TRACE_FILE, if that is set.
"""

import json
import os
import time
from collections.abc import Callable
from itertools import cycle
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np

from pipeline.common.storage import StorageDirectory
from pipeline.compute import tasks
from pipeline.compute.cluster import start_local_cluster
from pipeline.compute.helpers import Helpers
from pipeline.compute.worker_state import release_worker_memory
from pipeline.solver.operators.row_map import PART_COUNTS, RowMap


class _Tracer:
    """A task is a list of steps. Each has work that cannot be shared, bytes to or from the store, and then a block."""

    def __init__(self, path: str, is_shared: bool) -> None:
        self._path, self._is_shared = path, is_shared
        self._part_counts = cycle(PART_COUNTS if is_shared else [1])
        self._steps: list[dict[str, Any]] = []
        self._started, self._byte_counts = 0.0, list[int]()
        self._map_numbers = WeakKeyDictionary[RowMap, int]()

    def trace_task(self, run_task: Callable[..., Any]) -> Callable[..., Any]:
        def run_traced(first: Any, *others: Any) -> Any:
            self._steps, self._started = [], time.perf_counter()
            started, result = self._started, run_task(first, *others)
            self._end_step()
            kind = first.func.__name__ if hasattr(first, "func") else "slice"
            if self._is_shared and kind == "slice":
                # The next slice would run on another worker, which has yet to load the graph and touch its memory.
                release_worker_memory()
            with open(self._path, "a") as file:
                task = {"kind": kind, "seconds": time.perf_counter() - started, "steps": self._steps}
                print(json.dumps(task), file=file)
            return result

        return run_traced

    def count_bytes(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def run_counted(directory: StorageDirectory, name: str, first: Any, *others: Any, **options: Any) -> Any:
            result = method(directory, name, first, *others, **options)
            self._byte_counts.append((first if isinstance(first, np.ndarray) else result).nbytes)
            return result

        return run_counted

    def run_map(self, row_map: RowMap, block: np.ndarray, out: np.ndarray) -> None:
        """Map `block` in 1, 2 or 4 parts in turn, so that the replay knows the time of each size of part."""
        self._end_step()
        step_count = -(-len(block) // row_map.row_step)
        part_steps = -(-step_count // next(self._part_counts))
        for row in range(0, len(block), size := part_steps * row_map.row_step):
            row_map.apply(block[row : row + size], out[row : row + size])
        seconds, self._started = time.perf_counter() - self._started, time.perf_counter()
        self._steps[-1]["block"] = {
            "map": self._map_numbers.setdefault(row_map, len(self._steps)),
            "steps": step_count,
            "part_steps": part_steps,
            "bytes": block.nbytes + out.nbytes,
            "seconds": seconds,
        }

    def _end_step(self) -> None:
        now, byte_counts, self._byte_counts = time.perf_counter(), self._byte_counts, []
        self._steps.append({"seconds": now - self._started, "store_bytes": sum(byte_counts)})
        self._started = now


def dask_setup(worker: Any) -> None:
    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [cores[-1 - worker.name % len(cores)]])
    if path := os.environ.get("TRACE_FILE"):
        tracer = _Tracer(path, os.environ["TRACE_WORKERS"] != "1")
        for owner, name, wrap in (
            (tasks, "_solve_on_worker", tracer.trace_task),
            (tasks, "_run_task", tracer.trace_task),
            (StorageDirectory, "read_chunk", tracer.count_bytes),
            (StorageDirectory, "write_chunk", tracer.count_bytes),
            (Helpers, "run_map", lambda _: tracer.run_map),
        ):
            setattr(owner, name, wrap(getattr(owner, name)))


if __name__ == "__main__":
    from jobs.run import main

    with patch("jobs.clusters.startup.start_local_cluster", lambda _, cores: start_local_cluster(1, cores)):
        main()
