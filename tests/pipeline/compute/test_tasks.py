"""Tasks on a Dask cluster."""

import threading

import numpy as np
import pytest
from botocore.exceptions import EndpointConnectionError

from pipeline.common.resources import Resources
from pipeline.compute import tasks
from pipeline.compute.spectrum_job import SpectrumJob
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes import eigenpair_view
from pipeline.solver.datatypes.request import Request
from pipeline.store.reader import Store
from tests.support import graphs as g
from tests.support.servers import start_threaded_cluster


@pytest.mark.slow
def test_a_slice_whose_worker_lost_the_store_is_solved_again(monkeypatch):
    torus, solve_and_stage = g.create_torus(30), tasks._solve_and_stage
    errors = [EndpointConnectionError(endpoint_url="store") for _ in range(2)]

    def fail_at_first(*arguments):
        if errors:
            raise errors.pop()
        solve_and_stage(*arguments)

    monkeypatch.setattr(tasks, "_solve_and_stage", fail_at_first)
    with start_threaded_cluster(1) as client:
        resources = Resources(device="cpu", scheduler=client)
        spectrum = SpectrumJob(create_graph_from_matrix(torus[0]), Request(21), resources, "store").run()
    assert not errors
    g.assert_valid_spectrum(torus, spectrum)


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["normalised", "random-walk"])
def test_workers_merge_and_write_the_same_store_while_the_driver_maps_the_graph(operator, monkeypatch):
    monkeypatch.setattr(eigenpair_view, "_BLOCK_ENTRIES", 1 << 13)
    graph, request = create_graph_from_matrix(g.create_torus(30)[0]), Request(21, 9, operator=operator)
    expected = SpectrumJob(graph, request, Resources(device="cpu"), "local").run().store
    with start_threaded_cluster(3) as client:
        store = SpectrumJob(graph, request, Resources(device="cpu", scheduler=client), "shared").run().store
    assert store.chunk_count == 4
    assert store.attributes.checksums == expected.attributes.checksums
    assert isinstance(graph.adjacency.indices.base, np.memmap)
    g.assert_verifies(store)


@pytest.mark.slow
def test_workers_need_no_access_to_a_store_that_is_extended(monkeypatch):
    torus, read_chunk = g.create_torus(30), Store.read_chunk
    graph = create_graph_from_matrix(torus[0])
    SpectrumJob(graph, Request(21), Resources(device="cpu")).run()

    def read_outside_tasks(store, number):
        assert not threading.current_thread().name.startswith("Dask")
        return read_chunk(store, number)

    monkeypatch.setattr(Store, "read_chunk", read_outside_tasks)
    with start_threaded_cluster(2) as client:
        spectrum = SpectrumJob(graph, Request(21, 9), Resources(device="cpu", scheduler=client), "store").run()
    g.assert_valid_spectrum(torus, spectrum)
