"""Solve one slice: rounds of filtered Lanczos, until the completeness check finds nothing left."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.backends.base import Array
from pipeline.backends.threads import limit_blas_threads
from pipeline.common.errors import NotConvergedError, Parameter
from pipeline.solver.datatypes.eigenpair_view import EigenpairView
from pipeline.solver.datatypes.slices import (
    SPECTRUM_START,
    EigenpairBlock,
    Slice,
    SliceResult,
    VectorWriter,
    choose_block_size,
    choose_dense_dtype,
    choose_dtype,
)
from pipeline.solver.filters.chebyshev import SHARPNESSES, ChebyshevFilter, Filter, compute_angle
from pipeline.solver.filters.shift_invert import ShiftInvert
from pipeline.solver.lanczos.basis import BATCH_SIZE, Basis
from pipeline.solver.lanczos.block_lanczos import ConvergenceCriteria, run_block_lanczos
from pipeline.solver.lanczos.completeness import find_missing_directions
from pipeline.solver.lanczos.ritz import apply_rayleigh_ritz, fix_signs, measure_pairs, move_to_front
from pipeline.solver.lanczos.state import Checkpoint
from pipeline.solver.operators.operator import MIN_PANEL_WIDTH
from pipeline.solver.operators.problem import Problem

log = logging.getLogger(__name__)

# Ritz values above this fraction of `filter_threshold` also converge, which gives the completeness check a spectral
# gap.
_GUARD_FRACTION = 0.88
# A pair is accepted if its residual is within this fraction of the tolerance. The rest allows for rounding and for
# merging.
_ACCEPTED_FRACTION = 0.7
# Completeness is proved up to this fraction of the tolerance below the last requested value.
_COMPLETENESS_SLACK = 0.8
_MAX_IDLE_ROUNDS = 4
# A space of at most this dimension is spanned directly, without Lanczos.
_SMALL_DIMENSION = 32
# The number of vectors in one local Rayleigh-Ritz step, and in one stored block.
_RITZ_GROUP_SIZE = 160
_STORED_BLOCK_SIZE = 8 * BATCH_SIZE
# The half-width of a smoothing filter, whose degree is then about ten.
_SMOOTHING_ANGLE = 0.3
_FILTER_SAMPLES = 257


class StalledError(Exception):
    """A slice makes no progress in its current precision."""

    pass


@limit_blas_threads()
def solve_slice(
    problem: Problem,
    spectrum_slice: Slice,
    write_vectors: VectorWriter,
    known_pairs: EigenpairView | None = None,
    report_progress: Callable[[int], object] = int,
    checkpoint: Checkpoint | None = None,
) -> SliceResult:
    """Return the pairs of `spectrum_slice` in `problem`, with their vectors stored by `write_vectors`.

    They are orthogonal to `known_pairs`, which count towards completeness. `report_progress` gets the number of vectors
    in each Lanczos step. `checkpoint` saves the first round, which is nearly all the work.
    """
    log.debug("%s", spectrum_slice)
    initial_dtype = np.dtype(np.float64) if spectrum_slice.shift_invert else choose_dtype(spectrum_slice.tol)
    for dtype in dict.fromkeys([initial_dtype, np.dtype(np.float64)]):
        try:
            return SliceSolver(problem, spectrum_slice, write_vectors, dtype, report_progress).solve(
                known_pairs, checkpoint if dtype == initial_dtype else None
            )
        except StalledError:
            log.debug("%s stalled in %s", spectrum_slice.name, dtype)
    raise NotConvergedError(
        f"The eigenvalues between {max(spectrum_slice.low, 0):.6g} and {spectrum_slice.high:.6g} from the "
        f"{'top' if spectrum_slice.top else 'bottom'} of the spectrum did not converge to a residual of "
        f"{spectrum_slice.tol:.1g}. Raise ",
        Parameter("memory"),
        " or ",
        Parameter("tol"),
        ".",
    )


class SliceSolver:
    """One attempt at a slice, in one precision."""

    def __init__(
        self,
        problem: Problem,
        spectrum_slice: Slice,
        write_vectors: VectorWriter,
        dtype: np.dtype,
        report_progress: Callable[[int], object],
    ) -> None:
        self.problem, self.spectrum_slice, self.write_vectors, self.report_progress = (
            problem,
            spectrum_slice,
            write_vectors,
            report_progress,
        )
        if spectrum_slice.is_dense or spectrum_slice.shift_invert:
            # The plans of these methods assume that the previous slice's basis has been freed.
            problem.release_memory()
        self.capacity = max(_SMALL_DIMENSION, spectrum_slice.basis_bytes // (dtype.itemsize * problem.n))
        self.operator = problem.create_operator(dtype, spectrum_slice.top, self.capacity)
        self.dense = problem.get_dense_spectrum(
            spectrum_slice.dense_limit, np.promote_types(dtype, choose_dense_dtype(spectrum_slice.tol))
        )
        self.dense_values = 2 - self.dense.values if spectrum_slice.top else self.dense.values
        nodes = None if self.dense.excluded_nodes.all() else self.dense.excluded_nodes
        rng = np.random.default_rng(
            [spectrum_slice.seed, spectrum_slice.top, int(np.float64(spectrum_slice.low).view(np.uint64))]
        )
        buffer = problem.get_buffer(min(self.capacity, int(self.dense.excluded_nodes.sum())), dtype)
        self.basis = Basis(self.operator, buffer, rng, nodes)
        self.pair_blocks: list[EigenpairBlock] = []
        self.found_values = np.zeros(0)
        self.high = spectrum_slice.high
        self.width = compute_angle(spectrum_slice.high) - compute_angle(spectrum_slice.low)

    def solve(self, known_pairs: EigenpairView | None, checkpoint: Checkpoint | None) -> SliceResult:
        """Return the slice's result. `known_pairs` and `checkpoint` are those of `solve_slice`."""
        spectrum_slice = self.spectrum_slice
        if known_pairs is not None:
            self.basis.lock_stored_pairs(known_pairs)
            self.found_values = known_pairs.values
        elif spectrum_slice.low == SPECTRUM_START:
            self._add_end_vectors()
        self._run_rounds(known_pairs is not None, checkpoint)
        del self.basis
        self._add_dense_pairs()
        return SliceResult(spectrum_slice.top, spectrum_slice.low, self.high, spectrum_slice.tol, self.pair_blocks)

    def _run_rounds(self, check_first: bool, checkpoint: Checkpoint | None) -> None:
        spectrum_slice, basis = self.spectrum_slice, self.basis
        probe_count = choose_block_size(0, self.operator.dtype, self.capacity)
        # The steep filter needs so few vectors that the extra ones of a wide block matter more.
        pair_count = spectrum_slice.estimated_pair_count / (4 if spectrum_slice.is_steep else 1)
        block_size = choose_block_size(pair_count, self.operator.dtype, self.capacity)
        block_size = min(max(block_size, MIN_PANEL_WIDTH * (1 + spectrum_slice.helper_count)), self.operator.batch_size)
        shift_invert: Filter | None = None
        idle_rounds = 0
        while self._narrow_interval() >= max(spectrum_slice.low, 0) and basis.remaining_dimension:
            if basis.remaining_dimension <= _SMALL_DIMENSION:
                basis.evict_locked_vectors()
                if basis.remaining_dimension <= len(basis.free_rows):
                    return self._span_remaining_space()
            if spectrum_slice.shift_invert:
                shift_invert = shift_invert or ShiftInvert(
                    self.problem, spectrum_slice.top, spectrum_slice.shift_invert
                )
            spectral_filter = shift_invert or self._create_polynomial_filter(idle_rounds)
            # The proof needs the filter's minimum, which ripples could move away from the edges.
            samples = np.linspace(max(spectrum_slice.low, 0), min(self.high, 2), _FILTER_SAMPLES)
            filter_threshold = float(spectral_filter.compute_response(samples).min())
            start_block = basis.draw_random_block(0)
            if check_first:
                start_block = find_missing_directions(
                    spectral_filter, filter_threshold, basis, probe_count, 60 << idle_rounds
                )
                if start_block is None:
                    return None
            basis.evict_locked_vectors()
            block_size = max(1, min(block_size, len(basis.free_rows) // 8))
            start_block = self.operator.xp.concatenate(
                [start_block[:block_size], basis.draw_random_block(max(0, block_size - len(start_block)))]
            )
            criteria = self._create_criteria(
                spectral_filter,
                filter_threshold,
                0 if check_first else spectrum_slice.estimated_pair_count,
                idle_rounds,
            )
            converged_count, vector_count = run_block_lanczos(
                spectral_filter, basis, start_block, criteria, self.report_progress, checkpoint
            )
            del start_block
            values = self.accept_pairs(converged_count)
            log.debug(
                "%s: %d Lanczos vectors, %d converged, %d kept",
                spectrum_slice.name,
                vector_count,
                converged_count,
                len(values),
            )
            edges = spectral_filter.compute_response(
                np.array([spectrum_slice.low - spectrum_slice.tol / 3, self.high + spectrum_slice.tol / 3])
            )
            idle_rounds = (
                0 if (spectral_filter.compute_response(values) >= edges.min()).any() else idle_rounds + check_first
            )
            if idle_rounds > _MAX_IDLE_ROUNDS:
                raise StalledError
            if check_first and len(values) >= block_size:
                # A repeated eigenvalue filled the block, so more copies are likely.
                block_size = self.operator.batch_size
            check_first, checkpoint = True, None
        return None

    def _narrow_interval(self) -> float:
        """Lower the upper limit to just below the last requested value, once enough are found. Return that limit."""
        values = np.concatenate([self.found_values, self.dense_values])
        values = values[values >= self.spectrum_slice.low]
        if len(values) >= self.spectrum_slice.max_pair_count:
            last = float(
                np.partition(values, self.spectrum_slice.max_pair_count - 1)[self.spectrum_slice.max_pair_count - 1]
            )
            self.high = min(self.high, last - _COMPLETENESS_SLACK * self.spectrum_slice.tol)
        return self.high

    def _create_polynomial_filter(self, idle_rounds: int) -> ChebyshevFilter:
        # When the slice shrinks, the filter narrows by at most half, because a wide filter usually suffices. After an
        # idle round its width always changes, which separates two eigenvalues that had the same response.
        high = compute_angle(self.high)
        self.width = max(high - compute_angle(self.spectrum_slice.low), self.width / 2)
        width = self.width * (1 + 0.03 * idle_rounds)
        low, high = (0, width) if self.spectrum_slice.low == SPECTRUM_START else (high - width, high)
        # A round may have been idle because the steep filter lost too many digits.
        if idle_rounds and self.spectrum_slice.is_steep:
            return ChebyshevFilter(self.operator, low, high, SHARPNESSES[1])
        return ChebyshevFilter(self.operator, low, high, self.spectrum_slice.sharpness, self.spectrum_slice.is_steep)

    def _create_criteria(
        self, spectral_filter: Filter, filter_threshold: float, estimated_pair_count: int, idle_rounds: int
    ) -> ConvergenceCriteria:
        spectrum_slice = self.spectrum_slice
        seconds_per_vector = max(spectrum_slice.estimated_seconds, 1e-3) / max(
            spectrum_slice.estimated_vector_count, 100
        )
        max_unchecked_vector_count = (
            int(1.1 * spectrum_slice.estimated_vector_count) if estimated_pair_count > 200 else 0
        )
        criteria = ConvergenceCriteria(
            _GUARD_FRACTION * filter_threshold,
            0.4 * spectrum_slice.tol / 2**idle_rounds,
            estimated_pair_count,
            max_unchecked_vector_count,
            seconds_per_vector,
        )
        if spectrum_slice.low != SPECTRUM_START:
            return criteria
        # A low-pass preserves the order of the values, so only `max_pair_count` and a few guard pairs must converge.
        values = np.sort(np.concatenate([self.found_values, self.dense_values]))[: spectrum_slice.max_pair_count]
        return replace(
            criteria,
            max_pair_count=spectrum_slice.max_pair_count * 33 // 32 + 3,
            known_thetas=spectral_filter.compute_response(values[values <= self.high]),
        )

    def accept_pairs(self, count: int) -> np.ndarray:
        """Lock those of the first `count` free rows that are eigenvectors of the operator, and return their values."""
        vectors, tol = self.basis.free_rows[:count], self.spectrum_slice.tol
        if self.spectrum_slice.low != SPECTRUM_START and count > 2 * _RITZ_GROUP_SIZE:
            # A band-pass gives values on both sides of its peak the same response, so its eigenvectors mix them. Mixed
            # pairs are adjacent in Lanczos's order, so Rayleigh-Ritz on small groups separates most of them.
            for row in range(0, count, _RITZ_GROUP_SIZE):
                apply_rayleigh_ritz(self.operator, vectors[row : row + _RITZ_GROUP_SIZE])
        values, residuals = measure_pairs(self.operator, vectors)
        if (residuals > _ACCEPTED_FRACTION * tol).any():
            mixed_count = int((residuals > tol / 3).sum())
            order = move_to_front(vectors, residuals > tol / 3)
            values, residuals = values[order], residuals[order]
            self._smooth_vectors(mixed_count)
            apply_rayleigh_ritz(self.operator, vectors[:mixed_count])
            values[:mixed_count], residuals[:mixed_count] = measure_pairs(self.operator, vectors[:mixed_count])
        is_accepted = residuals <= _ACCEPTED_FRACTION * tol
        accepted_rows = move_to_front(vectors, is_accepted)[: is_accepted.sum()]
        self._lock_pairs(values[accepted_rows], residuals[accepted_rows])
        return values[accepted_rows]

    def _smooth_vectors(self, count: int) -> None:
        """Apply a low-degree filter to the first `count` free rows, to remove a high-degree filter's rounding noise."""
        low, high = compute_angle(self.spectrum_slice.low), compute_angle(self.high)
        if self.spectrum_slice.shift_invert or (high - low > _SMOOTHING_ANGLE and not self.spectrum_slice.is_steep):
            return
        smoother = ChebyshevFilter(self.operator, low - _SMOOTHING_ANGLE, high + _SMOOTHING_ANGLE, 0)
        for row in range(0, count, BATCH_SIZE):
            rows = self.basis.free_rows[row : min(row + BATCH_SIZE, count)]
            smoother.apply(rows, rows)
            self.basis.orthonormalise_block(row, len(rows))

    def _lock_pairs(self, values: np.ndarray, residuals: np.ndarray) -> None:
        for row in range(0, len(values), _STORED_BLOCK_SIZE):
            part = slice(row, row + _STORED_BLOCK_SIZE)
            self.basis.lock_block(
                self._store_pairs(values[part], residuals[part], self.basis.free_rows[: len(values[part])])
            )
        self.found_values = np.concatenate([self.found_values, values])

    def _store_pairs(self, values: np.ndarray, residuals: np.ndarray, vectors: Array) -> EigenpairBlock:
        fix_signs(self.operator, vectors)
        self.pair_blocks.append(
            EigenpairBlock(values, residuals, self.write_vectors(self.operator.backend.to_host(vectors)))
        )
        return self.pair_blocks[-1]

    def _span_remaining_space(self) -> None:
        count = self.basis.remaining_dimension
        self.basis.free_rows[:count] = self.basis.draw_random_block(count)
        self.basis.orthonormalise_block(0, count)
        apply_rayleigh_ritz(self.operator, self.basis.free_rows[:count])
        if len(self.accept_pairs(count)) < count:
            raise StalledError

    def _add_end_vectors(self) -> None:
        components, top = self.problem.components, self.spectrum_slice.top
        candidates = components.find_end_components(top)
        large = candidates[components.sizes[candidates] > self.spectrum_slice.dense_limit][
            : self.spectrum_slice.max_pair_count
        ]
        for first in range(0, len(large), BATCH_SIZE // 4):
            self.basis.evict_locked_vectors()
            block = components.create_end_vectors(top, large[first : first + BATCH_SIZE // 4])
            self.basis.free_rows[: len(block)] = self.operator.xp.asarray(block, dtype=self.operator.dtype)
            self._lock_pairs(np.zeros(len(block)), measure_pairs(self.operator, self.basis.free_rows[: len(block)])[1])

    def _add_dense_pairs(self) -> None:
        spectrum_slice, operator = self.spectrum_slice, self.operator
        # The top takes equal values in the opposite order, so that the two ends never take the same pair.
        order = np.argsort(self.dense.values, kind="stable")[:: -1 if spectrum_slice.top else 1]
        values = self.dense_values[order]
        pairs = order[
            (values >= spectrum_slice.low - spectrum_slice.tol) & (values <= self.high + 2 * spectrum_slice.tol)
        ]
        pairs = pairs[: spectrum_slice.max_pair_count + int((self.dense_values[pairs] < spectrum_slice.low).sum())]
        stride = _STORED_BLOCK_SIZE if spectrum_slice.is_dense else operator.batch_size
        for first in range(0, len(pairs), stride):
            batch = pairs[first : first + stride]
            block = np.zeros((len(batch), operator.n), operator.dtype)
            self.dense.fill_vectors(batch, block)
            vectors = operator.xp.asarray(block)
            values, residuals = measure_pairs(operator, vectors)
            if residuals.max() > _ACCEPTED_FRACTION * spectrum_slice.tol:
                raise StalledError
            exact = abs(values - self.dense_values[batch]) < 1e-7
            self._store_pairs(np.where(exact, self.dense_values[batch], values), residuals, vectors)
