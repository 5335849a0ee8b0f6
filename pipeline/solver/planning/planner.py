"""The choice of method and slices for the missing pairs at one end of the spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_size
from pipeline.solver.cost_model import CostModel, create_cost_model, get_max_basis_size
from pipeline.solver.datatypes.slices import (
    SMALL_COMPONENT_SIZE,
    SPECTRUM_START,
    Slice,
    SliceResult,
    choose_dense_dtype,
    choose_dtype,
)
from pipeline.solver.filters.chebyshev import compute_angle, compute_value
from pipeline.solver.filters.elimination import FactorCost, compute_dissection_cost, estimate_minimum_degree_cost
from pipeline.solver.merging import MergedSlices
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.row_map import PART_COUNTS
from pipeline.solver.planning.density import PROBE_COUNT, Density, DensityEstimator
from pipeline.solver.planning.slicing import Interval, estimate_slice_cost, partition_interval

_MAX_DENSITY_DEGREE = 1 << 15
# Adjacent slices overlap by this fraction of their width. The boundary is placed inside the overlap.
_OVERLAP = 0.01
# Above this angle, a polynomial is always faster than a factorisation.
_SMALL_ANGLE = 0.15
# Below this angle, a polynomial needs a degree of over 18,000, and could take hours to converge.
_MIN_POLYNOMIAL_ANGLE = 2e-4
# A factor's entries are counted only if the solve takes this long for each graph entry. Counting takes a fifth of it.
_MIN_SECONDS_PER_ENTRY_TO_COUNT = 8e-7


@dataclass(frozen=True)
class SpectrumEnd:
    """The `count` lowest values from the top or the bottom of the spectrum, with residuals of at most `tol`."""

    top: bool
    count: int
    tol: float


class Planner:
    def __init__(
        self,
        problem: Problem,
        memory: float,
        worker_count: int,
        seed: int,
        allow_dense: bool = True,
        allow_helpers: bool = False,
    ) -> None:
        """Plan `problem` for `worker_count` workers, with random vectors from `seed`.

        `memory` is what one slice may use, beyond the graph and the interpreter. Unless `allow_dense`, only small
        components go to dense `eigh`. With `allow_helpers`, several workers may share a slice.
        """
        self.problem, self.memory, self.worker_count, self.seed = problem, memory, worker_count, seed
        self._sizes, self._allow_dense = problem.components.sizes, allow_dense
        self._part_counts = list(PART_COUNTS) if allow_helpers else [1]

    def release_memory(self) -> None:
        """Free the density probes before the slices need the memory."""
        self.__dict__.pop("_estimator", None)

    def estimate_value_range(self, end: SpectrumEnd) -> float:
        """Return a low estimate of the last value of `end`, so that a tiny range gets its tight tolerance at once."""
        if self._is_trivial(end) or self._is_dense_faster(end):
            return np.inf
        density = self.estimate_end_density(end)
        unresolved_angle = 4 * density.resolution
        # Where the density is unresolved, assume the smallest eigenvalues possible, which are those of a path graph.
        path_graph_angle = (
            unresolved_angle
            * max(end.count - 1 - density.counts[0], 1)
            / max(density.estimate_count(unresolved_angle) - density.counts[0], 1)
        )
        return compute_value(
            path_graph_angle if path_graph_angle < unresolved_angle else density.estimate_angle(end.count - 1)
        )

    def plan_slices(
        self, end: SpectrumEnd, merged: MergedSlices, slice_results: Sequence[SliceResult], attempt: int = 0
    ) -> list[Slice]:
        """Return the slices that `end` still needs.

        They extend `merged` and close the gaps between `slice_results`. `attempt` is the number of earlier plans that
        fell short.
        """
        if self._is_trivial(end):
            return [self._create_slice(end, SPECTRUM_START, 0.0, end.count, end.count, 0.0)]
        if self._is_dense_faster(end):
            return [self._create_dense_slice(end)]
        density, cost_model = self.estimate_end_density(end), self._get_cost_model(end)
        if merged.high < 0 and (shift_invert := self._create_shift_invert_slice(end, density)):
            return [min(shift_invert, self._create_dense_slice(end), key=lambda choice: choice.estimated_seconds)]

        gaps, upper_limit = [], merged.high
        for slice_result in sorted(
            (slice_result for slice_result in slice_results if slice_result.high > merged.high),
            key=lambda slice_result: slice_result.low,
        ):
            if slice_result.low >= upper_limit:
                gaps.append(
                    (
                        compute_angle(upper_limit),
                        compute_angle(
                            slice_result.low
                            + max(10 * end.tol, _OVERLAP * (min(slice_result.high, 2) - slice_result.low))
                        ),
                    )
                )
            upper_limit = max(upper_limit, slice_result.high)
        # The estimate is used only for the values that have not been counted.
        max_pair_count = end.count + float(density.estimate_count(compute_angle(merged.high))) - merged.proven_count
        covered_count = float(density.estimate_count(compute_angle(upper_limit)))
        if not gaps or max_pair_count > covered_count:
            missing = max(max_pair_count - covered_count, 1)
            gaps.append(
                (
                    compute_angle(upper_limit),
                    self._find_upper_angle(
                        end,
                        density,
                        compute_angle(upper_limit),
                        covered_count + (missing + _estimate_count_error(missing)) * 10**attempt,
                    ),
                )
            )

        slices = []
        for low, high in gaps:
            intervals = partition_interval(
                density,
                cost_model,
                low,
                max(high, low + 1e-9),
                max_pair_count + _estimate_count_error(max_pair_count - density.counts[0]),
                self.worker_count,
                self._part_counts,
            )
            slices += [self._create_polynomial_slice(end, density, merged, interval) for interval in intervals]
        dense = self._create_dense_slice(end)
        return (
            [dense]
            if dense.estimated_seconds < sum(spectrum_slice.estimated_seconds for spectrum_slice in slices)
            else slices
        )

    def fits_in_memory(self, spectrum_slice: Slice) -> bool:
        """Return whether `spectrum_slice`, from an earlier plan, fits. That is known only for a polynomial filter."""
        cost_model = create_cost_model(self.problem, choose_dtype(spectrum_slice.tol), self.memory)
        return (
            not (spectrum_slice.is_dense or spectrum_slice.shift_invert)
            and spectrum_slice.basis_bytes <= cost_model.capacity * cost_model.vector_bytes
        )

    def plan_verification(self, end: SpectrumEnd, high: float) -> list[Slice]:
        """Return Lanczos slices that cover the values of `end` up to `high`, for checking pairs that are known."""
        density = self.estimate_end_density(end)
        if shift_invert := self._create_shift_invert_slice(end, density):
            slices = [replace(shift_invert, high=high)]
        else:
            upper_angle = max(compute_angle(high), density.resolution)
            intervals = partition_interval(
                density, self._get_cost_model(end), 0, upper_angle, self._get_padded_count(end), self.worker_count
            )
            slices = [self._create_polynomial_slice(end, density, MergedSlices(), interval) for interval in intervals]
        return [replace(spectrum_slice, dense_limit=0) for spectrum_slice in slices]

    def _get_cost_model(self, end: SpectrumEnd) -> CostModel:
        return create_cost_model(self.problem, choose_dtype(end.tol), self.memory)

    def _get_padded_count(self, end: SpectrumEnd) -> float:
        """Return the count of `end`, plus the likely error of its estimate."""
        return end.count + _estimate_count_error(end.count - len(self.problem.components.find_end_components(end.top)))

    def _is_trivial(self, end: SpectrumEnd) -> bool:
        return end.count <= len(self.problem.components.find_end_components(end.top))

    def _is_dense_faster(self, end: SpectrumEnd) -> bool:
        """Return whether dense `eigh` beats even the easiest search for `end`, which saves estimating the density."""
        cost_model, pairs = self._get_cost_model(end), np.array(min(end.count, 1000.0))
        min_search_seconds = (
            cost_model.estimate_search_seconds(pairs, 1.5 * pairs + 100, np.array(8 * cost_model.product_seconds))
            * end.count
            / pairs
        )
        return (
            self._create_dense_slice(end).estimated_seconds < min_search_seconds + 0.002
            or self._sizes.max() <= SMALL_COMPONENT_SIZE
        )

    @cached_property
    def _estimator(self) -> DensityEstimator:
        return DensityEstimator(self.problem, np.random.default_rng(self.seed))

    @cached_property
    def _dissection_cost(self) -> FactorCost:
        return compute_dissection_cost(self.problem, self.memory / 2)

    def estimate_end_density(self, end: SpectrumEnd) -> Density:
        """Return the density at `end`, doubling the degree until the last requested value is resolved."""
        degree = 32
        while True:
            density = self._estimator.estimate_density(degree, end.top)
            last, resolution = density.estimate_angle(self._get_padded_count(end)), density.resolution
            spread = float(density.estimate_count(last + resolution) - density.estimate_count(last - resolution))
            is_resolved = spread <= (0.8 if end.count < 100 else 0.2) * (
                self._get_padded_count(end) - density.counts[0]
            )
            # No degree resolves a repeated eigenvalue.
            is_at_limit = last >= (8 if end.count < 100 else 12) * resolution and degree >= min(end.count / 2, 256)
            if (
                is_resolved
                or is_at_limit
                or degree >= _MAX_DENSITY_DEGREE
                or self._create_shift_invert_slice(end, density)
            ):
                return density
            degree *= 2

    def _find_upper_angle(self, end: SpectrumEnd, density: Density, low: float, count: float) -> float:
        """Return an angle above `low` with about `count` values of `end` below it, according to `density`.

        It is higher if the wider slice is cheaper.
        """
        high = density.estimate_angle(count)
        # Where the density rises steeply, smoothing makes the count too high. Half the degree shows by how much.
        coarser = self._estimator.estimate_density(round(np.pi / density.resolution - 1) // 2, end.top)
        high = max(high + 0.4 * max(high - coarser.estimate_angle(count), 0), low + density.resolution / 8)
        if low == 0:
            return min(high, np.pi)
        candidates = np.minimum(low + (high - low) * np.geomspace(1, 30, 30), np.pi)
        seconds = estimate_slice_cost(density, self._get_cost_model(end), low, candidates, np.inf).seconds
        return float(candidates[seconds.argmin()])

    def _create_polynomial_slice(
        self, end: SpectrumEnd, density: Density, merged: MergedSlices, interval: Interval
    ) -> Slice:
        low, high, part_count = interval
        margin = min(_OVERLAP * (high - low), low / 4)
        first = (
            SPECTRUM_START if low - margin <= 0 else min(compute_value(low - margin), compute_value(low) - 10 * end.tol)
        )
        first = SPECTRUM_START if first <= 0 else first
        last = 3.0 if high >= np.pi * (1 - 1e-6) else compute_value(high)
        # `max_pair_count` must not be too low, so an estimated count is discounted.
        preceding_count = int((merged.pairs.values < min(first, merged.high)).sum())
        resolution = 2 * density.resolution
        gap_count = float(
            density.estimate_count(compute_angle(first) - resolution)
            - density.estimate_count(compute_angle(merged.high) + resolution)
        )
        preceding_count += int(0.7 * gap_count) if gap_count > 100 else 0
        max_pair_count = max(end.count - preceding_count, 1)
        seconds, vector_count, sharpness, is_steep = estimate_slice_cost(
            density, replace(self._get_cost_model(end), part_count=part_count), low, high, self._get_padded_count(end)
        )
        estimated_pair_count = min(int(density.estimate_count(high) - density.estimate_count(low)), max_pair_count)
        return replace(
            self._create_slice(
                end, first, last, max_pair_count, estimated_pair_count, float(seconds), int(vector_count)
            ),
            sharpness=float(sharpness),
            is_steep=bool(is_steep),
            helper_count=part_count - 1,
        )

    def _create_shift_invert_slice(self, end: SpectrumEnd, density: Density) -> Slice | None:
        """Return one shift-invert slice for all of `end`, or None if by `density` a polynomial is faster."""
        last = density.estimate_angle(self._get_padded_count(end))
        if last > _SMALL_ANGLE:
            return None
        polynomial_seconds = estimate_slice_cost(
            density, self._get_cost_model(end), 0.0, last, self._get_padded_count(end)
        ).seconds
        factor, pairs = estimate_minimum_degree_cost(self.problem), np.array(end.count - density.counts[0])
        is_slow = (
            min(factor.seconds, polynomial_seconds) > _MIN_SECONDS_PER_ENTRY_TO_COUNT * self.problem.adjacency.nnz + 1
        )
        if is_slow:
            factor = min(factor, self._dissection_cost, key=lambda cost: cost.seconds)
        cost_model = create_cost_model(self.problem, np.dtype(np.float64), self.memory - factor.bytes)
        # A coarser density cannot tell that the values are so small.
        is_required = max(last, density.resolution) < _MIN_POLYNOMIAL_ANGLE
        if factor.bytes > self.memory / 2 or cost_model.memory < cost_model.min_memory:
            if is_required:
                self._raise_factor_error(end, last, cost_model.min_memory)
            return None
        solve_seconds = np.array((2 * factor.entries + 40 * self.problem.n) * 2e-10)
        vector_count = 2.6 * pairs + 60
        seconds = factor.seconds + float(1.5 * cost_model.estimate_search_seconds(pairs, vector_count, solve_seconds))
        if seconds > polynomial_seconds and not is_required:
            return None
        basis_bytes = min(cost_model.capacity, 4 * end.count + 200) * cost_model.vector_bytes
        spectrum_slice = self._create_slice(end, SPECTRUM_START, 3.0, end.count, int(pairs), seconds, int(vector_count))
        return replace(spectrum_slice, basis_bytes=basis_bytes, shift_invert=factor.order)

    def _raise_factor_error(self, end: SpectrumEnd, angle: float, search_bytes: float) -> NoReturn:
        """Raise InputError for `end`, whose values lie below `angle`. It needs a factor, and `search_bytes`."""
        costs = estimate_minimum_degree_cost(self.problem), compute_dissection_cost(self.problem, np.inf)
        factor_bytes = min(cost.bytes for cost in costs)
        missing_bytes = 1.1 * max(2 * factor_bytes, factor_bytes + search_bytes) - self.memory
        raise InputError(
            f"The requested eigenvalues lie within about {compute_value(angle):.0e} of {2 * end.top}, as when "
            "parts are joined only by tiny weights. Separating them needs a factorisation of the graph. Raise ",
            Parameter("memory"),
            f" by {format_size(missing_bytes)} for each worker, or remove the tiny weights.",
        )

    def _create_dense_slice(self, end: SpectrumEnd) -> Slice:
        cost_model = create_cost_model(self.problem, choose_dense_dtype(end.tol), self.memory)
        fits = self._allow_dense and cost_model.estimate_dense_bytes(self._sizes) <= self.memory
        spectrum_slice = self._create_slice(
            end,
            SPECTRUM_START,
            3.0,
            end.count,
            end.count,
            cost_model.estimate_dense_seconds(self._sizes) if fits else np.inf,
        )
        return replace(spectrum_slice, dense_limit=self.problem.n + SMALL_COMPONENT_SIZE)

    def _create_slice(
        self,
        end: SpectrumEnd,
        low: float,
        high: float,
        max_pair_count: int,
        estimated_pair_count: int,
        seconds: float,
        vector_count: int = 0,
    ) -> Slice:
        cost_model = self._get_cost_model(end)
        # Pages that are never touched cost nothing, but a longer basis would only slow a hard search down.
        useful_size = int(max(get_max_basis_size(estimated_pair_count), min(3 * max_pair_count, 1500))) + 300
        basis_bytes = min(cost_model.capacity, useful_size) * cost_model.vector_bytes
        spectrum_slice = Slice(
            end.top,
            low,
            high,
            max_pair_count,
            end.tol,
            self.seed,
            estimated_pair_count,
            basis_bytes,
            SMALL_COMPONENT_SIZE,
        )
        return replace(spectrum_slice, estimated_seconds=seconds, estimated_vector_count=vector_count)


def _estimate_count_error(count: float) -> float:
    """Return the likely error of an estimated `count`: three standard deviations, plus the smoothing error."""
    return 0.005 * max(count, 0) + 3 * float(np.sqrt(2 * max(count, 0) / PROBE_COUNT)) + 2
