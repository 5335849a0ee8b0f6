"""Threads for work that releases the interpreter's lock, such as copying arrays and writing files."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

# Each thread holds temporaries, and more would only wait for the memory or the disk.
THREAD_COUNT = min(4, os.cpu_count() or 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_thread_count: int = THREAD_COUNT
) -> list[Result]:
    """Return `function` of each of `items`, in their order, from at most `max_thread_count` threads."""
    pool = ThreadPoolExecutor(min(max_thread_count, THREAD_COUNT))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
