"""The input and the result of solving one slice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

# The lower limit of a slice that starts at its end of the spectrum.
SPECTRUM_START = -1.0
# The smallest tolerance that float32 can reach.
FLOAT32_MIN_TOL = 4e-6
# Components of up to this many nodes are always decomposed densely.
SMALL_COMPONENT_SIZE = 64

EliminationOrder = Literal["minimum degree", "dissection"]


def choose_dtype(tol: float) -> np.dtype:
    """Return the precision in which Lanczos reaches `tol`."""
    return np.dtype(np.float32 if tol >= FLOAT32_MIN_TOL else np.float64)


def choose_dense_dtype(tol: float) -> np.dtype:
    """Return the precision in which dense `eigh` reaches `tol`. In float32 it leaves residuals of a few 1e-6."""
    return np.dtype(np.float32 if tol >= 1e-5 else np.float64)


def choose_block_size(pair_count: float, dtype: np.dtype, capacity: float) -> int:
    """Return the Lanczos block size for `pair_count` pairs of type `dtype` and a basis of `capacity` vectors.

    Wide blocks give faster products but a longer basis. The narrowest fills one cache line for each node.
    """
    min_size = 64 // dtype.itemsize
    return 2 * min_size if pair_count >= 25 * min_size and capacity >= 80 * min_size else min_size


@dataclass(frozen=True)
class Slice:
    """The task of finding every pair with a value in [`low`, `high`], or the lowest `max_pair_count` of them."""

    top: bool
    low: float
    high: float
    max_pair_count: int
    tol: float
    seed: int
    estimated_pair_count: int
    basis_bytes: int
    # Components of up to this many nodes are decomposed densely.
    dense_limit: int
    # The elimination order of a shift-invert filter, or None for a polynomial filter.
    shift_invert: EliminationOrder | None = None
    # The shape of a polynomial filter.
    sharpness: float = 0.0
    is_steep: bool = False
    # The number of idle workers that the plan expects to share the filter.
    helper_count: int = 0
    # Estimates, for ordering the tasks and showing progress.
    estimated_seconds: float = 0.0
    estimated_vector_count: int = 0

    @property
    def is_dense(self) -> bool:
        return self.dense_limit > SMALL_COMPONENT_SIZE

    @property
    def method(self) -> str:
        return "dense eigh" if self.is_dense else "shift-invert Lanczos" if self.shift_invert else "filtered Lanczos"

    @property
    def name(self) -> str:
        return (
            f"{'top' if self.top else 'bottom'}_{self.low:.12g}_{self.high:.12g}_{self.max_pair_count}_{self.tol:.3g}"
        )


class StoredVectors(Protocol):
    """Vectors as rows on the host, in memory or in storage."""

    def __getitem__(self, index: tuple[slice, slice], /) -> np.ndarray: ...


# Stores a copy of a block and returns it, so that the solver can reuse the block's memory.
VectorWriter = Callable[[np.ndarray], StoredVectors]


@dataclass(frozen=True)
class EigenpairBlock:
    """Orthonormal eigenvectors, with their values and measured residuals."""

    values: np.ndarray
    residuals: np.ndarray
    vectors: StoredVectors


@dataclass(frozen=True)
class SliceResult:
    """A solved slice. `pair_blocks` hold every pair with a value in [`low`, `high`], and some outside it."""

    top: bool
    low: float
    high: float
    tol: float
    pair_blocks: list[EigenpairBlock]
