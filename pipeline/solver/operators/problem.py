"""A graph on a device, with the preparations that all its slices share."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from pipeline.backends.base import Array, Backend
from pipeline.solver.datatypes.slices import choose_block_size
from pipeline.solver.operators.components import find_components
from pipeline.solver.operators.dense import DenseSpectrum
from pipeline.solver.operators.layout import Layout, create_layout
from pipeline.solver.operators.operator import Operator
from pipeline.solver.operators.ordering import CACHED_NODE_COUNT, compute_node_order, find_nested_communities
from pipeline.solver.operators.row_map import RowMapRunner, run_locally

# For fewer pairs than this, finding communities takes longer than it saves.
_MIN_PAIRS_FOR_REORDERING = 100


class Problem:
    """A symmetric `adjacency` with positive weights, prepared on `backend` for about `pair_count` eigenpairs."""

    def __init__(self, adjacency: sp.csr_array, backend: Backend, pair_count: int) -> None:
        self.adjacency, self.backend, self.n = adjacency, backend, adjacency.shape[0]
        self.components = find_components(adjacency)
        self.run_map: RowMapRunner = run_locally
        self._pair_count = pair_count
        # The latest layout, which a worker gets from its driver.
        self.layout: Layout | None = None
        self._buffer: Array | None = None
        self._dense: dict[tuple[int, np.dtype], DenseSpectrum] = {}

    @cached_property
    def communities(self) -> list[np.ndarray]:
        return find_nested_communities(self.adjacency)

    def get_layout(self, dtype: np.dtype) -> Layout:
        """Return the layout with weights in `dtype`."""
        if self.layout is None:
            is_clustered = self._pair_count >= _MIN_PAIRS_FOR_REORDERING and self.n >= CACHED_NODE_COUNT
            order = compute_node_order(self.adjacency, self.communities if is_clustered else None)
        elif self.layout.stages[0].weights.dtype != dtype:
            order, self.layout = np.argsort(self.layout.positions), None
        else:
            return self.layout
        self.layout = create_layout(self.adjacency, order, dtype)
        return self.layout

    def create_operator(self, dtype: np.dtype, top: bool = False, capacity: float = np.inf) -> Operator:
        """Return the operator in `dtype`, for the top of the spectrum if `top`, and a basis of `capacity` vectors."""
        return Operator(
            self.get_layout(dtype), self.backend, top, choose_block_size(np.inf, dtype, capacity), self.run_map
        )

    def get_buffer(self, vector_count: int, dtype: np.dtype) -> Array:
        """Return memory for `vector_count` vectors of type `dtype`. It is reused, because page faults are slow."""
        size = vector_count * self.n * dtype.itemsize
        if self._buffer is None or self._buffer.size < size:
            self.release_memory()
            self._buffer = self.backend.xp.empty(size, np.uint8)
        return self._buffer[:size].view(dtype).reshape(vector_count, self.n)

    def release_memory(self) -> None:
        """Free the buffer and the back end's unused memory."""
        self._buffer = None
        self.backend.release_memory()

    def release_layout(self) -> None:
        """Free the layout and the communities. They are computed again if they are needed."""
        self.layout = None
        self.__dict__.pop("communities", None)

    def get_dense_spectrum(self, max_size: int, dtype: np.dtype) -> DenseSpectrum:
        """Return the eigenpairs in `dtype` of the components with at most `max_size` nodes.

        The last result is cached.
        """
        if (max_size, dtype) not in self._dense:
            self._dense = {
                (max_size, dtype): DenseSpectrum(self.adjacency, self.components.labels, max_size, dtype, self.backend)
            }
        return self._dense[max_size, dtype]
