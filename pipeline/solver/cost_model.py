"""Estimates of the time and memory that the solver's methods need."""

import bisect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.backends.base import ROW_COST, OperationCosts
from pipeline.solver.datatypes.slices import choose_block_size
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.row_map import PART_COUNTS

# Blocks held besides the basis: three panels, and the temporaries of Lanczos or of the completeness check.
_WORKING_BLOCKS = 7
# The smallest basis with which a search still makes progress, in blocks.
_MIN_BASIS_BLOCKS = 6
# Lanczos steps before the first pair converges, and steps of the completeness check.
_WARM_UP_STEPS = 7.5
_CHECK_STEPS = 11
# One round of Lanczos finds at most this fraction of its basis.
MAX_CONVERGED_FRACTION = 0.75
NETWORK_BYTES_PER_SECOND = 10e9 / 8


def get_max_basis_size(pair_count: Any) -> Any:
    """Return the basis size at which to restart for `pair_count` pairs.

    Restarting there needs no more Lanczos vectors, and keeps the projected problem small.
    """
    return np.maximum(2.3 * pair_count + 64, 320)


@dataclass(frozen=True)
class CostModel:
    """The estimates for one graph and precision, with `memory` bytes for each slice."""

    n: int
    entries: int
    dtype: np.dtype
    operation_costs: OperationCosts
    memory: float
    # The number of workers that share the filter. Their gain in the rotations is left out, because a plan that counts
    # on it has too few slices for the work that cannot be shared.
    part_count: int = 1

    @property
    def vector_bytes(self) -> int:
        return self.n * self.dtype.itemsize

    @property
    def min_memory(self) -> int:
        return (_MIN_BASIS_BLOCKS + _WORKING_BLOCKS) * 64 * self.n

    def estimate_search_bytes(self, capacity: int) -> int:
        """Return the bytes of a basis of `capacity` vectors, the working blocks, and the projected matrix's `eigh`."""
        working = _WORKING_BLOCKS * choose_block_size(np.inf, self.dtype, capacity)
        return (capacity + working) * self.vector_bytes + (16 + 3 * self.dtype.itemsize) * capacity**2

    @cached_property
    def capacity(self) -> int:
        """The number of basis vectors that fit in `memory`."""
        largest = bisect.bisect_right(range(self.n + 1), self.memory, key=self.estimate_search_bytes) - 1
        return max(largest, min(self.n, _MIN_BASIS_BLOCKS * 64 // self.dtype.itemsize))

    @property
    def product_seconds(self) -> float:
        """The time of one product of the operator with one vector."""
        return (self.entries + ROW_COST * self.n) * self.operation_costs.sparse * self.dtype.itemsize / 4

    def estimate_vector_count(self, pair_count: np.ndarray, main_lobe_count: np.ndarray) -> np.ndarray:
        """Return the number of Lanczos vectors that `pair_count` pairs need.

        Lanczos also has to resolve the `main_lobe_count` values under the filter's main lobe.
        """
        return np.clip(main_lobe_count, 1.4 * pair_count, 5 * pair_count) + _WARM_UP_STEPS * np.clip(
            pair_count / 16, 16, 32
        )

    def estimate_search_seconds(
        self, pair_count: np.ndarray, vector_count: np.ndarray, filter_seconds: np.ndarray
    ) -> np.ndarray:
        """Return the time to find `pair_count` pairs with `vector_count` filter products of `filter_seconds` each."""
        operation_costs, capacity = self.operation_costs, self.capacity
        basis_size = np.minimum(vector_count, np.minimum(get_max_basis_size(pair_count), capacity))
        retained_count = (basis_size + 2 * np.minimum(pair_count, MAX_CONVERGED_FRACTION * basis_size)) / 3
        restarts = (vector_count - basis_size) / (basis_size - retained_count)
        check_vector_count = _CHECK_STEPS * 64 / self.dtype.itemsize
        multiply_adds = vector_count * (basis_size / 2 + 500) + 2 * check_vector_count * pair_count
        rotations = basis_size * (pair_count + retained_count * restarts)
        dense = self.n * (multiply_adds * operation_costs.tall_skinny + rotations * operation_costs.square)
        dense += (2 + 1.5 * restarts) * operation_costs.estimate_eigh_seconds(basis_size)
        seconds = (vector_count + check_vector_count) * filter_seconds + dense * self.dtype.itemsize / 4
        # Pairs that nearly fill the basis need another round, in which the locked ones are read from storage.
        return seconds * np.maximum(1, 1.5 * pair_count / capacity) ** 3

    def estimate_polynomial_seconds(self, degree: np.ndarray) -> np.ndarray:
        """Return the time to apply a polynomial of `degree` to one vector."""
        sent_bytes = 2 * self.vector_bytes * (1 - 1 / self.part_count)
        part_seconds = (degree + 3) * self.product_seconds * PART_COUNTS[self.part_count]
        return part_seconds + sent_bytes / NETWORK_BYTES_PER_SECOND

    def estimate_dense_seconds(self, sizes: np.ndarray) -> float:
        """Return the time of dense `eigh` on components of these `sizes`."""
        return float(self.operation_costs.estimate_eigh_seconds(sizes.astype(float)).sum() * self.dtype.itemsize / 4)

    def estimate_dense_bytes(self, sizes: np.ndarray) -> float:
        """Return the memory of dense `eigh` on components of these `sizes`."""
        squares = sizes.astype(float) ** 2
        return float(squares.sum() + 2.2 * squares.max()) * self.dtype.itemsize + 1000 * self.vector_bytes


def create_cost_model(problem: Problem, dtype: np.dtype, memory: float) -> CostModel:
    """Return the cost model of `problem` in `dtype`, with `memory` bytes for each slice."""
    return CostModel(problem.n, problem.adjacency.nnz, dtype, problem.backend.operation_costs, memory)
