"""A randomised proof that a filter has no eigenvalue left above a threshold.

Let B be the filter with the found vectors projected out, and τ the threshold. Solve (τ − B) x = g by conjugate
gradients for a standard normal g. While the curvature stays positive, the residual is r = ρ(B) g for a polynomial with
ρ(τ) = 1 whose roots all lie below τ, so |ρ| ≥ 1 above it. A missing eigenvector u would then give |uᵀg| ≤ ‖r‖, where
uᵀg is standard normal. Over p probes, Σ‖r‖² ≤ t therefore has a probability of at most P(χ²_p ≤ t) if any eigenvector
is missing.
"""

from math import gamma

from pipeline.backends.base import Array
from pipeline.solver.filters.chebyshev import Filter
from pipeline.solver.lanczos.basis import Basis
from pipeline.solver.lanczos.orthogonal import compute_row_dots

# The probability that one check passes although an eigenvector is missing.
FAILURE_PROBABILITY = 1e-10


def find_missing_directions(
    spectral_filter: Filter, filter_threshold: float, basis: Basis, probe_count: int, max_steps: int
) -> Array | None:
    """Return None if `spectral_filter` has no eigenvalue at or above `filter_threshold` outside the locked vectors.

    Otherwise, or after `max_steps`, return `probe_count` vectors of `basis` that approximate what may be missing.
    """
    # P(χ²_p ≤ t) ≤ (t / 2)^(p / 2) / Γ(p / 2 + 1)
    residual_threshold = 2 * (FAILURE_PROBABILITY * gamma(probe_count / 2 + 1)) ** (2 / probe_count)
    backend, xp, residual = basis.backend, basis.backend.xp, basis.draw_random_block(probe_count)
    shift = -filter_threshold * xp.eye(probe_count, dtype=residual.dtype)
    basis.deflate_block(residual)
    basis.deflate_block(residual)
    image = xp.empty_like(residual)
    direction, squares = residual.copy(), compute_row_dots(xp, residual, residual)
    for _ in range(max_steps):
        spectral_filter.apply(direction, image)
        backend.add_product(image, shift, direction)
        basis.deflate_block(image)
        curvature = -compute_row_dots(xp, direction, image)
        # A converged probe is not updated, because its step would divide rounding noise by rounding noise.
        is_active = squares > 1e-6 * residual_threshold
        if bool((is_active & ~(curvature > 0)).any()):
            break
        image *= (is_active * squares / (curvature * is_active + ~is_active))[:, None]
        residual += image
        previous, squares = squares, compute_row_dots(xp, residual, residual)
        if float(squares.sum()) <= residual_threshold:
            return None
        direction *= (is_active * squares / (previous + ~is_active))[:, None]
        direction += residual
    return direction
