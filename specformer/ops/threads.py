"""Threads for the trainer's CPU kernels. Numba's own would spin against PyTorch's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

# Below this many multiply-adds, starting a thread costs more than it saves.
_MIN_WORK_PER_THREAD = 10_000_000


def run_in_parts(work: int, run_part: Callable[[int, int], None]) -> None:
    """Call `run_part(index, count)` for each of as many parts as `work`, in multiply-adds, and the threads justify."""
    if (count := min(torch.get_num_threads(), work // _MIN_WORK_PER_THREAD)) <= 1:
        run_part(0, 1)
        return
    with ThreadPoolExecutor(count - 1) as pool:
        futures = [pool.submit(run_part, index, count) for index in range(1, count)]
        run_part(0, count)
    for future in futures:
        future.result()
