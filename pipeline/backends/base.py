"""The operations that the solver needs from a processor. All other solver code is written against `Backend.xp`."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

import numpy as np

# A NumPy or a CuPy array, depending on the back end.
type Array = Any
# Kernels read this many column indices past the last row, to prefetch.
PREFETCH_DISTANCE = 48
# Writing a row costs about as much as reading this many neighbours.
ROW_COST = 6


@dataclass(frozen=True)
class CsrRows:
    """Consecutive rows of a CSR matrix on the device. The first one is written to panel row `first_row`."""

    first_row: int
    indptr: Array
    indices: Array
    weights: Array
    # The CPU back end caches here, for each number of threads, the row at which each thread begins.
    partitions: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class OperationCosts:
    """Approximate seconds for one float32 operation of each kind. Plans depend only on their ratios."""

    sparse: float  # one stored entry times one vector
    tall_skinny: float  # one multiply-add in a product with a block
    square: float  # one multiply-add in a large product
    eigh: float  # per cube of the size

    def estimate_eigh_seconds(self, size: Any) -> Any:
        """Return the time of `eigh` for a matrix of order `size`. Small matrices run less efficiently."""
        return self.eigh * size**2 * (size + 1200)


class Backend(Protocol):
    """A CPU or CUDA implementation of the array operations.

    A *panel* is a C-ordered array with one row for each node, so that the entries of one neighbour are adjacent.
    """

    name: str
    xp: ModuleType
    operation_costs: OperationCosts
    # The number of host threads that may call the back end concurrently.
    thread_count: int

    def get_memory_bytes(self) -> float:
        """Return the size of the device's own memory, or infinity if it uses the host's."""

    def release_memory(self) -> None:
        """Free the unused blocks of the memory pool, so that PyTorch can allocate them."""

    def to_host(self, array: Array) -> np.ndarray:
        """Return `array` as a NumPy array."""

    def eigh(self, matrices: Array) -> tuple[Array, Array]:
        """Return the eigenpairs of symmetric `matrices`, one or a stack, in their own precision. May overwrite them."""

    def compute_inner_products(self, basis: Array, block: Array) -> Array:
        """Return basis @ block.T."""

    def add_product(self, block: Array, coefficients: Array, basis: Array) -> None:
        """Add coefficients @ basis to `block`, in place."""

    def transform_block(self, block: Array, matrix: Array) -> None:
        """Set block[:] = matrix @ block."""

    def allocate_panel(self, rows: int, width: int, dtype: np.dtype) -> Array:
        """Return a panel of zeros with the shape (`rows`, `width`) and the type `dtype`."""

    def pack_panel(self, block: Array, positions: Array, panel: Array) -> None:
        """Set panel[positions, :len(block)] = block.T."""

    def unpack_panel(self, panel: Array, positions: Array, block: Array) -> None:
        """Set block[:] = panel[positions, :len(block)].T."""

    def apply_sparse_step(
        self, rows: CsrRows, source: Array, addend: Array, out: Array, factors: tuple[float, float, float]
    ) -> None:
        """Set out = a · (rows @ source) + b · addend + c · out on `rows`, where (a, b, c) are the `factors`."""
