"""Simulate a cluster by replaying the tasks that `benchmarks.tracing` recorded.

Each worker has a link of 10 Gbit/s, and the store has one or several. Nothing overlaps within a worker.
"""

import heapq
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from distributed import get_client

from pipeline.compute.cluster import start_local_cluster
from pipeline.compute.helpers import choose_part_count
from pipeline.solver.cost_model import NETWORK_BYTES_PER_SECOND

type Task = dict[str, Any]


@dataclass(frozen=True)
class TransferCost:
    """The cost of Dask and TLS for sending an array to another worker and getting it back."""

    latency: float
    seconds_per_byte: float


def measure_transfer_cost() -> TransferCost:
    """Return the cost of a round trip between two workers on this machine."""

    def time_round_trip(address: str, byte_count: int) -> float:
        client, array, seconds = get_client(), np.ones(byte_count, np.uint8), []
        for _ in range(15):
            started = time.perf_counter()
            client.submit(np.asarray, client.scatter(array, hash=False), workers=[address], pure=False).result()
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds)

    with start_local_cluster(2, 1) as client:
        owner, helper = client.nthreads()
        small, large = (client.submit(time_round_trip, helper, size, workers=[owner]).result() for size in (1, 10**7))
    return TransferCost(small, (large - small) / (2 * 10**7))


class _Phase:
    """Tasks that run side by side on `worker_count` workers."""

    def __init__(self, worker_count: int, store_link_count: int, transfer: TransferCost) -> None:
        self._now, self._idle_count, self._transfer = 0.0, worker_count, transfer
        self._link_free_times = [0.0] * store_link_count

    def run_tasks(self, tasks: list[Task]) -> float:
        """Return when the last of `tasks` ends. They start in their order."""
        waiting, running = list(map(self._iterate_waits, tasks)), list[tuple[float, int, Iterator[float]]]()
        while waiting or running:
            while waiting and self._idle_count:
                self._idle_count -= 1
                heapq.heappush(running, (self._now, len(waiting), waiting.pop(0)))
            self._now, number, waits = heapq.heappop(running)
            if (seconds := next(waits, None)) is None:
                self._idle_count += 1
            else:
                heapq.heappush(running, (self._now + seconds, number, waits))
        return self._now

    def _iterate_waits(self, task: Task) -> Iterator[float]:
        step_seconds, seen_maps = _average_step_seconds(task), set[int]()
        for step in task["steps"]:
            yield step["seconds"]
            if step["store_bytes"]:
                end = max(self._now, self._link_free_times[0]) + step["store_bytes"] / NETWORK_BYTES_PER_SECOND
                heapq.heapreplace(self._link_free_times, end)
                yield end - self._now
            if block := step.get("block"):
                step_count, get_seconds = block["steps"], partial(_get_part_seconds, step_seconds[block["map"]])
                # A map's first block is never shared, since its time is not known yet.
                idle_count = self._idle_count * (block["map"] in seen_maps)
                seen_maps.add(block["map"])
                part_count = choose_part_count(step_count, block["bytes"], get_seconds(step_count), idle_count)
                # All parts pass through the link and the core of the slice's own worker, in turn.
                seconds_per_byte = max(self._transfer.seconds_per_byte, 1 / NETWORK_BYTES_PER_SECOND)
                transfer_seconds = block["bytes"] * (1 - 1 / part_count) * seconds_per_byte
                self._idle_count -= part_count - 1
                yield (
                    get_seconds(-(-step_count // part_count))
                    + transfer_seconds
                    + self._transfer.latency * (part_count > 1)
                )
                self._idle_count += part_count - 1


def _average_step_seconds(task: Task) -> dict[int, dict[int, float]]:
    """Return the mean time of a smallest part in `task`, for each map and each size of part."""
    totals = defaultdict[int, Any](lambda: defaultdict(lambda: np.zeros(2)))
    for block in filter(None, (step.get("block") for step in task["steps"])):
        totals[block["map"]][block["part_steps"]] += block["seconds"], block["steps"]
    return {
        number: {size: seconds / count for size, (seconds, count) in sums.items()} for number, sums in totals.items()
    }


def _get_part_seconds(step_seconds: dict[int, float], size: int) -> float:
    return size * step_seconds[min(step_seconds, key=lambda measured: abs(measured - size))]


def replay_run(
    tasks: list[Task], seconds: float, worker_count: int, store_link_count: int, transfer: TransferCost
) -> float:
    """Return the time on `worker_count` workers of a run of `seconds` with these `tasks`. The rest of it is serial."""
    phases = (list(group) for _, group in groupby(tasks, lambda task: task["kind"]))
    parallel_seconds = sum(_Phase(worker_count, store_link_count, transfer).run_tasks(phase) for phase in phases)
    return seconds - sum(task["seconds"] for task in tasks) + parallel_seconds
