"""An interrupted slice resumes from its Lanczos basis."""

import copy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from pipeline import open_spectrum
from pipeline.common.errors import SolverError
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from pipeline.compute.spectrum_job import SpectrumJob
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.request import Request
from pipeline.solver.lanczos import block_lanczos, slice_solver
from pipeline.store import checkpoint
from tests.support import graphs as g
from tests.support.commands import run_subprocess, save_edges, wait_until

pytestmark = pytest.mark.slow

TORUS = g.create_torus(45)
CHECKPOINTS = Path("store/.staging/checkpoints")


class StepCounter:
    """Counts Lanczos steps, and stops the job before one of them."""

    def __init__(self, monkeypatch):
        self.states, self._stop_at, self._step = [], None, block_lanczos.extend_basis
        monkeypatch.setattr(block_lanczos, "extend_basis", self)

    def __call__(self, spectral_filter, basis, state, *arguments):
        if len(self.states) == self._stop_at:
            raise KeyboardInterrupt
        self.states.append(copy.copy(state))
        self._step(spectral_filter, basis, state, *arguments)

    def run_job(self, job):
        self.states, self._stop_at = [], None
        return job.run(), len(self.states)

    def interrupt(self, job, step_index):
        self.states, self._stop_at = [], step_index
        with pytest.raises(KeyboardInterrupt):
            job.run()


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", 1e9)
    monkeypatch.setattr(checkpoint, "CHUNK_ENTRIES", 10_000)
    return StepCounter(monkeypatch)


def create_job(output_location="store", graph=TORUS, k=150, device="cpu", **resources):
    return SpectrumJob(
        create_graph_from_matrix(graph[0]),
        Request(k),
        Resources(device=device, allow_dense=False, **resources),
        output_location,
    )


def assert_resumes_exactly(steps, **options):
    uninterrupted, total_steps = steps.run_job(create_job("whole", **options))
    restarted = [step_index + 1 for step_index, state in enumerate(steps.states) if state.restart_count][:1]
    for step_index in [4, *restarted]:
        steps.interrupt(create_job(f"store-{step_index}", **options), step_index)
        resumed, remaining_steps = steps.run_job(create_job(f"store-{step_index}", **options))
        assert remaining_steps == total_steps - step_index
        assert resumed.store.attributes.checksums == uninterrupted.store.attributes.checksums
        assert not Path(f"store-{step_index}/.staging").exists()
    g.assert_valid_spectrum(options.get("graph", TORUS), uninterrupted)
    return bool(restarted)


def test_a_resumed_slice_takes_only_the_remaining_steps_and_gives_the_same_files(steps, device, monkeypatch):
    # So short that Lanczos restarts.
    monkeypatch.setattr(block_lanczos, "get_max_basis_size", lambda _: 256)
    assert assert_resumes_exactly(steps, device=device)


def test_a_slice_resumes_exactly_on_the_emulated_gpu(steps, emulated_cuda):
    assert_resumes_exactly(steps, device=emulated_cuda, k=40)


def test_a_slice_resumes_exactly_when_later_rounds_find_repeated_eigenvalues(steps):
    assert_resumes_exactly(steps, graph=g.create_hypercube(10), k=120)


def test_a_shift_invert_slice_resumes_exactly_with_vectors_longer_than_a_chunk(steps):
    assert create_job(graph=g.create_path(11_000), k=8).create_plan().slices[0].shift_invert
    assert_resumes_exactly(steps, graph=g.create_path(11_000), k=8)


def test_a_slice_is_resumed_from_object_storage(steps, s3, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHUNK_ENTRIES", 1 << 20)
    total_steps = steps.run_job(create_job("whole", k=40))[1]
    steps.interrupt(create_job("s3://spectra/store", k=40), 4)
    assert s3.list_objects_v2(Bucket="spectra", Prefix=str(CHECKPOINTS))["KeyCount"]
    spectrum, remaining_steps = steps.run_job(create_job("s3://spectra/store", k=40))
    assert remaining_steps == total_steps - 4
    g.assert_valid_spectrum(TORUS, spectrum)


def test_a_slice_that_is_stopped_after_lanczos_takes_no_step_again(steps, monkeypatch):
    uninterrupted, total_steps = steps.run_job(create_job("whole"))
    first_round = next(
        (step_index for step_index, state in enumerate(steps.states) if step_index and not state.vector_count),
        total_steps,
    )
    with monkeypatch.context() as patch:
        patch.setattr(slice_solver, "find_missing_directions", mock.Mock(side_effect=KeyboardInterrupt))
        steps.interrupt(create_job(), None)
    resumed, remaining_steps = steps.run_job(create_job())
    assert remaining_steps == total_steps - first_round
    assert resumed.store.attributes.checksums == uninterrupted.store.attributes.checksums


@pytest.mark.parametrize("corrupt", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])])
@pytest.mark.parametrize("name", ["state.json", "[0-9a-f]*"])
def test_a_corrupt_checkpoint_costs_only_its_slice(steps, corrupt, name):
    total_steps = steps.run_job(create_job("whole"))[1]
    steps.interrupt(create_job(), 6)
    corrupt(max(CHECKPOINTS.glob(f"*/{name}"), key=lambda path: path.stat().st_size))
    spectrum, remaining_steps = steps.run_job(create_job())
    assert remaining_steps == total_steps
    g.assert_valid_spectrum(TORUS, spectrum)


