"""Stores: their format, their reuse, and their refusal when unfinished, corrupt or wrong."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

from pipeline import open_spectrum
from pipeline.common import lease
from pipeline.common.errors import InputError, StoreError
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from pipeline.compute import tasks
from pipeline.compute.audit import audit_store
from pipeline.compute.spectrum_job import SpectrumJob, ensure_spectrum
from pipeline.graphs.canonical import CONVENTIONS, create_graph_from_matrix
from pipeline.reporting.summary import describe_spectrum
from pipeline.solver.datatypes.request import Request
from pipeline.store.reader import Store
from pipeline.store.staging import StagingWriter
from tests.support import graphs as g

TORUS = g.create_torus(45)
GRAPH = create_graph_from_matrix(TORUS[0], "torus")
# Graphs this small would otherwise go to dense eigh, and fill a single chunk.
CPU = Resources(device="cpu", allow_dense=False, max_chunk_bytes=1 << 16)


@pytest.fixture
def solved(monkeypatch):
    """The slices that get solved."""
    slices, solve = [], tasks.solve_slice
    monkeypatch.setattr(
        tasks,
        "solve_slice",
        lambda p, spectrum_slice, *a, **o: slices.append(spectrum_slice) or solve(p, spectrum_slice, *a, **o),
    )
    return slices


def test_zarr_and_xarray_read_a_store_on_their_own(device):
    ids = np.array([f"node é{i:04}" for i in range(GRAPH.n)], object)
    path = ensure_spectrum(
        replace(GRAPH, node_ids=ids), Request(40, 10), replace(CPU, device=device)
    ).store.directory.url
    group, data = zarr.open_group(path, mode="r"), xarray.open_zarr(path)
    g.assert_valid_eigenpairs(TORUS, group["eigenvalues"][:], group["eigenvectors"][:], group["residuals"][:], 40, 10)
    assert (group["eigenvalues"].dtype, group["eigenvectors"].dtype) == (np.float64, np.float32)
    assert list(group["node_ids"][:]) == list(ids) == list(Store(path).node_ids)
    assert (group.attrs["convention"], group.attrs["format_version"]) == (CONVENTIONS["normalised"], 1)
    assert data.eigenvectors.dims == ("node", "pair")
    np.testing.assert_array_equal(data.eigenvectors.values, group["eigenvectors"][:])
    g.assert_verifies(Store(path), device=device)


def test_a_tight_tolerance_gives_a_float64_store():
    spectrum = ensure_spectrum(GRAPH, Request(20, tol=1e-9), CPU)
    assert spectrum.store.dtype == np.float64
    g.assert_valid_spectrum(TORUS, spectrum, tol=1e-09)


def test_a_tiny_range_tightens_the_tolerance():
    graph = g.create_path(20_000)
    spectrum = ensure_spectrum(create_graph_from_matrix(graph[0]), Request(10), CPU)
    assert spectrum.store.attributes.tol == pytest.approx(graph[1][9] / 100, rel=1e-3)
    g.assert_valid_spectrum(graph, spectrum)
    g.assert_verifies(spectrum.store)


@pytest.mark.parametrize(("k", "copies"), [(4, 1), (5, 0)])
def test_a_truncated_multiplicity_is_recorded_and_reported(k, copies):
    spectrum = ensure_spectrum(create_graph_from_matrix(g.create_cycle(200)[0]), Request(k), CPU)
    assert spectrum.count_truncated_multiplicities() == (copies, 0)
    assert spectrum.store.attributes.cuts_repeated_eigenvalue["bottom"] == bool(copies)
    assert ("repeated eigenvalue" in describe_spectrum(spectrum)) == bool(copies)


def test_a_larger_store_serves_smaller_requests_without_solving(solved):
    large = ensure_spectrum(GRAPH, Request(100, 50), CPU)
    solved.clear()
    for request in Request(100, 50), Request(30), Request(7, 9), Request(0, 50):
        served = ensure_spectrum(GRAPH, request, CPU)
        assert served.store.directory.url == large.store.directory.url
        g.assert_valid_spectrum(TORUS, served)
    copy = ensure_spectrum(GRAPH, Request(30, 9), CPU, output_location="copy.zarr")
    assert len(copy.store.eigenvalues) == 39
    g.assert_valid_spectrum(TORUS, copy)
    assert not solved


def test_another_graph_tolerance_or_seed_is_not_served(stores):
    ensure_spectrum(GRAPH, Request(30), CPU)
    g.assert_valid_spectrum(TORUS, ensure_spectrum(GRAPH, Request(10, tol=1e-07, seed=1), CPU), tol=1e-07)
    g.assert_valid_spectrum(TORUS, ensure_spectrum(GRAPH, Request(10, tol=1e-07), CPU), tol=1e-07)
    g.assert_valid_spectrum(
        g.create_cycle(GRAPH.n),
        ensure_spectrum(create_graph_from_matrix(g.create_cycle(GRAPH.n)[0], "torus"), Request(10), CPU),
    )
    assert len(list(stores.iterdir())) == 4


def test_raising_k_computes_only_the_further_pairs(solved):
    small = ensure_spectrum(GRAPH, Request(200, 100), CPU)
    solved.clear()
    g.assert_valid_spectrum(TORUS, ensure_spectrum(GRAPH, Request(300, 150), CPU))
    stored_limits = {False: small.eigenvalues[199], True: 2 - small.eigenvalues[200]}
    assert solved
    assert all(spectrum_slice.low > 0.95 * stored_limits[spectrum_slice.top] for spectrum_slice in solved)


def test_a_tighter_store_that_ends_inside_a_repeated_eigenvalue_is_extended():
    graph = g.create_star(300)
    ensure_spectrum(create_graph_from_matrix(graph[0]), Request(5, tol=1e-9), CPU)
    g.assert_valid_spectrum(graph, ensure_spectrum(create_graph_from_matrix(graph[0]), Request(8), CPU))


def test_a_float32_store_does_not_serve_a_range_that_it_cannot_resolve():
    cliques, _ = g.create_union(*[g.create_complete_graph(30)] * 20)
    graph = g.attach_eigenvalues(
        cliques + g.create_adjacency(np.arange(19) * 30, np.arange(1, 20) * 30, 600, np.full(19, 1e-7))
    )
    assert ensure_spectrum(create_graph_from_matrix(graph[0]), Request(40), CPU).store.dtype == np.float32
    g.assert_valid_spectrum(graph, ensure_spectrum(create_graph_from_matrix(graph[0]), Request(6), CPU))


def test_the_same_seed_gives_the_same_files():
    first, second = (SpectrumJob(GRAPH, Request(150), CPU, out).run().store.attributes for out in "ab")
    assert first.checksums == second.checksums


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)


CORRUPTIONS = {
    "deleted chunk": lambda store: (store / "eigenvectors/c.1.0").unlink(),
    "truncated chunk": lambda store: (store / "eigenvectors/c.1.0").write_bytes(b"short"),
    "altered chunk": lambda store: _flip_a_bit(store / "eigenvectors/c.1.0"),
    "swapped chunk": lambda store: shutil.copy(store / "eigenvectors/c.0.0", store / "eigenvectors/c.1.0"),
    "two deleted chunks": lambda store: [(store / f"eigenvectors/c.{i}.0").unlink() for i in (0, 2)],
    "deleted eigenvalues": lambda store: (store / "eigenvalues/c.0").unlink(),
    "altered residuals": lambda store: _flip_a_bit(store / "residuals/c.0"),
    "altered attributes": lambda store: (store / "zarr.json").write_text(
        (store / "zarr.json").read_text().replace('"k": 40', '"k": 39')
    ),
    "truncated attributes": lambda store: (store / "zarr.json").write_text((store / "zarr.json").read_text()[:200]),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_store_is_refused_and_then_repaired_or_computed_again(corruption, solved):
    path = Path(ensure_spectrum(GRAPH, Request(40), CPU).store.directory.url)
    CORRUPTIONS[corruption](path)
    with pytest.raises(StoreError, match="corrupt"):
        open_spectrum(path).eigenvectors()
    solved.clear()
    g.assert_valid_spectrum(TORUS, ensure_spectrum(GRAPH, Request(40), CPU))
    assert bool(solved) != corruption.endswith(" chunk")


def test_a_corrupt_parity_is_noticed_and_rebuilt(solved):
    path = Path(ensure_spectrum(GRAPH, Request(40), CPU).store.directory.url)
    _flip_a_bit(path / "eigenvectors/.parity")
    with pytest.raises(StoreError, match="corrupt"):
        list(audit_store(Store(path)))
    solved.clear()
    ensure_spectrum(GRAPH, Request(40), CPU).store.verify_checksums()
    assert not solved


def test_a_worker_that_outlives_its_driver_stages_nothing():
    staging = StagingWriter(StorageDirectory("store"), 64)
    with staging.create_lease() as first:
        orphan = replace(staging, lease_number=first.number)
    with staging.create_lease(), pytest.raises(StoreError, match="lease timed out"):
        orphan.write_vectors(np.ones((2, 100), np.float32))


def test_a_chunk_that_changes_after_it_was_read_is_checked_again():
    spectrum = ensure_spectrum(GRAPH, Request(40), CPU)
    spectrum.eigenvectors()
    CORRUPTIONS["altered chunk"](Path(spectrum.store.directory.url))
    with pytest.raises(StoreError, match="checksum"):
        spectrum.eigenvectors()


def interrupt_at_chunk(monkeypatch, job, chunk_name):
    """Run `job` until it writes the chunk `chunk_name`."""
    write = StorageDirectory.write_chunk

    def write_or_fail(directory, name, array, **options):
        if name == chunk_name:
            raise OSError(28, "No space left on device")
        return write(directory, name, array, **options)

    with monkeypatch.context() as patch:
        patch.setattr(StorageDirectory, "write_chunk", write_or_fail)
        with pytest.raises(OSError, match="No space"):
            job.run()


def test_an_unfinished_store_is_refused_by_every_reader_and_resumed_without_solving(monkeypatch, solved):
    job = SpectrumJob(GRAPH, Request(100, 20), CPU, "store")
    interrupt_at_chunk(monkeypatch, job, "eigenvectors/c.3.0")
    with pytest.raises(StoreError, match="unfinished"):
        open_spectrum("store")
    for reader in (lambda path: zarr.open_group(path, mode="r"), xarray.open_zarr):
        with pytest.raises(FileNotFoundError):
            reader("store")
    solved.clear()
    written = Path("store/eigenvectors/c.2.0").stat().st_ino
    g.assert_valid_spectrum(TORUS, job.run())
    assert not solved
    assert Path("store/eigenvectors/c.2.0").stat().st_ino == written
    assert not Path("store/.staging").exists()


def test_a_corrupt_slice_result_is_solved_again_and_the_others_are_kept(monkeypatch, solved):
    job = SpectrumJob(GRAPH, Request(30, 20), CPU, "store")
    interrupt_at_chunk(monkeypatch, job, "eigenvectors/c.0.0")
    record = json.loads(next(Path("store/.staging/pieces").glob("top*")).read_text())["record"]
    _flip_a_bit(Path("store/.staging/vectors", record["bundles"][0]["vectors"]["name"], "0"))
    solved.clear()
    g.assert_valid_spectrum(TORUS, job.run())
    assert {spectrum_slice.top for spectrum_slice in solved} == {True}


def test_the_output_location_keeps_other_files_and_replaces_a_store_only_with_overwrite():
    Path("mine").mkdir()
    Path("mine/thesis.tex").write_text("chapter one")
    zarr.create_group("theirs").create_array("eigenvalues", data=np.ones(3))
    for out in ("mine", "mine/thesis.tex", "theirs"):
        with pytest.raises(StoreError, match="Choose another store"):
            SpectrumJob(GRAPH, Request(5), CPU, out, overwrite=True).run()
    assert [path.name for path in Path("mine").iterdir()] == ["thesis.tex"]
    ensure_spectrum(GRAPH, Request(5), CPU, "ours")
    with pytest.raises(StoreError, match="replace it with overwrite"):
        ensure_spectrum(GRAPH, Request(9), CPU, "ours")
    assert open_spectrum("ours").k == 5
    assert SpectrumJob(GRAPH, Request(9), CPU, "ours", overwrite=True).run().k == 9


def test_a_request_that_cannot_fit_is_refused_before_anything_is_written(monkeypatch, stores):
    with pytest.raises(InputError, match=r"needs at least 0\.3\d GB of memory, but has 0\.20 GB"):
        ensure_spectrum(GRAPH, Request(100), Resources("200MB"))
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1e6))
    with pytest.raises(InputError, match=r"needs 1\.\d MB of disk.* has 1\.0 MB free"):
        ensure_spectrum(GRAPH, Request(100), CPU)
    assert not stores.exists()


def test_the_lease_of_a_writer_on_another_machine_times_out(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0.3)
    StorageDirectory("store/.staging/claim").write(
        "1", json.dumps({"machine": "elsewhere", "pid": 1, "beat": 7}).encode()
    )
    g.assert_valid_spectrum(TORUS, ensure_spectrum(GRAPH, Request(5), CPU, "store"))
