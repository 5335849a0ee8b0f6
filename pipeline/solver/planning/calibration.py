"""The speed of the machine at hand, for the times that a plan shows.

The choice of slices does not depend on it, so that one command always gives the same result.
"""

import time
from collections.abc import Callable

import numpy as np

from pipeline.backends.threads import limit_blas_threads
from pipeline.solver.cost_model import create_cost_model
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.recurrence import create_series

_BLOCK_SIZE, _BASIS_SIZE, _MAX_NODE_COUNT = 32, 256, 32_768
# The filter's degree is within these limits, and otherwise reads this many entries of the graph.
_DEGREE_LIMITS, _ENTRY_COUNT = (2, 24), 60e6


@limit_blas_threads()
def measure_time_scale(problem: Problem) -> float:
    """Return the ratio of real to estimated seconds for `problem`, from a short filter and a short projection."""
    backend, dtype = problem.backend, np.dtype(np.float32)
    operator, block = problem.create_operator(dtype), backend.xp.ones((_BLOCK_SIZE, problem.n), dtype)
    basis = backend.xp.ones((_BASIS_SIZE, min(problem.n, _MAX_NODE_COUNT)), dtype)
    degree = int(np.clip(_ENTRY_COUNT / max(problem.adjacency.nnz, 1), *_DEGREE_LIMITS))

    def measure_seconds(compute: Callable[[], np.ndarray]) -> float:
        seconds = []
        # The first call loads the kernels. Reading a result waits for the device.
        for _ in range(2):
            started = time.perf_counter()
            backend.to_host(compute()[:1, :1])
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    sparse_seconds = measure_seconds(
        lambda: operator.apply_polynomial(create_series(np.ones(degree + 1)), block, block)
    )
    dense_seconds = measure_seconds(lambda: backend.compute_inner_products(basis, basis[:_BLOCK_SIZE]))
    sparse_estimate = _BLOCK_SIZE * create_cost_model(problem, dtype, 0).estimate_polynomial_seconds(np.array(degree))
    dense_estimate = _BLOCK_SIZE * basis.size * backend.operation_costs.tall_skinny
    return float(sparse_seconds / sparse_estimate * dense_seconds / dense_estimate) ** 0.5
