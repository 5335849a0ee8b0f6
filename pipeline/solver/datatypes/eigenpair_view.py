"""A view of eigenpairs from many blocks, which can be read by nodes or by vectors without gathering them all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.solver.datatypes.slices import EigenpairBlock, StoredVectors

_BLOCK_ENTRIES = 12 << 20


def choose_node_stride(count: int) -> int:
    """Return how many nodes of `count` vectors to process at a time. It is a power of two, so strides align."""
    return 1 << int(np.log2(np.clip(_BLOCK_ENTRIES / count, 64, 1 << 18)))


@dataclass(frozen=True)
class EigenpairView:
    """Pair i is row `rows[i]` of `sources[source_indices[i]]`."""

    values: np.ndarray
    residuals: np.ndarray
    source_indices: np.ndarray
    rows: np.ndarray
    sources: list[StoredVectors]

    @staticmethod
    def concatenate(parts: Sequence["EigenpairView"]) -> "EigenpairView":
        """Return the pairs of all `parts`, in their order."""

        def concatenate_arrays(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
            return np.concatenate([np.zeros(0, dtype), *arrays])

        offsets = np.cumsum([0, *(len(part.sources) for part in parts)])
        return EigenpairView(
            concatenate_arrays([part.values for part in parts], float),
            concatenate_arrays([part.residuals for part in parts], float),
            concatenate_arrays(
                [part.source_indices + offset for part, offset in zip(parts, offsets, strict=False)], int
            ),
            concatenate_arrays([part.rows for part in parts], int),
            [source for part in parts for source in part.sources],
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: np.ndarray | slice) -> "EigenpairView":
        return EigenpairView(
            self.values[selection],
            self.residuals[selection],
            self.source_indices[selection],
            self.rows[selection],
            self.sources,
        )

    def sort_by_value(self) -> "EigenpairView":
        """Return the same pairs by ascending value."""
        return self[np.argsort(self.values, kind="stable")]

    def select_interval(self, low: float, high: float) -> "EigenpairView":
        """Return the pairs with a value in (`low`, `high`]."""
        return self[(self.values > low) & (self.values <= high)]

    def mirror_values(self) -> "EigenpairView":
        """Return the same pairs, with their values measured from the other end of the spectrum."""
        return replace(self, values=2 - self.values)[::-1]

    def iterate_blocks(
        self, nodes: slice, max_vector_count: int | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (positions in the view, those vectors at `nodes`), reading at most `max_vector_count` at a time."""
        if not len(self):
            return
        stride = max_vector_count or int(self.rows.max()) + 1
        groups = self.source_indices * (self.rows.max() + 1) + self.rows // stride
        for group in np.unique(groups):
            positions = np.flatnonzero(groups == group)
            positions = positions[np.argsort(self.rows[positions])]
            rows = self.rows[positions]
            block = self.sources[self.source_indices[positions[0]]][slice(int(rows[0]), int(rows[-1]) + 1), nodes]
            yield positions, block if len(block) == len(rows) else block[rows - rows[0]]

    def create_block_reader(self, n: int, stride: int, dtype: np.dtype) -> Callable[[int], np.ndarray]:
        """Return a function from a first node to all vectors, as rows of type `dtype`, at `stride` of the `n` nodes.

        Each call overwrites the result of the previous one.
        """
        buffer = np.empty(len(self) * min(stride, n), dtype)

        def gather_block(begin: int) -> np.ndarray:
            end = min(begin + stride, n)
            block = buffer[: len(self) * (end - begin)].reshape(len(self), -1)
            for positions, part in self.iterate_blocks(slice(begin, end)):
                block[positions] = part
            return block

        return gather_block


def create_view(pair_blocks: Sequence[EigenpairBlock]) -> EigenpairView:
    """Return all pairs of `pair_blocks`, by ascending value."""
    parts = (
        EigenpairView(b.values, b.residuals, np.zeros(len(b.values), int), np.arange(len(b.values)), [b.vectors])
        for b in pair_blocks
    )
    return EigenpairView.concatenate(list(parts)).sort_by_value()