def test_a_checkpoint_of_another_graph_or_request_is_not_used(steps):
    steps.interrupt(create_job(), 6)
    g.assert_valid_spectrum(TORUS, steps.run_job(create_job(k=60))[0])
    steps.interrupt(create_job("other"), 6)
    other = create_graph_from_matrix(g.create_cycle(45 * 45)[0])
    spectrum = steps.run_job(
        SpectrumJob(other, Request(150), Resources(device="cpu", allow_dense=False), "other", overwrite=True)
    )[0]
    g.assert_valid_spectrum(g.create_cycle(45 * 45), spectrum)


def test_a_started_slice_is_kept_with_more_memory_and_replanned_with_too_little(steps):
    options = {"graph": g.create_torus(110), "k": 300}
    started_slices = create_job(memory="440MB", **options).create_plan().slices
    steps.interrupt(create_job(memory="440MB", **options), 20)
    assert (
        create_job("fresh", **options).create_plan().slices
        != started_slices
        == create_job(**options).create_plan().slices
    )
    assert (
        create_job(memory="410MB", **options).create_plan().slices
        == create_job("fresh", memory="410MB", **options).create_plan().slices
        != started_slices
    )
    g.assert_valid_spectrum(options["graph"], steps.run_job(create_job(memory="410MB", **options))[0])


def test_a_slice_that_does_not_converge_is_planned_afresh_with_more_memory(steps, monkeypatch):
    options = {"graph": g.create_torus(110), "k": 300}
    with monkeypatch.context() as patch:
        patch.setattr(slice_solver.SliceSolver, "accept_pairs", mock.Mock(side_effect=slice_solver.StalledError))
        with pytest.raises(SolverError, match="Raise memory"):
            create_job(memory="440MB", **options).run()
    assert create_job(**options).create_plan().slices == create_job("fresh", **options).create_plan().slices


def test_no_checkpoint_is_written_if_the_result_needs_the_disk_space(steps, monkeypatch):
    required_bytes = create_job().create_plan().disk_bytes
    monkeypatch.setattr(StorageDirectory, "get_free_bytes", lambda _: required_bytes)
    steps.interrupt(create_job(), 6)
    assert not CHECKPOINTS.exists()


def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_slice(steps, monkeypatch, caplog):
    write = StorageDirectory.write

    def write_over_quota(directory, name, *parts, **options):
        if "/checkpoints/" in directory.path and len(directory.list_sizes()) > 8:
            raise OSError(122, "Disk quota exceeded")
        write(directory, name, *parts, **options)

    monkeypatch.setattr(StorageDirectory, "write", write_over_quota)
    g.assert_valid_spectrum(TORUS, steps.run_job(create_job())[0])
    assert "without checkpoints" in caplog.text


def test_a_process_that_is_killed_within_a_slice_is_resumed_by_workers():
    arguments = ["--graph", save_edges("torus.txt", (torus := g.create_torus(110))[0]), "--k", "500", "--out", "store"]
    script = (
        "from pipeline import spectra; from pipeline.store import checkpoint; "
        "checkpoint.MIN_INTERVAL_SECONDS, checkpoint.MAX_TIME_FRACTION = 0, 1e9; spectra.main()"
    )
    process = subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE)
    wait_until(
        lambda: any(b'"taken": 0' not in path.read_bytes() for path in CHECKPOINTS.glob("*/state.json")), process
    )
    process.kill()
    process.communicate()
    assert "Resuming 1 slice from a checkpoint" in run_subprocess("pipeline.spectra", *arguments, "--workers", 1)
    g.assert_valid_spectrum(torus, open_spectrum("store"))
