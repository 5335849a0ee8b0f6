"""The choice of back end for a device name."""

__lazy_modules__ = ["pipeline.backends.cpu.backend"]

from pipeline.backends import cuda
from pipeline.backends.array_backend import ArrayBackend
from pipeline.backends.base import Backend
from pipeline.backends.cpu.backend import CpuBackend
from pipeline.common.errors import InputError, Parameter


def create_backend(device: str, uses_numba: bool = True) -> Backend:
    """Return the back end for `device`: "cpu", "cuda", or "auto", which is CUDA if CuPy finds a GPU.

    Unless `uses_numba`, the CPU's is the one that starts at once.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(Parameter("device", device), " is not a device. Choose auto, cpu or cuda.")
    if device != "cpu":
        cuda_error = cuda.get_cuda_error()
        if cuda_error is None:
            return cuda.CudaBackend()
        if device == "cuda":
            raise InputError(f"The solver cannot use CUDA: {cuda_error} Or set ", Parameter("device", "cpu"), ".")
    return CpuBackend() if uses_numba else ArrayBackend()
