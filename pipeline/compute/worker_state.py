"""What a Dask worker keeps between tasks."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pipeline.backends.registry import create_backend
from pipeline.common.resources import keep_freed_memory
from pipeline.common.storage import StorageDirectory
from pipeline.solver.operators.problem import Problem
from pipeline.store.staged_problem import read_problem
from pipeline.store.staging import StagingArea

_TASK_LOCK = threading.Lock()


@contextmanager
def run_exclusively() -> Iterator[None]:
    """Run a task of the solver. A worker's tasks share one buffer and one memory budget, so they take turns."""
    with _TASK_LOCK:
        keep_freed_memory()
        yield


@lru_cache(maxsize=1)
def get_worker_problem(store: str, _graph_key: str, device: str, pair_count: int) -> Problem:
    """Return the problem that is staged in `store`, on `device` and for `pair_count` pairs."""
    return read_problem(StagingArea(StorageDirectory(store)), create_backend(device), pair_count)


def release_worker_memory() -> None:
    """Free the problem that this worker caches between tasks."""
    get_worker_problem.cache_clear()
    gc.collect()
