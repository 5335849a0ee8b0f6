"""From a request to a spectrum: plan slices, solve them, merge them, and repeat until no pair is missing."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.backends.threads import limit_blas_threads
from pipeline.common.errors import Parameter, SolverError
from pipeline.solver.cost_model import create_cost_model
from pipeline.solver.datatypes.eigenpair_view import EigenpairView
from pipeline.solver.datatypes.request import MIN_TOL, Request, compute_effective_tolerance, compute_spectrum_tolerance
from pipeline.solver.datatypes.slices import Slice, SliceResult, VectorWriter, choose_dtype
from pipeline.solver.merging import MergedSlices, merge_slices, reorthogonalise_pairs
from pipeline.solver.planning.planner import Planner, SpectrumEnd
from pipeline.solver.solution import Solution
from pipeline.solver.workers import Workers

log = logging.getLogger(__name__)

# A larger tolerance would save little, and leave the slices too inaccurate to merge.
_MAX_WORKING_TOL = 1e-4
_MAX_ROUNDS = 30


class Driver:
    """Collects the slice results for `request`. The initial ones may come from an earlier run with another plan."""

    def __init__(self, planner: Planner, request: Request, slice_results: Iterable[SliceResult] = ()) -> None:
        self.planner, self.request, self.slice_results = planner, request, list(slice_results)
        n = planner.problem.n
        request.validate(n)
        self._is_full_spectrum = request.k + request.k_top == n
        self._requested_counts = {False: n} if self._is_full_spectrum else {False: request.k, True: request.k_top}
        # One extra pair shows whether the request ends inside a repeated eigenvalue.
        tol = min(request.tol, _MAX_WORKING_TOL)
        self._ends = [
            SpectrumEnd(top, min(count + 1, n), tol) for top, count in self._requested_counts.items() if count
        ]
        self._ends = [self._estimate_tolerance(end) for end in self._ends]
        self._attempts = dict.fromkeys(self._requested_counts, 0)

    @property
    def dtype(self) -> np.dtype:
        """The precision that the result will probably have."""
        return choose_dtype(min(end.tol for end in self._ends))

    @limit_blas_threads()
    def plan_slices(self) -> list[Slice]:
        """Return the slices to solve next, longest first. The list is empty once the results cover the request."""
        while self._tighten_tolerance():
            pass
        slices = []
        for end in self._ends:
            if len((merged := self._merge_end(end)).pairs) < end.count:
                slices += self.planner.plan_slices(
                    end, merged, self._get_usable_results(end), max(0, self._attempts[end.top] - 1)
                )
        self.planner.release_memory()
        return sorted(slices, key=lambda spectrum_slice: -spectrum_slice.estimated_seconds)

    def solve(
        self,
        workers: Workers,
        solve_slices: Callable[[Sequence[Slice]], Iterable[SliceResult]],
        write_vectors: VectorWriter,
        planned_slices: list[Slice] | None = None,
    ) -> Solution:
        """Return the solution, calling `solve_slices` as often as needed.

        `workers` merge the slices, and `write_vectors` stores the vectors that they replace. `planned_slices` is the
        result of `plan_slices`, if that was already called.
        """
        slices = self.plan_slices() if planned_slices is None else planned_slices
        for _ in range(_MAX_ROUNDS):
            if slices:
                self.slice_results += solve_slices(slices)
                for top in {spectrum_slice.top for spectrum_slice in slices}:
                    self._attempts[top] += 1
            elif solution := self._build_solution(workers, write_vectors):
                return solution
            slices = self.plan_slices()
        raise SolverError(
            f"The spectrum was still incomplete after {_MAX_ROUNDS} rounds. Try another ",
            Parameter("seed"),
            " or ",
            Parameter("tol"),
            ".",
        )

    @limit_blas_threads()
    def _estimate_tolerance(self, end: SpectrumEnd) -> SpectrumEnd:
        if len(self._merge_end(end).pairs) >= end.count or self._requested_counts[end.top] < 2:
            return end
        return replace(end, tol=max(min(end.tol, self.planner.estimate_value_range(end) / 130), MIN_TOL))

    def _tighten_tolerance(self) -> bool:
        """Tighten both ends if either has a tiny range, since a spectrum has one tolerance. Return whether it did."""
        required_tol = self.request.tol
        for end in self._ends:
            if len(pairs := self._merge_end(end).pairs) >= end.count:
                required_tol = compute_effective_tolerance(
                    required_tol, pairs.values[: self._requested_counts[end.top]]
                )
        loose_ends = [end for end in self._ends if required_tol < end.tol]
        self._attempts |= {end.top: 0 for end in loose_ends}
        self._ends = [
            replace(end, tol=max(required_tol / 2, MIN_TOL)) if end in loose_ends else end for end in self._ends
        ]
        return bool(loose_ends)

    def _get_usable_results(self, end: SpectrumEnd) -> list[SliceResult]:
        return [
            slice_result
            for slice_result in self.slice_results
            if slice_result.top == end.top and slice_result.tol <= end.tol
        ]

    def _merge_end(self, end: SpectrumEnd) -> MergedSlices:
        return merge_slices(self._get_usable_results(end))

    def _build_solution(self, workers: Workers, write_vectors: VectorWriter) -> Solution | None:
        """Return the solution that `workers` merge, storing replaced vectors with `write_vectors`.

        If merging lost too much accuracy, tighten the tolerance and return None.
        """
        parts, tol = [], self.request.tol
        next_values: dict[bool, float] = {}
        for end in self._ends:
            pairs, count = self._merge_end(end).pairs, self._requested_counts[end.top]
            parts.append(pairs[:count].mirror_values() if end.top else pairs[:count])
            tol = compute_effective_tolerance(tol, parts[-1].values)
            if not self._is_full_spectrum:
                next_values[end.top] = float(2 - pairs.values[count] if end.top else pairs.values[count])
        tol = min(tol, _MAX_WORKING_TOL)
        problem, dtype = self.planner.problem, choose_dtype(tol)
        cost_model = create_cost_model(problem, np.promote_types(dtype, self.dtype), self.planner.memory)
        pairs = reorthogonalise_pairs(
            workers, EigenpairView.concatenate(parts).sort_by_value(), cost_model, write_vectors, self.request.seed
        )
        # Values that rounding put outside [0, 2] are reflected. Clipping would make distinct ones look repeated.
        values = np.abs(pairs.values)
        pairs = replace(pairs, values=np.minimum(values, 4 - values)).sort_by_value()
        # Merging measures some values again, and rounding may then turn a range of zero into a tiny one.
        required_tol = compute_spectrum_tolerance(tol, pairs.values, self.request.k, problem.n)
        if pairs.residuals.max() > 0.95 * tol or required_tol < tol / 1.001:
            log.debug("residual %.1e after joining", pairs.residuals.max())
            self._ends = [replace(end, tol=max(min(end.tol, tol) / 8, MIN_TOL)) for end in self._ends]
            return None
        # Vectors found in float64 may be stored in float32, whose rounding is then their residual.
        residuals = np.maximum(pairs.residuals, np.finfo(dtype).eps / 2)
        pairs = replace(pairs, residuals=residuals)
        return Solution(pairs, tol, dtype, next_values.get(False), next_values.get(True))
