"""Ways to avoid imports that take longer than a small command's work."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib.util import LazyLoader, find_spec, module_from_spec
from typing import Any

# For a graph with up to this many entries, Numba takes longer to start than it saves.
_MAX_INTERPRETED_ENTRIES = 20_000


def is_numba_worthwhile(entry_count: int) -> bool:
    """Return whether Numba is imported already, or a graph of `entry_count` entries justifies its start-up."""
    return entry_count > _MAX_INTERPRETED_ENTRIES or "numba" in sys.modules


def compile_if_worthwhile(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` of arrays, run by Numba if their size justifies that, and otherwise by the interpreter."""

    @cache
    def compile_function() -> Any:
        import numba

        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)

    @wraps(function)
    def call_function(*arrays: Any) -> Any:
        is_compiled = is_numba_worthwhile(max(array.size for array in arrays))
        return (compile_function() if is_compiled else function)(*arrays)

    return call_function


def defer_numpy_extras() -> None:
    """Make NumPy's large unused packages load on first use. Importing SciPy would load them all."""
    import numpy as np

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            sys.modules[spec.name] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)
