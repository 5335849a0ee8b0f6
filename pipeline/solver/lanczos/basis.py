"""The memory of one slice: the vectors already found, followed by space for Lanczos."""

from collections.abc import Iterator

import numpy as np

from pipeline.backends.base import Array
from pipeline.solver.datatypes.eigenpair_view import EigenpairView, choose_node_stride, create_view
from pipeline.solver.datatypes.slices import EigenpairBlock
from pipeline.solver.lanczos.orthogonal import orthonormalise_rows, project_out, whiten_block
from pipeline.solver.operators.operator import Operator

# The number of vectors that are measured at a time. Short vectors are read from storage in larger batches.
BATCH_SIZE = 32
_READ_BYTES = 48e6
# In this many rows a search restarts often, but is still faster than one that reads locked vectors from storage.
MIN_SEARCH_SIZE = 192


class Basis:
    """A Lanczos basis. Locked vectors are projected out of each new block.

    Those that leave too little of `buffer` for Lanczos are read from storage.
    """

    def __init__(self, operator: Operator, buffer: Array, rng: np.random.Generator, nodes: np.ndarray | None) -> None:
        """Use `buffer` for vectors of `operator`, drawn from `rng`.

        The mask `nodes` limits them to whole components.
        """
        self.backend, self._dtype, self.rng = operator.backend, operator.dtype, rng
        self._buffer, self.run_map = buffer, operator.run_map
        self._nodes = nodes
        self._stride = int(
            np.clip(_READ_BYTES / (operator.n * operator.dtype.itemsize), operator.batch_size, 4 * BATCH_SIZE)
        )
        self._resident: list[EigenpairView] = []
        self._stored = create_view([])
        self._locked_count = 0
        # The dimension of the space that is still to be searched.
        self.remaining_dimension = operator.n if nodes is None else int(nodes.sum())

    @property
    def free_rows(self) -> Array:
        """The part of the buffer that follows the locked vectors."""
        return self._buffer[self._locked_count : self._locked_count + self.remaining_dimension]

    def lock_block(self, pair_block: EigenpairBlock) -> None:
        """Lock the first rows of `free_rows`, of which `pair_block` holds a copy."""
        self._add_resident_pairs(create_view([pair_block]))

    def lock_stored_pairs(self, pairs: EigenpairView) -> None:
        """Lock `pairs`, and load them into the buffer if they fit."""
        if len(pairs) >= len(self.free_rows):
            self._stored = EigenpairView.concatenate([self._stored, pairs])
            self.remaining_dimension -= len(pairs)
        else:
            self.load_pairs(pairs)
            self._add_resident_pairs(pairs)

    def load_pairs(self, pairs: EigenpairView) -> Array:
        """Copy the vectors of `pairs` to the first rows of `free_rows`, and return those rows."""
        xp, stride = self.backend.xp, choose_node_stride(max(len(pairs), 1))
        # Storage is split by nodes, so this reads each chunk once.
        for nodes in (slice(node, node + stride) for node in range(0, self._buffer.shape[1], stride)):
            for positions, block in pairs.iterate_blocks(nodes):
                self.free_rows[xp.asarray(positions), nodes] = xp.asarray(block, dtype=self._dtype)
        return self.free_rows[: len(pairs)]

    def evict_locked_vectors(self) -> None:
        """Drop the locked vectors from the buffer if they leave too little of it for a search."""
        if len(self._buffer) - self._locked_count < min(self._locked_count, MIN_SEARCH_SIZE):
            self._stored = EigenpairView.concatenate([self._stored, *self._resident])
            self._resident, self._locked_count = [], 0

    def iterate_parts(self, filled_count: int) -> Iterator[Array]:
        """Yield the locked vectors and the first `filled_count` free rows, in parts on the device."""
        for _, part in self._stored.iterate_blocks(slice(None), self._stride):
            yield self.backend.xp.asarray(part, dtype=self._dtype)
        if self._locked_count + filled_count:
            yield self._buffer[: self._locked_count + filled_count]

    def deflate_block(self, block: Array, filled_count: int = 0) -> None:
        """Project the locked vectors and the first `filled_count` free rows out of `block`, in place."""
        for part in self.iterate_parts(filled_count):
            project_out(self.backend, block, part)

    def orthonormalise_block(self, first_row: int, count: int) -> None:
        """Make `count` free rows from `first_row` on orthonormal, and orthogonal to all rows before them."""
        whiten_block(self.backend, block := self.free_rows[first_row : first_row + count])
        orthonormalise_rows(
            self.backend, block, lambda rows: self.deflate_block(rows, first_row), self.draw_random_block
        )

    def draw_random_block(self, count: int) -> Array:
        """Return `count` standard normal vectors.

        They are drawn on the host, so that all back ends get the same ones.
        """
        block = self.rng.standard_normal((count, self._buffer.shape[1]), self._dtype)
        if self._nodes is not None:
            block *= self._nodes
        return self.backend.xp.asarray(block)

    def _add_resident_pairs(self, pairs: EigenpairView) -> None:
        self._resident.append(pairs)
        self._locked_count += len(pairs)
        self.remaining_dimension -= len(pairs)
