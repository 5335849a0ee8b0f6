"""Kernels that run on Numba's threads.

Numba needs about a second to compile each parallel function. So there is only one, which calls a kernel by its address,
and all kernels have one signature: (the arrays' addresses, numbers, the part's index, its begin, its end).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

_SIGNATURE = types.void(types.CPointer(types.voidptr), types.CPointer(types.float64), *[types.intp] * 3)


def compile_kernel(*variant: object) -> Callable[[Callable[..., None]], Any]:
    """Return a decorator that compiles a kernel. `variant` lists the constants that the kernel's closure holds."""

    def compile_function(function: Callable[..., None]) -> Any:
        # Cached code is linked by name, so each variant needs its own.
        function.__qualname__ = "_".join([function.__name__, *map(str, variant)])
        return numba.cfunc(_SIGNATURE, cache=True, error_model="numpy")(function)

    return compile_function


def run_kernel(kernel: Any, bounds: np.ndarray, arrays: Sequence[np.ndarray], numbers: Sequence[float]) -> None:
    """Call `kernel` with the C-ordered `arrays` and `numbers`, on one thread for each interval between `bounds`."""
    assert all(array.flags.c_contiguous for array in arrays)
    _run_parts(kernel.address, np.array([array.ctypes.data for array in arrays]), np.array(numbers, float), bounds)


@intrinsic
def _call_kernel(_: Any, address: Any, arrays: Any, numbers: Any, part: Any, begin: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (1, 2)]
        values = [*pointers, *arguments[3:]]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), values)

    return types.none(types.intp, arrays, numbers, *[types.intp] * 3), generate


@numba.njit(cache=True, nogil=True, parallel=True)
def _run_parts(address, arrays, numbers, bounds):  # type: ignore[no-untyped-def]
    if len(bounds) == 2:
        _call_kernel(address, arrays, numbers, 0, bounds[0], bounds[1])
    else:
        for part in numba.prange(len(bounds) - 1):
            _call_kernel(address, arrays, numbers, part, bounds[part], bounds[part + 1])
