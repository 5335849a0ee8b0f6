"""Work that other workers can share, because it acts on each row of a block alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipeline.backends.base import Array

# The numbers of parts into which workers split a block, and the fraction of the whole block's time that a part takes.
PART_COUNTS = {1: 1.0, 2: 0.56, 4: 0.34}


@dataclass(frozen=True, eq=False)
class RowMap:
    """`apply(block, out)` writes the image of each row of `block` to `out`, which may overlap it.

    `apply_remotely(problem, block, out)` does the same, and can be pickled. A part has a multiple of `row_step` rows.
    """

    apply: Callable[[Array, Array], object]
    apply_remotely: Callable[[Any, Array, Array], object]
    row_step: int


# Applies a map to a block, with the result in the last argument.
type RowMapRunner = Callable[[RowMap, Array, Array], object]


def run_locally(row_map: RowMap, block: Array, out: Array) -> None:
    """Apply `row_map` to `block` in this process, with the result in `out`."""
    row_map.apply(block, out)
