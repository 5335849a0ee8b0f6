"""Matrix products in a chosen precision, through the fastest available library."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.backends.threads import limit_blas_threads
from specformer.ops.threads import run_in_parts

# PyTorch sends float32 products to MKL, which on AMD processors runs at under half the speed of its own oneDNN.
_HAS_ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_SMALL_PRODUCT, _MIN_ROWS_FOR_THREADS = 1 << 21, 8192
# Dense multiply-adds that take as long as a sparse one.
_DENSE_SPEED_RATIO = 4
_use_numpy = ContextVar("through_numpy", default=False)


@contextmanager
def use_dynamic_shapes() -> Iterator[None]:
    """Send CPU products to NumPy's BLAS inside the context, because oneDNN compiles a kernel for each new shape.

    PyTorch is limited to one thread, since the idle threads of two pools would spin against each other.
    """
    mkldnn: Any = torch.backends.mkldnn
    threads, enabled, token = torch.get_num_threads(), mkldnn.enabled, _use_numpy.set(True)
    torch.set_num_threads(1)
    mkldnn.enabled = False
    try:
        yield
    finally:
        mkldnn.enabled = enabled
        torch.set_num_threads(threads)
        _use_numpy.reset(token)


def multiply_matrices(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return left @ right + bias, outside autograd."""
    if _use_numpy.get() and left.is_cpu:
        out = left.new_empty(len(left), right.shape[1])
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=out.numpy())
        return out if bias is None else out.add_(bias)
    if _HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32 and left.numel() * right.shape[1] > _SMALL_PRODUCT:
        # oneDNN would first copy an operand that is not row-major.
        if bias is None and not left.is_contiguous() and left.T.is_contiguous():
            # Threads of a second pool spin against PyTorch's, which only a long product or a slow MKL justifies.
            is_threaded = _HAS_AVX512 or len(right) >= _MIN_ROWS_FOR_THREADS
            return _multiply_transposed(left.T, right) if is_threaded else left @ right
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), weight, bias, "none", [], "")
    return left @ right if bias is None else torch.addmm(bias, left, right)


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return left.T @ right for tall float32 matrices. Each thread sums over its own rows, with NumPy's BLAS."""
    left_rows, right_rows, sums = left.detach().numpy(), right.detach().contiguous().numpy(), {}

    def multiply_part(index: int, count: int) -> None:
        part = slice(len(left) * index // count, len(left) * (index + 1) // count)
        sums[index] = right_rows[part].T @ left_rows[part]

    with limit_blas_threads():
        run_in_parts(left.numel() * right.shape[1] // _DENSE_SPEED_RATIO, multiply_part)
    return torch.from_numpy(np.ascontiguousarray(np.sum([sums[index] for index in sorted(sums)], axis=0).T))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, precision: torch.dtype, bias: Tensor | None) -> Tensor:
        rounded = left.to(precision), right.to(precision)
        context.save_for_backward(*rounded)
        return multiply_matrices(*rounded, bias).to(right.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, Tensor | None]:  # type: ignore[override]
        left, right = context.saved_tensors
        rounded = gradient.to(left.dtype)
        return (
            multiply_matrices(rounded, right.T).to(gradient.dtype) if context.needs_input_grad[0] else None,
            multiply_matrices(left.T, rounded).to(gradient.dtype) if context.needs_input_grad[1] else None,
            None,
            gradient.sum(0) if context.needs_input_grad[3] else None,
        )


def compute_product(left: Tensor, right: Tensor, precision: torch.dtype | None = None) -> Tensor:
    """Return left @ right in the type of `right`, with both rounded to `precision`, forward and backward."""
    return _Product.apply(left, right, precision or right.dtype, None)


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return rows @ weight.T + bias. Batched `rows` take PyTorch's own path, which also works under `vmap`."""
    return (
        _Product.apply(rows, weight.T, weight.dtype, bias)
        if rows.ndim == 2
        else torch.nn.functional.linear(rows, weight, bias)
    )


class Linear(torch.nn.Linear):
    """A linear layer whose weights start from N(0, 0.01²) and whose bias starts at zero, as in the paper."""

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight, std=0.01)
        torch.nn.init.zeros_(self.bias)

    def forward(self, rows: Tensor) -> Tensor:
        return apply_linear(rows, self.weight, self.bias)
