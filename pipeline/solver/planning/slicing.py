"""The partition of a range of the spectrum into the slices that finish soonest."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.solver.cost_model import CostModel
from pipeline.solver.filters.chebyshev import MAX_STEEP_ANGLE, SHARPNESSES, STEEP_SHARPNESS, get_main_lobe_width
from pipeline.solver.planning.density import Density

# A single low-pass for a whole end stops once it has enough pairs, so a poor estimate costs it the least.
_SINGLE_LOW_PASS_DISCOUNT = 0.8
# With more pairs than this, the estimate's relative error is negligible.
_MAX_SINGLE_LOW_PASS_PAIRS = 1200
_NEGLIGIBLE_RATIO = 1.02


class SliceCost(NamedTuple):
    seconds: np.ndarray
    vector_count: np.ndarray
    sharpness: np.ndarray
    is_steep: np.ndarray


def estimate_slice_cost(
    density: Density, cost_model: CostModel, low: np.ndarray | float, high: np.ndarray | float, max_pair_count: float
) -> SliceCost:
    """Return the cost of the slices between the angles `low` and `high`, at the best sharpness for each.

    `density` counts their values, of which only the lowest `max_pair_count` of the spectrum are requested. `cost_model`
    converts counts to seconds.
    """
    centre = np.where(low > 0, (low + high) / 2, 0)
    half_width = np.maximum(np.abs(high - centre), 1e-9)
    pair_count = np.maximum(np.minimum(density.estimate_count(high), max_pair_count) - density.estimate_count(low), 1)

    def estimate_filter_cost(sharpness: float, is_steep: bool) -> SliceCost:
        lobe_width = get_main_lobe_width(sharpness) * half_width
        lobe_count = density.estimate_count(centre + lobe_width) - density.estimate_count(centre - lobe_width)
        # The steep filter separates even the dense edge of a social graph's spectrum.
        lobe_count = pair_count if is_steep else lobe_count
        vector_count = cost_model.estimate_vector_count(pair_count, lobe_count)
        filter_seconds = cost_model.estimate_polynomial_seconds(sharpness / half_width)
        seconds = cost_model.estimate_search_seconds(pair_count, vector_count, filter_seconds)
        seconds = np.where(is_steep == ((low <= 0) & (high <= MAX_STEEP_ANGLE)), seconds, np.inf)
        return SliceCost(seconds, vector_count, np.array(sharpness), np.array(is_steep))

    costs = [estimate_filter_cost(sharpness, False) for sharpness in SHARPNESSES]
    costs.append(estimate_filter_cost(STEEP_SHARPNESS, True))
    best = np.argmin([cost.seconds for cost in costs], axis=0)
    return SliceCost(*(np.choose(best, field) for field in zip(*costs, strict=True)))


class Interval(NamedTuple):
    """The angles of a slice, and the number of workers that share its filter."""

    low: float
    high: float
    part_count: int = 1


def partition_interval(
    density: Density,
    cost_model: CostModel,
    low: float,
    high: float,
    max_pair_count: float,
    worker_count: int,
    part_counts: Sequence[int] = (1,),
) -> list[Interval]:
    """Return the slices from the angle `low` to `high` that `worker_count` workers finish soonest.

    Narrow slices need a high degree, and wide ones a long basis, whose cost is quadratic. Dynamic programming over
    `estimate_slice_cost`, with `density`, `cost_model` and `max_pair_count`, balances the two. A slice may occupy any
    of `part_counts` workers.
    """
    pair_count = min(float(density.estimate_count(high)), max_pair_count) - float(density.estimate_count(low))
    if pair_count < min(100, cost_model.capacity / 4):
        return [Interval(low, high)]
    point_count = int(
        min(1000, max(40, 12 * pair_count / cost_model.capacity, 0 if worker_count == 1 else 80 * worker_count**0.5))
    )
    fine = np.linspace(low, high, 8 * point_count)
    progress = np.minimum(density.estimate_count(fine), max_pair_count) / pair_count + (fine - low) / (high - low)
    angles = np.interp(np.linspace(progress[0], progress[-1], point_count), progress, fine)
    # The density cannot resolve narrower slices, which would only converge on a repeated eigenvalue.
    is_narrow = angles[None, :] - angles[:, None] < min(density.resolution, (high - low) * 0.999)
    costs = {}
    for part_count in (count for count in part_counts if count <= worker_count):
        shared_model = replace(cost_model, part_count=part_count)
        costs[part_count] = estimate_slice_cost(density, shared_model, angles[:, None], angles, max_pair_count).seconds
        costs[part_count][is_narrow] = np.inf
        if low == 0 and pair_count < _MAX_SINGLE_LOW_PASS_PAIRS:
            costs[part_count][0, -1] *= _SINGLE_LOW_PASS_DISCOUNT
    return [
        Interval(angles[first + begin], angles[first + end], part_count)
        for first, last, part_count in _balance_ranges(costs, worker_count)
        for begin, end in pairwise(_find_cheapest_path(costs[part_count][first : last + 1, first : last + 1]))
    ]


def _find_cheapest_path(cost: np.ndarray) -> list[int]:
    best, predecessors = np.zeros(len(cost)), np.zeros(len(cost), int)
    for end in range(1, len(cost)):
        totals = best[:end] + cost[:end, end]
        predecessors[end] = totals.argmin()
        best[end] = totals[predecessors[end]]
    path = [len(cost) - 1]
    while path[-1]:
        path.append(int(predecessors[path[-1]]))
    return path[::-1]


def _balance_ranges(costs: dict[int, np.ndarray], worker_count: int) -> list[tuple[int, int, int]]:
    """Return ranges (first, last, workers) for `worker_count` workers, such that the slowest range ends soonest.

    A range with w workers takes its cheapest path in `costs[w]`.
    """
    size = len(costs[1])
    if worker_count == 1:
        return [(0, size - 1, 1)]
    group_sizes, range_costs = list(costs), np.where(np.eye(size), 0, np.full((len(costs), 1, 1), np.inf))
    for paths, cost in zip(range_costs, costs.values(), strict=True):
        for end in range(1, size):
            paths[:end, end] = (paths[:end, :end] + cost[:end, end]).min(axis=1)
    # For each number of workers and each end: the best time, and the choice of the last range that gives it.
    max_costs, choices = [np.where(np.arange(size), np.inf, 0)], [np.zeros(size, int)]
    for count in range(1, min(worker_count, size) + 1):
        options = np.concatenate(
            [
                np.maximum(max_costs[count - group_size][:, None], paths)
                for group_size, paths in zip(group_sizes, range_costs, strict=True)
                if group_size <= count
            ]
        )
        max_costs.append(options.min(axis=0))
        choices.append(options.argmin(axis=0))
    # Workers that gain next to nothing would only add slices.
    count = next(count for count, times in enumerate(max_costs) if times[-1] <= _NEGLIGIBLE_RATIO * max_costs[-1][-1])
    ranges, last = [], size - 1
    while last:
        group, first = divmod(int(choices[count][last]), size)
        ranges += [(first, last, group_sizes[group])] * (first < last)
        count, last = count - group_sizes[group], first
    return ranges[::-1]


def compute_makespan(seconds: Iterable[float], worker_count: int) -> float:
    """Return when tasks of these `seconds` end, if each of `worker_count` workers takes the longest remaining one."""
    finish_times = [0.0] * worker_count
    for task_seconds in sorted(seconds, reverse=True):
        heapq.heapreplace(finish_times, finish_times[0] + float(task_seconds))
    return max(finish_times)
