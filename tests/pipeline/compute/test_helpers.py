"""Workers that share the work of a slice."""

import copy
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
from distributed import get_worker

from pipeline.backends.registry import create_backend
from pipeline.compute import helpers
from pipeline.compute.cluster import start_local_cluster
from pipeline.solver.filters.chebyshev import ChebyshevFilter
from pipeline.solver.lanczos import orthogonal
from pipeline.solver.operators.problem import Problem
from pipeline.solver.operators.row_map import run_locally
from tests.support import graphs as g
from tests.support.servers import start_threaded_cluster

BLOCK = np.random.default_rng(1).standard_normal((32, 400)).astype(np.float32)
ROTATION = np.random.default_rng(2).standard_normal((20, 32)).astype(np.float32)


def create_problem(fault=None):
    if fault == "error":
        raise OSError("The store is unreachable.")
    time.sleep(1.5 * (fault == "late"))
    return Problem(g.create_torus(20)[0], create_backend("cpu"), 100)


def filter_block(run_map=run_locally):
    (problem := create_problem()).run_map, block = run_map, BLOCK.copy()
    ChebyshevFilter(problem.create_operator(BLOCK.dtype, top=True), 0.3, 0.5, 3.7).apply(block, block)
    return block


def rotate_block(run_map):
    with mock.patch.dict(orthogonal._ROTATION_ENTRIES, cpu=100 * len(ROTATION)):
        orthogonal.rotate_basis(create_backend("cpu"), block := BLOCK.copy(), ROTATION, run_map)
    return block[: len(ROTATION)]


def run_with_helpers(compute, fault=None):
    """Run on a worker. Return the result of `compute`, and the number of rows that this worker mapped itself."""
    shared, worker, row_counts = helpers.Helpers(partial(create_problem, fault)), get_worker(), []
    # A queue's worker has no client's keys.
    worker.security = copy.copy(worker.security)
    worker.security.tls_client_cert = worker.security.tls_client_key = None

    def run_map(row_map, block, out):
        def apply_slowly(part, part_out):
            row_counts.append(len(part))
            time.sleep(0.2 if fault else 1)
            row_map.apply(part, part_out)

        slow_map = replace(row_map, apply=apply_slowly)
        shared._row_seconds[slow_map] = 1.0
        shared.run_map(slow_map, block, out)

    with closing(shared):
        return compute(run_map), sum(row_counts)


def load_kernels():
    for count in (8, 16):
        create_problem().create_operator(BLOCK.dtype).apply_laplacian(BLOCK[:count])


@pytest.mark.slow
def test_a_helper_takes_half_of_a_block_and_no_fault_of_it_changes_a_bit():
    with start_local_cluster(2, 1) as client:
        client.run(load_kernels)
        block, own_count = client.submit(run_with_helpers, rotate_block).result()
        np.testing.assert_allclose(block, ROTATION @ BLOCK, atol=1e-5)
        assert own_count == 200
        for fault, expected_count in ((None, 16), ("error", 32), ("late", 32)):
            block, own_count = client.submit(run_with_helpers, filter_block, fault).result()
            np.testing.assert_array_equal(block, filter_block())
            assert own_count == expected_count


@pytest.mark.slow
def test_three_helpers_take_a_quarter_of_a_block_each():
    load_kernels()
    with start_threaded_cluster(5) as client:
        block, own_count = client.submit(run_with_helpers, filter_block).result()
    np.testing.assert_array_equal(block, filter_block())
    assert own_count == 8


@pytest.mark.parametrize(
    ("step_count", "seconds", "idle_count", "expected"),
    [(4, 1, 0, 1), (4, 1, 1, 2), (4, 1, 2, 2), (4, 1, 9, 4), (2, 1, 9, 2), (1, 1, 9, 1), (4, 0.05, 9, 1)],
)
def test_a_block_is_split_only_where_that_saves_time(step_count, seconds, idle_count, expected):
    assert helpers.choose_part_count(step_count, 10**7, seconds, idle_count) == expected
