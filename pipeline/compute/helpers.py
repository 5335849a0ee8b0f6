"""Idle workers help with a slice: each filters some vectors of a Lanczos block, or rotates some nodes of the basis.

A helper keeps no state, and computes what the slice's own worker would. So it may come, go or be late at any time, and
a part that does not return soon is computed again.
"""

import copy
import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
from distributed import Client, Future, get_worker

from pipeline.compute.worker_state import run_exclusively
from pipeline.solver.cost_model import NETWORK_BYTES_PER_SECOND
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.row_map import PART_COUNTS, RowMap

log = logging.getLogger(__name__)

# The time for a task to pass through the scheduler and back.
_LATENCY_SECONDS = 0.02
# A block is shared only if its work takes this many times as long as sending it both ways.
_MIN_TRANSFER_RATIO = 4


def choose_part_count(step_count: int, byte_count: int, seconds: float, idle_count: int) -> int:
    """Return into how many parts to split a block of `step_count` smallest parts, given `idle_count` helpers.

    The block and its image have `byte_count` bytes, and one worker needs `seconds` for it.
    """
    if seconds < _MIN_TRANSFER_RATIO * (_LATENCY_SECONDS + byte_count / NETWORK_BYTES_PER_SECOND):
        return 1
    return max(count for count in PART_COUNTS if count <= max(1, min(idle_count + 1, step_count)))


class Helpers:
    """The other workers of the cluster on which this task runs. They get their problem from `get_problem`."""

    def __init__(self, get_problem: Callable[[], Problem]) -> None:
        self._get_problem = get_problem
        # For each map: the latest time of one row on this worker, and its remote function as data on the cluster.
        self._row_seconds, self._functions = WeakKeyDictionary[RowMap, float](), WeakKeyDictionary[RowMap, Future]()
        # A late part is kept, so that the scheduler shows its worker as busy until it ends.
        self._late_parts: dict[str, Future] = {}
        self._miss_counts, self._retry_times = Counter[str](), dict[str, float]()

    def run_map(self, row_map: RowMap, block: np.ndarray, out: np.ndarray) -> None:
        """Apply `row_map` to `block`, with the result in `out`."""
        parts = []
        try:
            parts = self._submit_parts(row_map, block, out)
        except Exception as error:
            # Whatever fails on the network or on a helper, this worker can do the work. A real error then recurs.
            log.debug("No part could be handed out: %r", error)
        own_count, started = parts[0][0].start if parts else len(block), time.monotonic()
        row_map.apply(block[:own_count], out[:own_count])
        seconds = time.monotonic() - started
        self._row_seconds[row_map] = seconds / own_count
        # Waiting any longer would cost more than computing a part here.
        deadline = time.monotonic() + seconds + 2 * _LATENCY_SECONDS
        for rows, address, future in parts:
            try:
                out[rows] = future.result(max(deadline - time.monotonic(), seconds / 2))
                self._miss_counts[address] = 0
            except Exception as error:
                log.debug("%s did not return its part: %r", address, error)
                # The first miss is usually the helper's start-up. After further ones, the pause doubles.
                self._retry_times[address] = time.monotonic() + 4 * seconds * (2 ** self._miss_counts[address] - 1)
                self._miss_counts[address] += 1
                self._late_parts[address] = future
                row_map.apply(block[rows], out[rows])

    def close(self) -> None:
        """Disconnect from the scheduler, which then cancels the late parts."""
        if "_client" in self.__dict__:
            with suppress(OSError):
                self._client.close()

    @cached_property
    def _client(self) -> Client:
        worker = get_worker()
        # `get_client` would fail on a worker that has been given only its own TLS keys.
        security, keys = copy.copy(worker.security), worker.security.get_tls_config_for_role("worker")
        for name in ("cert", "key"):
            setattr(security, f"tls_client_{name}", keys[name])
        return Client(
            worker.scheduler.address, loop=worker.loop, security=security, set_as_default=False, direct_to_workers=True
        )

    def _submit_parts(self, row_map: RowMap, block: np.ndarray, out: np.ndarray) -> list[tuple[slice, str, Future]]:
        """Hand all parts of `block` but the first to idle workers, and return each one's rows, worker and future."""
        step_count, seconds = -(-len(block) // row_map.row_step), self._row_seconds.get(row_map, 0) * len(block)
        count_parts = partial(choose_part_count, step_count, block.nbytes + out.nbytes, seconds)
        if count_parts(max(PART_COUNTS)) == 1:
            return []
        tasks, now = self._client.processing(), time.monotonic()
        idle = [address for address in tasks if not tasks[address] and self._retry_times.get(address, 0) <= now]
        if (part_count := count_parts(len(idle))) == 1:
            return []
        size = -(-step_count // part_count) * row_map.row_step
        parts = [slice(first, first + size) for first in range(size, len(block), size)]
        # Scattering within a task only registers the data. Each helper fetches it from this worker.
        if row_map not in self._functions:
            self._functions[row_map] = self._client.scatter(row_map.apply_remotely, hash=False)
        inputs = self._client.scatter([np.copy(block[rows]) for rows in parts], hash=False)
        submit_part = partial(self._client.submit, _run_part, self._get_problem, self._functions[row_map], pure=False)
        # A random choice makes it rare that two slices take the same worker at once.
        return [
            (rows, address, submit_part(part, out.shape[1], workers=[address]))
            for rows, address, part in zip(parts, random.sample(idle, len(parts)), inputs, strict=True)
        ]


def _run_part(
    get_problem: Callable[[], Problem], apply_map: Callable[..., object], part: np.ndarray, width: int
) -> np.ndarray:
    """Return the image of `part` under `apply_map`, which has `width` columns."""
    with run_exclusively():
        backend = (problem := get_problem()).backend
        out = backend.xp.empty_like(block := backend.xp.asarray(part), shape=(len(part), width))
        apply_map(problem, block, out)
        return backend.to_host(out)
