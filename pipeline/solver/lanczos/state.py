"""The state of block Lanczos. Together with the basis vectors, it determines the rest of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pipeline.backends.base import Array, Backend


@dataclass
class LanczosState:
    """The basis is the Ritz vectors of the last restart, then one block for each of `alphas`, then the newest block."""

    ritz_values: np.ndarray
    alphas: list[np.ndarray]
    # Each block's coefficients on the rows before it: β, or for the first on all kept Ritz vectors.
    couplings: list[np.ndarray]
    # The length of the basis at which the projected problem is next solved.
    next_check: int
    vector_count: int = 0
    restart_count: int = 0
    # Whether the retained Ritz vectors are the result.
    is_finished: bool = False
    # Whether the newest block was orthogonalised against the whole basis.
    was_reorthogonalised: bool = False
    # The factor by which the steps so far have reduced an error at the convergence threshold.
    damping: float = 1.0
    # The completeness check needs probes that are independent of the basis.
    random_state: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def create_initial(block_size: int, next_check: int) -> "LanczosState":
        """Return the state before the first step, for `block_size` and a first convergence check at `next_check`."""
        return LanczosState(np.zeros(0), [], [np.zeros((0, block_size))], next_check)

    @property
    def block_size(self) -> int:
        return self.couplings[0].shape[1]

    @property
    def filled_count(self) -> int:
        """The number of basis rows before the newest block."""
        return len(self.ritz_values) + self.block_size * len(self.alphas)

    def append_block(self, alpha: np.ndarray, coupling: np.ndarray) -> None:
        """Record a step with the diagonal block `alpha` and the off-diagonal block `coupling`."""
        self.alphas.append((alpha + alpha.T) / 2)
        self.couplings.append(coupling)
        self.vector_count += self.block_size

    def restart(self, ritz_values: np.ndarray, coupling: np.ndarray) -> None:
        """Keep only the Ritz vectors of `ritz_values`, whose coefficients on the newest block are `coupling`."""
        self.ritz_values, self.alphas, self.couplings = ritz_values, [], [coupling]
        self.restart_count += 1

    def build_projected_matrix(self, dtype: np.dtype) -> np.ndarray:
        """Return the filter's matrix in the span of the filled rows, with the type `dtype`."""
        matrix, offset = np.zeros((self.filled_count, self.filled_count), dtype), len(self.ritz_values)
        np.fill_diagonal(matrix[:offset, :offset], self.ritz_values)
        for alpha, coupling in zip(self.alphas, self.couplings, strict=False):
            current, previous = slice(offset, offset + self.block_size), slice(offset - len(coupling), offset)
            matrix[current, current], matrix[previous, current], matrix[current, previous] = alpha, coupling, coupling.T
            offset += self.block_size
        return matrix


class Checkpoint(Protocol):
    """Persistent storage for the Lanczos state of one slice."""

    def restore_state(self, rows: Array, backend: Backend) -> LanczosState | None:
        """Return the saved state, or None. Its basis is copied to the first of `rows` on `backend`."""

    def save_state_if_due(self, state: LanczosState, rows: Array, backend: Backend) -> None:
        """Save `state` and its basis `rows` from `backend`, if enough time has passed.

        Between restarts a basis only grows, so only new rows need to be written.
        """
