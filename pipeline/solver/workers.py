"""Where the solver's tasks run: in this process, or on a cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pipeline.solver.operators.problem import Problem


@dataclass(frozen=True)
class Workers:
    """`count` workers. `map_tasks` is like `map`, with one task for each item. A task may call `get_problem`."""

    get_problem: Callable[[], Problem]
    map_tasks: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]] = map
    count: int = 1

    def map_ranges[Result](self, function: Callable[[range], Result], items: range) -> Iterable[Result]:
        """Return `function` of consecutive parts of `items`, with at most one part for each worker."""
        bounds = sorted({len(items) * part // self.count for part in range(self.count + 1)})
        return self.map_tasks(function, [items[begin:end] for begin, end in pairwise(bounds)])
