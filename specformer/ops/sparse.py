"""A constant sparse matrix that multiplies dense ones quickly, forward and backward."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from specformer.ops.csr_kernel import multiply_csr


@dataclass(frozen=True)
class SparseMatrix:
    """CSR, with the transpose's structure too, because PyTorch would sort the entries in every backward pass."""

    shape: tuple[int, int]
    values: Tensor
    structure: tuple[Tensor, Tensor]
    transposed_structure: tuple[Tensor, Tensor]
    # None for a symmetric matrix.
    transposed_order: Tensor | None

    @cached_property
    def transposed_values(self) -> Tensor:
        return self.values if self.transposed_order is None else self.values.index_select(0, self.transposed_order)

    def replace_values(self, values: Tensor) -> "SparseMatrix":
        """Return a matrix with the same structure and these `values`."""
        return replace(self, values=values)

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.ndim != 2 or len(dense) != self.shape[1]:
            raise ValueError(f"A matrix of shape {self.shape} cannot multiply one of shape {tuple(dense.shape)}.")
        return _Product.apply(dense, self)


def create_sparse_matrix(
    matrix: sp.csr_array, device: torch.device, dtype: torch.dtype = torch.float32, is_symmetric: bool = False
) -> SparseMatrix:
    """Return `matrix` on `device`, with the type `dtype`. If it `is_symmetric`, it serves as its own transpose."""

    def convert_structure(csr: sp.csr_array) -> tuple[Tensor, Tensor]:
        index_dtype = torch.int32 if csr.nnz < 2**31 else torch.int64
        return torch.tensor(csr.indptr, dtype=index_dtype, device=device), torch.tensor(
            csr.indices, dtype=index_dtype, device=device
        )

    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    values, structure = torch.tensor(matrix.data, dtype=dtype, device=device), convert_structure(matrix)
    if is_symmetric:
        return SparseMatrix(matrix.shape, values, structure, structure, None)
    indices = sp.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), shape=matrix.shape).T.tocsr()
    order = torch.tensor(indices.data, device=device)
    return SparseMatrix(matrix.shape, values, structure, convert_structure(indices), order)


def _multiply_csr(structure: tuple[Tensor, Tensor], values: Tensor, dense: Tensor) -> Tensor:
    if dense.is_cpu and dense.dtype == values.dtype:
        out = dense.new_empty(len(structure[0]) - 1, dense.shape[1])
        matrix = tuple(part.numpy() for part in (*structure, values))
        multiply_csr(matrix, dense.detach().contiguous().numpy(), out.numpy())
        return out
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        shape = len(structure[0]) - 1, len(dense)
        return torch.sparse_csr_tensor(*structure, values, shape, check_invariants=False) @ dense.contiguous()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        context.matrix = matrix
        return _multiply_csr(matrix.structure, matrix.values, dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        matrix = context.matrix
        return _multiply_csr(matrix.transposed_structure, matrix.transposed_values, gradient), None
