"""Preloaded by a queue's workers. A worker that is closed during a task can hang, and would keep its node."""

import signal

GRACE_SECONDS = 20


def dask_teardown(_worker: object) -> None:
    """Schedule the end of this process. Dask calls this when the worker closes."""
    # Nothing handles this signal, so it ends the process.
    signal.alarm(GRACE_SECONDS)
