"""Orthogonalisation and rotation of blocks, as matrix products."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

from pipeline.backends.base import Array, Backend
from pipeline.backends.threads import restore_blas_threads
from pipeline.common.errors import Parameter, SolverError
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.row_map import PART_COUNTS, RowMap, RowMapRunner

# On the CPU, just below the size of the blocks that the allocator keeps.
_ROTATION_ENTRIES = {"cpu": 4_000_000, "cuda": 1 << 26}
_SUMMATION_LENGTH = 512


def compute_row_dots(xp: ModuleType, left: Array, right: Array) -> Array:
    """Return the dot product of each row of `left` with that of `right`, using the array module `xp`.

    It sums in segments, because one float32 sum over millions of nodes would lose digits.
    """
    aligned_length = left.shape[1] // _SUMMATION_LENGTH * _SUMMATION_LENGTH
    segments = (
        rows[:, :aligned_length].reshape(len(rows), aligned_length // _SUMMATION_LENGTH, _SUMMATION_LENGTH)
        for rows in (left, right)
    )
    return xp.einsum("ijk,ijk->ij", *segments).sum(axis=1) + (left[:, aligned_length:] * right[:, aligned_length:]).sum(
        axis=1
    )


def project_out(backend: Backend, block: Array, basis: Array) -> Array:
    """Remove from `block`, in place on `backend`, its component along the orthonormal `basis`.

    Return the coefficients.
    """
    coefficients = backend.compute_inner_products(basis, block).T
    backend.add_product(block, -coefficients, basis)
    return coefficients


def rotate_basis(backend: Backend, basis: Array, rotation: Array, run_map: RowMapRunner) -> None:
    """Set basis[:len(rotation)] = rotation @ basis on `backend`, without a second copy of `basis`.

    `run_map` runs each range of nodes.
    """
    xp = backend.xp
    # Leading rows that equal the identity's within rounding are skipped, with their columns.
    deviations = rotation - xp.eye(*rotation.shape, dtype=rotation.dtype)
    squares = backend.to_host(xp.einsum("ij,ij->i", deviations, deviations))
    del deviations
    first = int(np.append(squares > np.finfo(basis.dtype).eps ** 2, True).argmax())
    basis, rotation = basis[first:], xp.ascontiguousarray(rotation[first:, first:])
    stride = max(1, _ROTATION_ENTRIES[backend.name] // max(1, len(rotation)))
    row_map = RowMap(
        partial(_rotate_nodes, rotation, stride, backend), partial(_rotate_remotely, rotation, stride), stride
    )
    with restore_blas_threads(len(rotation) * basis.size):
        for node in range(0, basis.shape[1], step := max(PART_COUNTS) * stride):
            columns = basis[:, node : node + step]
            run_map(row_map, columns.T, columns[: len(rotation)].T)


def _rotate_nodes(rotation: Array, stride: int, backend: Backend, nodes: Array, out: Array) -> None:
    """Set out = nodes @ rotation.T, for `stride` rows at a time."""
    for row in range(0, len(nodes), stride):
        out.T[:, row : row + stride] = backend.xp.matmul(rotation, nodes.T[:, row : row + stride])


def _rotate_remotely(rotation: np.ndarray, stride: int, problem: Problem, nodes: Array, out: Array) -> None:
    _rotate_nodes(problem.backend.xp.asarray(rotation), stride, problem.backend, nodes, out)


def whiten_block(backend: Backend, block: Array) -> tuple[np.ndarray, np.ndarray]:
    """Make the rows of `block` nearly orthonormal, in place on `backend`, with the eigenvectors of their Gram matrix.

    Returns the matrix that restores `block`, and its ascending squared singular values. Unlike Cholesky, this tolerates
    rank deficiency, which is routine here.
    """
    epsilon = np.finfo(block.dtype).eps
    squares, axes = np.linalg.eigh(backend.to_host(backend.compute_inner_products(block, block)).astype(np.float64))
    lengths = np.sqrt(np.maximum(squares, max(epsilon * squares[-1], epsilon**4)))
    backend.transform_block(block, backend.xp.asarray((axes / lengths).T.astype(block.dtype)))
    return axes * lengths, squares


def has_unit_scale(squares: np.ndarray) -> bool:
    """Return whether a whitened block's `squares` are still near 1, so that its deflation cancelled nothing large."""
    return bool(squares[0] > 0.25 and squares[-1] < 4)


def orthonormalise_rows(
    backend: Backend, block: Array, deflate_block: Callable[[Array], object], draw_random_block: Callable[[int], Array]
) -> np.ndarray:
    """Turn the whitened `block`, in place on `backend`, into orthonormal rows Q that `deflate_block` leaves unchanged.

    Returns R such that the deflated `block` was R Q. Rounding noise or `draw_random_block` replaces lost directions.
    """
    factor = np.eye(len(block))
    for attempt in range(11):
        deflate_block(block)
        restoring_matrix, squares = whiten_block(backend, block)
        factor = factor @ restoring_matrix
        if has_unit_scale(squares):
            return factor
        if attempt and (lost_rank := int((squares < 100 * np.finfo(block.dtype).eps).sum())):
            block[:lost_rank] = draw_random_block(lost_rank) / block.shape[1] ** 0.5
            factor[:, :lost_rank] = 0
    raise SolverError(
        "A block of vectors could not be made orthogonal. Try another ",
        Parameter("seed"),
        ", or a smaller ",
        Parameter("tol"),
        ".",
    )
