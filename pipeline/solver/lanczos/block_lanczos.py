"""Thick-restart block Lanczos for the largest eigenvalues of a filter."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pipeline.backends.base import Array
from pipeline.solver.cost_model import MAX_CONVERGED_FRACTION, get_max_basis_size
from pipeline.solver.filters.chebyshev import Filter
from pipeline.solver.lanczos.basis import Basis
from pipeline.solver.lanczos.orthogonal import (
    has_unit_scale,
    orthonormalise_rows,
    project_out,
    rotate_basis,
    whiten_block,
)
from pipeline.solver.lanczos.sketch import BasisSketch
from pipeline.solver.lanczos.state import Checkpoint, LanczosState

# Lanczos returns after this many steps, or after filling the basis this many times if that takes longer.
_MAX_STEPS = 150
_MAX_BASIS_FILLS = 6
_MIN_STEPS = 3
# The overlap of a block with the basis may reach this fraction of the accuracy, and never more than _MAX_OVERLAP.
_OVERLAP_FRACTION, _MAX_OVERLAP = 0.75, 3e-6
_LATE_DAMPING, _LATE_RELAXATION = 1e-3, 5
# Up to this, whitening once makes a block orthonormal.
_MAX_SQUARED_CONDITION = 20
# The errors of `eigh` are relative to the largest Ritz value, so in float32 they spoil the vectors of smaller ones.
_MIN_FLOAT32_THRESHOLD = 5e-3


@dataclass(frozen=True)
class ConvergenceCriteria:
    """The eigenvalues θ above `threshold` must reach residuals of `accuracy` · θ."""

    threshold: float
    accuracy: float
    # The projected problem takes cubic time. These three estimates decide when it is solved.
    estimated_pair_count: int
    max_unchecked_vector_count: int
    seconds_per_vector: float
    # Only the largest `max_pair_count` eigenvalues are requested, counting the descending `known_thetas`.
    max_pair_count: int = sys.maxsize
    known_thetas: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def count_requested(self, thetas: np.ndarray) -> int:
        """Return how many of the descending Ritz values `thetas` have to converge."""
        ranks = np.arange(len(thetas)) + np.searchsorted(-self.known_thetas, -thetas)
        return int(((thetas > self.threshold) & (ranks < self.max_pair_count)).sum())


def run_block_lanczos(
    spectral_filter: Filter,
    basis: Basis,
    start_block: Array,
    criteria: ConvergenceCriteria,
    report_progress: Callable[[int], object],
    checkpoint: Checkpoint | None,
) -> tuple[int, int]:
    """Run Lanczos on `spectral_filter` B from `start_block` until `criteria` hold.

    Returns the number of converged Ritz vectors, which are left in the first free rows of `basis`, and the number of
    Lanczos vectors. `report_progress` gets the size of each step, and `checkpoint` saves and restores the state. A
    block finds only as many copies of a repeated eigenvalue as it has rows, so the caller must search for more.

    The recurrence is B Q_j = β_{j−1}ᵀ Q_{j−1} + α_j Q_j + β_j Q_{j+1}. Errors along earlier blocks follow it too:
    e_{j+1} = (B − α) e_j / β − e_{j−1}. They hardly grow until Ritz vectors converge and β falls. Even then, e_j = 0
    in every second block leaves the other errors only adding up. So if B is bounded by about 1, a block is
    orthogonalised only against its neighbours while its measured error is small.
    """
    backend, xp, rows = basis.backend, basis.backend.xp, basis.free_rows
    if criteria.estimated_pair_count:
        rows = rows[: int(get_max_basis_size(criteria.estimated_pair_count))]
    state = checkpoint.restore_state(rows, backend) if checkpoint else None
    block_size = state.block_size if state else len(start_block)
    max_pair_count = int((len(rows) - 2 * block_size) * MAX_CONVERGED_FRACTION)
    projected_dtype = rows.dtype if criteria.threshold > _MIN_FLOAT32_THRESHOLD else np.dtype(np.float64)
    if state is None:
        rows[:block_size] = start_block
        basis.orthonormalise_block(0, block_size)
        first_check = (
            min(max_pair_count, criteria.estimated_pair_count) * 6 // 5 + 5 * block_size
            if criteria.estimated_pair_count
            else 0
        )
        state = LanczosState.create_initial(block_size, max(_MIN_STEPS * block_size, first_check))
    else:
        basis.rng.bit_generator.state = state.random_state
        report_progress(state.vector_count)
    del start_block
    sketch = None
    while True:
        if checkpoint:
            state.random_state = basis.rng.bit_generator.state
            checkpoint.save_state_if_due(state, rows[: state.filled_count + block_size], backend)
        if state.is_finished:
            return state.filled_count, state.vector_count
        is_full = state.filled_count + 3 * block_size > len(rows)
        if sketch is None and spectral_filter.is_bounded:
            sketch = BasisSketch(basis, len(state.ritz_values), len(state.alphas) + 1, block_size)
        # Ritz vectors that have nearly converged hardly depend on the newest blocks.
        relaxation = _LATE_RELAXATION if state.damping < _LATE_DAMPING and not state.restart_count else 1
        max_overlap = relaxation * min(_OVERLAP_FRACTION * criteria.accuracy, _MAX_OVERLAP)
        extend_basis(spectral_filter, basis, state, sketch, max_overlap)
        report_progress(block_size)
        filled_count, coupling = state.filled_count, state.couplings[-1]
        # Pairs converge when the damping reaches about the square of the accuracy.
        state.damping *= min(1.0, float(np.linalg.norm(coupling)) / block_size**0.5 / criteria.threshold)
        is_premature = (
            state.damping > criteria.accuracy**1.7 and state.vector_count < criteria.max_unchecked_vector_count
        )
        if (filled_count < state.next_check or is_premature) and not is_full:
            continue

        thetas, vectors = backend.eigh(xp.asarray(state.build_projected_matrix(projected_dtype)))
        thetas, vectors = backend.to_host(thetas)[::-1], vectors.astype(rows.dtype, copy=False).T[::-1]
        # A Ritz vector that has not changed since the last restart then needs no rotation.
        vectors *= xp.where(vectors.diagonal() < 0, -1, 1).astype(rows.dtype)[:, None]
        errors = np.einsum("ij,jk->ik", backend.to_host(vectors[:, -block_size:]), coupling)
        requested_count = min(max_pair_count, criteria.count_requested(thetas))
        converged = np.linalg.norm(errors[:requested_count], axis=1) <= criteria.accuracy * thetas[:requested_count]
        if converged.all() or state.vector_count >= max(_MAX_STEPS * block_size, _MAX_BASIS_FILLS * len(rows)):
            converged_rows = np.flatnonzero(converged)
            rotate_basis(backend, rows[:filled_count], vectors[xp.asarray(converged_rows)], basis.run_map)
            state.restart(thetas[converged_rows], errors[converged_rows])
            state.is_finished = True
        elif is_full:
            retained_count = min(filled_count - block_size, requested_count + (filled_count - requested_count) // 3)
            rotate_basis(backend, rows[:filled_count], vectors[:retained_count], basis.run_map)
            rows[retained_count : retained_count + block_size] = rows[filled_count : filled_count + block_size]
            state.restart(thetas[:retained_count], errors[:retained_count])
            sketch = None
        del vectors
        # Near the end, about two vectors converge for each one added.
        state.next_check = state.filled_count + int(
            max(
                (~converged).sum() / 2,
                1.5 * backend.operation_costs.estimate_eigh_seconds(state.filled_count) / criteria.seconds_per_vector,
            )
        )


def extend_basis(
    spectral_filter: Filter, basis: Basis, state: LanczosState, sketch: BasisSketch | None, max_overlap: float
) -> None:
    """Append one block of `spectral_filter` to `basis` and `state`.

    It is orthogonalised against the whole basis, unless `sketch` shows that it overlaps by less than `max_overlap`.
    """
    backend, rows, block_size = basis.backend, basis.free_rows, state.block_size
    filled_count = state.filled_count + block_size
    block = rows[filled_count : filled_count + block_size]
    spectral_filter.apply(rows[filled_count - block_size : filled_count], block)
    neighbours = rows[filled_count - block_size - len(state.couplings[-1]) : filled_count]
    alpha = project_out(backend, block, neighbours)
    if sketch and 3 * len(neighbours) < filled_count:
        # What one pass leaves along the neighbours is the source of the errors along all other blocks.
        alpha += project_out(backend, block, neighbours)
    coupling, squares = whiten_block(backend, block)
    is_orthonormal = squares[0] > squares[-1] / _MAX_SQUARED_CONDITION
    if sketch and not is_orthonormal:
        restoring_matrix, squares = whiten_block(backend, block)
        coupling, is_orthonormal = coupling @ restoring_matrix, has_unit_scale(squares)
    overlap = sketch.measure_overlap(block) if sketch and is_orthonormal else np.inf
    # Errors stop growing for a while only if two consecutive blocks are free of them, so the second has a lower limit.
    state.was_reorthogonalised = overlap > max_overlap / (1 + state.was_reorthogonalised)
    if overlap**2 * block_size > np.finfo(rows.dtype).eps:
        state.was_reorthogonalised, deflate_block = True, partial(basis.deflate_block, filled_count=filled_count)
        coupling = coupling @ orthonormalise_rows(backend, block, deflate_block, basis.draw_random_block)
    elif state.was_reorthogonalised:
        basis.deflate_block(block, filled_count)
    if sketch:
        sketch.add_rows(block)
    state.append_block(backend.to_host(alpha[:, -block_size:]), coupling)
