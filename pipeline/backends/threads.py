"""Limits on BLAS's threads while Numba's threads are working.

The idle threads of both pools spin, so on few cores each pool starves the other: one small `eigh` between two sparse
steps halves the solver's speed. BLAS therefore runs on one thread, except for large operations.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_LARGE_MULTIPLY_ADDS = 3e9
_saved_thread_counts: list[int] = []


def _get_blas_controller() -> ThreadpoolController:
    return _find_blas_libraries("scipy.linalg" in sys.modules)


@cache
def _find_blas_libraries(_has_scipy_blas: bool) -> ThreadpoolController:
    """Return the controller of the loaded libraries. The argument repeats the search once SciPy's is among them."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread inside the context."""
    _saved_thread_counts.append(max((library["num_threads"] for library in _get_blas_controller().info()), default=1))
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _saved_thread_counts.pop()


@contextmanager
def restore_blas_threads(multiply_adds: float) -> Iterator[None]:
    """Inside `limit_blas_threads`, restore the thread count if the work of `multiply_adds` is large."""
    is_large = _saved_thread_counts and multiply_adds >= _LARGE_MULTIPLY_ADDS
    with _get_blas_controller().limit(limits=_saved_thread_counts[0]) if is_large else nullcontext():
        yield
