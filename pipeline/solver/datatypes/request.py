"""The specification of a spectrum to compute."""

from dataclasses import dataclass

import numpy as np

from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL, LAPLACIAN_NAMES, LaplacianName
from pipeline.common.errors import InputError, Parameter
from pipeline.solver.datatypes.slices import choose_dtype

MIN_TOL = 1e-12


@dataclass(frozen=True)
class Request:
    """The `k` smallest and `k_top` largest eigenpairs of `operator`, with residuals of at most `tol`."""

    k: int
    k_top: int = 0
    tol: float = DEFAULT_TOL
    seed: int = 0
    operator: LaplacianName = DEFAULT_OPERATOR

    @property
    def dtype(self) -> np.dtype:
        return choose_dtype(self.tol)

    def validate(self, n: int) -> None:
        """Raise InputError unless the request is valid for a graph of `n` nodes."""
        if min(self.k, self.k_top) < 0 or self.k + self.k_top == 0:
            raise InputError(
                Parameter("k", self.k),
                " and ",
                Parameter("k_top", self.k_top),
                ": neither may be negative, and one must be positive.",
            )
        if self.k + self.k_top > n:
            raise InputError(
                Parameter("k", self.k),
                " and ",
                Parameter("k_top", self.k_top),
                f" request {self.k + self.k_top:,} eigenpairs, but a graph of {n:,} nodes has only {n:,}. "
                "Request fewer, or set ",
                Parameter("k", "all"),
                ".",
            )
        if not MIN_TOL <= self.tol < 1:
            raise InputError(Parameter("tol", self.tol), f" is outside the supported range [{MIN_TOL:g}, 1).")
        if self.seed < 0:
            raise InputError(Parameter("seed", self.seed), " is negative. Choose 0 or more.")
        if self.operator not in LAPLACIAN_NAMES:
            raise InputError(Parameter("operator", self.operator), f" is none of {', '.join(LAPLACIAN_NAMES)}.")


def create_request(
    n: int,
    k: int | str,
    k_top: int = 0,
    tol: float = DEFAULT_TOL,
    seed: int = 0,
    operator: LaplacianName = DEFAULT_OPERATOR,
) -> Request:
    """Return the request for `k`, `k_top`, `tol`, `seed` and `operator`, validated for a graph of `n` nodes.

    `k="all"` means every pair that `k_top` leaves.
    """
    k = n - k_top if k == "all" else k
    if not all(isinstance(count, int | np.integer) for count in (k, k_top)):
        raise InputError(
            Parameter("k", k), " and ", Parameter("k_top", k_top), " must be integers. The first may also be 'all'."
        )
    request = Request(int(k), int(k_top), tol, seed, operator)
    request.validate(n)
    return request


def compute_effective_tolerance(tol: float, values: np.ndarray) -> float:
    """Return `tol`, limited to a hundredth of the range of `values` unless they are all one eigenvalue."""
    value_range = float(np.ptp(values)) if len(values) else 0.0
    return tol if value_range < MIN_TOL / 10 else max(min(tol, value_range / 100), MIN_TOL)


def compute_spectrum_tolerance(tol: float, eigenvalues: np.ndarray, k: int, n: int) -> float:
    """Return the smaller effective `tol` of the two ends of the ascending `eigenvalues`.

    The first `k` are the bottom end. If all `n` are present, they count as one end.
    """
    ends = [eigenvalues] if len(eigenvalues) == n else np.split(eigenvalues, [k])
    return min(compute_effective_tolerance(tol, end) for end in ends)
