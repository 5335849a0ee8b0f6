"""The division of a computation's memory between the graph and the slices, and the check of its disk space."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.common.errors import InputError, Parameter
from pipeline.common.resources import INTERPRETER_BYTES, get_memory_limit, resolve_memory_budget
from pipeline.common.storage import StorageDirectory
from pipeline.common.text import format_size
from pipeline.solver.cost_model import create_cost_model
from pipeline.solver.datatypes.eigenpair_view import choose_node_stride
from pipeline.solver.datatypes.slices import Slice
from pipeline.solver.operators.problem import Problem

# For reading and clustering a graph. They are freed before a slice starts.
_TEMPORARY_BYTES_PER_ENTRY = 8
# In float64, to which any slice may fall back.
_LAYOUT_BYTES_PER_ENTRY = 12
_BYTES_PER_NODE = 100
# CuPy's pool fragments, and cuSOLVER and the CUDA context also need memory.
_GPU_MEMORY_FRACTION = 0.7


@dataclass(frozen=True)
class MemoryBudget:
    """The processes together hold `fixed_bytes`, and each of `slice_count` concurrent slices also `slice_bytes`."""

    total_bytes: float
    fixed_bytes: float
    slice_bytes: float
    slice_count: int

    def estimate_peak_bytes(self, problem: Problem, slices: list[Slice], dtype: np.dtype) -> float:
        """Return an upper estimate of the memory that `slices` of `problem` need in `dtype`."""
        cost_model, largest = create_cost_model(problem, dtype, self.slice_bytes), 0.0
        for spectrum_slice in slices:
            if spectrum_slice.is_dense:
                largest = max(largest, cost_model.estimate_dense_bytes(problem.components.sizes))
            else:
                largest = max(
                    largest, cost_model.estimate_search_bytes(spectrum_slice.basis_bytes // cost_model.vector_bytes)
                )
        return self.fixed_bytes + self.slice_count * min(largest, self.slice_bytes)


def create_budget(
    problem: Problem,
    pair_count: int,
    memory: str | float | None,
    local_workers: int = 0,
    reserved_bytes: float = 0,
    device_memory: float = np.inf,
    is_graph_mapped: bool = False,
) -> MemoryBudget:
    """Return the budget for `pair_count` pairs of `problem` within `memory`, or raise InputError if they cannot fit.

    `local_workers` processes share the memory with this one, and `reserved_bytes` are the caller's. `device_memory` is
    the GPU memory of a remote worker. If `is_graph_mapped`, the local workers share one copy of the graph.
    This process holds none while they work.
    """
    total_bytes = float(min(resolve_memory_budget(memory), get_memory_limit()))
    block_bytes = 3 * 4 * pair_count * min(problem.n, choose_node_stride(pair_count))
    fixed_bytes = INTERPRETER_BYTES + _BYTES_PER_NODE * problem.n + block_bytes + reserved_bytes
    adjacency, process_count, slice_count = problem.adjacency, local_workers + 1, max(local_workers, 1)
    graph_bytes = adjacency.indices.nbytes + adjacency.data.nbytes + _LAYOUT_BYTES_PER_ENTRY * adjacency.nnz
    fixed_bytes = process_count * fixed_bytes + (1 if is_graph_mapped else slice_count) * graph_bytes
    slice_bytes = min(
        (total_bytes - fixed_bytes) / slice_count,
        _GPU_MEMORY_FRACTION * min(problem.backend.get_memory_bytes(), device_memory) / slice_count,
    )
    min_bytes = max(
        create_cost_model(problem, np.dtype(np.float32), 0).min_memory,
        _TEMPORARY_BYTES_PER_ENTRY * problem.adjacency.nnz / slice_count,
    )
    if slice_bytes < min_bytes:
        raise InputError(
            f"This graph ({problem.n:,} nodes, {problem.adjacency.nnz:,} entries) needs at least "
            f"{format_size(1.01 * (fixed_bytes + slice_count * min_bytes))} of memory, but has "
            f"{format_size(total_bytes)}",
            f" for {local_workers} workers. Use fewer workers, or raise " if local_workers else ". Raise ",
            Parameter("memory"),
            ", on a larger machine if necessary.",
        )
    return MemoryBudget(total_bytes, fixed_bytes, slice_bytes, slice_count)


def validate_disk_space(directory: StorageDirectory, required_bytes: float) -> None:
    """Raise InputError unless the disk of `directory` has `required_bytes` free."""
    if required_bytes > (free_bytes := directory.get_free_bytes()):
        raise InputError(
            f"This spectrum needs {format_size(required_bytes)} of disk while it is written, but "
            f"{Path(directory.path).parent} "
            f"has {format_size(free_bytes)} free. Free disk space, request fewer pairs, or point ",
            Parameter("store"),
            " or SPECFORMER_STORES at another disk.",
        )
