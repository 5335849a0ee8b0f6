"""From approximate eigenvectors to measured ones: Rayleigh quotients, residuals, Rayleigh-Ritz and signs."""

from types import ModuleType

import numpy as np

from pipeline.backends.base import Array
from pipeline.solver.lanczos.orthogonal import compute_row_dots, rotate_basis
from pipeline.solver.operators.operator import Operator

# Entries within this factor of the largest magnitude tie with it, so that rounding does not decide a sign.
_TIE_RATIO = 0.999


def measure_pairs(operator: Operator, vectors: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the Rayleigh quotient and the residual norm of each row of `vectors` under `operator`, in float64."""
    xp, values, residuals = operator.xp, np.empty(len(vectors)), np.empty(len(vectors))
    for row in range(0, len(vectors), operator.batch_size):
        batch = slice(row, row + operator.batch_size)
        block = vectors[batch]
        image = operator.apply_laplacian(block)
        estimate = compute_row_dots(xp, block, image)
        operator.backend.add_product(image, xp.diag(-estimate), block)
        # The residual is small, so its part along the vector corrects the quotient beyond the working precision.
        correction = compute_row_dots(xp, block, image)
        squares = compute_row_dots(xp, image, image)
        values[batch] = operator.backend.to_host(estimate.astype(np.float64) + correction)
        residuals[batch] = operator.backend.to_host(xp.sqrt(xp.maximum(squares - correction**2, 0)))
    return values, residuals


def apply_rayleigh_ritz(operator: Operator, vectors: Array) -> None:
    """Rotate the orthonormal `vectors`, in place, into the Ritz vectors of `operator`, by ascending value."""
    xp = operator.xp
    projected = xp.empty((len(vectors), len(vectors)), vectors.dtype)
    for row in range(0, len(vectors), 2 * operator.batch_size):
        end = min(row + 2 * operator.batch_size, len(vectors))
        projected[row:end, :end] = operator.backend.compute_inner_products(
            vectors[:end], operator.apply_laplacian(vectors[row:end])
        ).T
    projected = xp.tril(projected) + xp.tril(projected, -1).T
    rotate_basis(operator.backend, vectors, operator.backend.eigh(projected)[1].T, operator.run_map)


def compute_leading_signs(xp: ModuleType, block: Array) -> Array:
    """Return the sign of the entry of largest magnitude in each row of `block`, an array of the module `xp`.

    Among ties, the first entry decides.
    """
    magnitudes = xp.abs(block)
    largest_indices = (magnitudes >= _TIE_RATIO * magnitudes.max(axis=1, keepdims=True)).argmax(axis=1)
    return xp.sign(block[xp.arange(len(block)), largest_indices])


def fix_signs(operator: Operator, vectors: Array) -> None:
    """Make the leading sign of each row of `vectors` positive, in place, in the batches of `operator`."""
    for row in range(0, len(vectors), operator.batch_size):
        block = vectors[row : row + operator.batch_size]
        block *= compute_leading_signs(operator.xp, block)[:, None]


def move_to_front(vectors: Array, is_selected: np.ndarray) -> np.ndarray:
    """Swap rows of `vectors` until those with `is_selected` come first. Return each row's previous position."""
    count, order = int(is_selected.sum()), np.arange(len(is_selected))
    vacant_rows, misplaced_rows = np.flatnonzero(~is_selected[:count]), count + np.flatnonzero(is_selected[count:])
    for vacant_row, misplaced_row in zip(vacant_rows.tolist(), misplaced_rows.tolist(), strict=True):
        vectors[vacant_row], vectors[misplaced_row] = vectors[misplaced_row].copy(), vectors[vacant_row].copy()
    order[vacant_rows], order[misplaced_rows] = misplaced_rows, vacant_rows
    return order
