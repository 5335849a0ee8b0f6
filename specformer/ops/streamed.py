"""Dense features that are multiplied one block of rows at a time, from the disk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.common.mapped_arrays import release_pages
from specformer.ops.dropout import draw_key, drop_range
from specformer.ops.products import multiply_matrices

BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True)
class StreamedMatrix:
    """The float32 `values` from `move_to_disk`, with dropout of probability `p` by the hash `key`."""

    values: np.memmap
    p: float = 0.0
    key: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def apply_dropout(self, p: float) -> "StreamedMatrix":
        """Return this matrix with dropout of probability `p`. The mask is that of a tensor on the CPU."""
        return replace(self, p=p, key=draw_key())

    def iterate_blocks(self, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
        """Yield (rows, their values on `device`) for consecutive blocks."""
        (row_count, width), flat = self.shape, torch.from_numpy(self.values).view(-1)
        for first in range(0, row_count, stride := max(1, BLOCK_ENTRIES // width)):
            begin, end = first * width, min(first + stride, row_count) * width
            block = drop_range(flat, begin, end, self.p, self.key) if self.p else flat[begin:end]
            yield slice(first, first + stride), block.view(-1, width).to(device)
            release_pages(self.values)

    def __matmul__(self, weight: Tensor) -> Tensor:
        return _StreamedProduct.apply(weight, self)


class _StreamedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, matrix: StreamedMatrix) -> Tensor:
        context.matrix, out = matrix, weight.new_empty(matrix.shape[0], weight.shape[1])
        for rows, block in matrix.iterate_blocks(weight.device):
            out[rows] = multiply_matrices(block, weight)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        total = gradient.new_zeros(context.matrix.shape[1], gradient.shape[1])
        for rows, block in context.matrix.iterate_blocks(gradient.device):
            total += multiply_matrices(block.T, gradient[rows])
        return total, None
