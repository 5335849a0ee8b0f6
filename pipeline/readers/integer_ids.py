"""The ranks of integer ids. A sort and an index of ranges are faster than pandas' hash table."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pipeline.common.start_up import compile_if_worthwhile

# For fewer ids than this, binary search ends before Numba has started.
_MIN_IDS_TO_INDEX = 1 << 20


def number_integers(columns: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the rank of each entry of the int64 `columns` among their distinct values, and those values in order."""
    with ThreadPoolExecutor() as pool:
        ids = _sort_distinct(np.concatenate(list(pool.map(_sort_distinct, columns))))
        if min(map(len, columns)) < _MIN_IDS_TO_INDEX:
            return list(pool.map(lambda column: np.asarray(ids.searchsorted(column), np.int32), columns)), ids
        # Evenly spread ids get about one range each.
        shift = np.uint64(((int(ids[-1]) - int(ids[0])) // (2 * len(ids))).bit_length())
        ranges = (ids - ids[0]).view(np.uint64) >> shift
        starts = np.concatenate([[0], np.bincount(ranges.view(np.int64)).cumsum()]).astype(np.int32)
        return list(pool.map(lambda column: _find_ranks(column, ids, starts, shift), columns)), ids


def _sort_distinct(values: np.ndarray) -> np.ndarray:
    # Narrower integers sort faster.
    is_narrow = values.min(initial=0) >= -(2**31) and values.max(initial=0) < 2**31
    (values := values.astype(np.int32 if is_narrow else np.int64)).sort()
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]], dtype=np.int64)


@compile_if_worthwhile
def _find_ranks(values, ids, starts, shift):  # type: ignore[no-untyped-def]
    ranks = np.empty(len(values), np.int32)
    for index, value in enumerate(values):
        number = np.int64(np.uint64(value - ids[0]) >> shift)
        low, high = starts[number], starts[number + 1] - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if ids[middle] < value else (low, middle)
        ranks[index] = low
    return ranks
