"""The division of a spectrum among workers."""

from itertools import combinations, pairwise, product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.solver.planning import slicing


@given(seed=st.integers(0, 1000), worker_count=st.integers(2, 5))
def test_the_balanced_ranges_are_as_fast_as_the_best_by_exhaustive_search(seed, worker_count):
    size, rng = 6, np.random.default_rng(seed)
    costs = {count: rng.uniform(1, 10, (size, size)) / count**0.7 for count in (1, 2, 4) if count <= worker_count}

    def list_partitions(first, last):
        inner = range(first + 1, last)
        return [list(pairwise([first, *cuts, last])) for count in range(size) for cuts in combinations(inner, count)]

    def compute_seconds(first, last, count):
        return min(sum(costs[count][edge] for edge in partition) for partition in list_partitions(first, last))

    expected = min(
        max(compute_seconds(*edge, count) for edge, count in zip(partition, counts, strict=True))
        for partition in list_partitions(0, size - 1)
        for counts in product(costs, repeat=len(partition))
        if sum(counts) <= worker_count
    )
    firsts, lasts, counts = zip(*(ranges := slicing._balance_ranges(costs, worker_count)), strict=True)
    assert (*firsts, size - 1) == (0, *lasts)
    assert sum(counts) <= worker_count
    assert max(compute_seconds(*item) for item in ranges) <= 1.02 * expected
