"""A stand-in for CuPy that runs on the CPU and, like CuPy, refuses to mix host and device arrays.

Its `RawKernel` compiles the real CUDA source as C++ and runs the threads one after another.
"""

import ctypes
import subprocess
import tempfile
from collections import Counter
from functools import cache
from types import SimpleNamespace

import numpy as np

# Only functions that CuPy has too.
_FUNCTIONS = """abs arange ascontiguousarray concatenate diag dot einsum empty empty_like eye matmul maximum ones sign
sqrt tril where zeros"""
_METHODS = "transpose all any argmax astype copy diagonal max ravel reshape sum view"

# The operations so far: "calls" of functions and kernels, "synchronisations", and "transferred entries".
COUNTS = Counter()


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self._data = np.asarray(data)

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion of a device array to the host")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _wrap_function(getattr(ufunc, method))(*inputs, **options)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "ndim"):
            return getattr(self._data, name)
        if name == "T":
            return DeviceArray(self._data.T)
        if name in _METHODS.split():
            return _wrap_function(getattr(self._data, name))
        raise AttributeError(name)

    def __getitem__(self, index):
        return DeviceArray(self._data[_unwrap(index)])

    def __setitem__(self, index, value):
        self._data[_unwrap(index)] = _unwrap(value)

    def __len__(self):
        return len(self._data)

    def __float__(self):
        return float(_copy_to_host(self))

    def __bool__(self):
        return bool(_copy_to_host(self))


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value._data if isinstance(value, DeviceArray) else value


def _wrap_function(function):
    def call(*arguments, **options):
        COUNTS["calls"] += 1
        result = function(*_unwrap(arguments), **{name: _unwrap(value) for name, value in options.items()})
        return tuple(map(DeviceArray, result)) if isinstance(result, tuple) else DeviceArray(result)

    return call


def _copy_to_host(array):
    COUNTS.update({"synchronisations": 1, "transferred entries": array.size})
    return array._data.copy()


def _copy_to_device(array, dtype=None):
    COUNTS["transferred entries"] += 0 if isinstance(array, DeviceArray) else np.size(array)
    return DeviceArray(np.array(array._data if isinstance(array, DeviceArray) else array, dtype))


def _to_device(array, dtype=None):
    return array if isinstance(array, DeviceArray) and dtype in (None, array.dtype) else _copy_to_device(array, dtype)


_LAUNCHER = """
#define __global__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
%s
template <class... T, size_t... I> void call(void (*kernel)(T...), void** a, std::index_sequence<I...>) {
    kernel(*(T*)a[I]...);
}
template <class... T> void call(void (*kernel)(T...), void** a) { call(kernel, a, std::index_sequence_for<T...>{}); }
extern "C" void launch(unsigned blocks, unsigned threads, void** arguments) {
    blockDim.x = threads;
    // Backwards, since a kernel may not rely on any order.
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) call(%s, arguments);
}
"""


@cache
def _compile_raw_kernel(source, name):
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        command = ["c++", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-include", "utility", "-include", "stddef.h"]
        program = _LAUNCHER % (source, name)
        subprocess.run([*command, "-xc++", "-", "-o", library.name], input=program.encode(), check=True)
        launch = ctypes.CDLL(library.name).launch

    def run(grid, block, arguments):
        # As in CuPy, an array is passed as its address whatever its strides, and a scalar as its own bytes.
        assert all(argument.flags.c_contiguous for argument in _unwrap(arguments))
        values = [np.array(a._data.ctypes.data if isinstance(a, DeviceArray) else a) for a in arguments]
        COUNTS["calls"] += 1
        launch(*grid, *block, (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)))

    return run


def create_module():
    return SimpleNamespace(
        **{name: _wrap_function(getattr(np, name)) for name in _FUNCTIONS.split()},
        array=_copy_to_device,
        asarray=_to_device,
        asnumpy=_copy_to_host,
        linalg=SimpleNamespace(eigh=_wrap_function(np.linalg.eigh)),
        get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
        RawKernel=_compile_raw_kernel,
        cuda=SimpleNamespace(
            runtime=SimpleNamespace(getDeviceCount=lambda: 1), Device=lambda: SimpleNamespace(mem_info=(8e9, 8e9))
        ),
    )
