"""`pipeline.spectra` and `pipeline.verify` as real processes."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import run_module
from pipeline import open_spectrum
from tests.support.commands import run_subprocess, save_edges, start_command, wait_for_exit, wait_until
from tests.support.torus_job import TORUS, assert_torus_store

pytestmark = pytest.mark.slow

REQUEST = "--graph", "torus.txt", "--k", 700, "--k-top", 100, "--out", "store", "--device", "cpu"


@pytest.fixture(autouse=True)
def edges():
    save_edges("torus.txt", TORUS[0])


def test_a_dry_run_writes_nothing_a_run_verifies_and_a_second_run_only_reports():
    assert "pairs by filtered Lanczos" in run_subprocess("pipeline.spectra", *REQUEST, "--dry-run")
    assert not Path("store").exists()
    summary = run_subprocess("pipeline.spectra", *REQUEST)
    for part in (
        "12,100 nodes, 24,200 edges",
        "700 smallest eigenvalues: 0 to",
        "Worst residual",
        "Computed in",
        "Store: ",
    ):
        assert part in summary
    assert_torus_store()
    assert "Already computed" in run_subprocess("pipeline.spectra", *REQUEST)
    assert "meets all guarantees" in run_subprocess("pipeline.verify", "store")


def test_two_workers_give_the_same_spectrum():
    run_subprocess("pipeline.spectra", *REQUEST, "--workers", 2)
    assert_torus_store()


@pytest.mark.extended
def test_a_running_scheduler_is_used():
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        run_subprocess("pipeline.spectra", *REQUEST, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 1
    assert_torus_store()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_killed_run_keeps_its_slices_and_resumes_with_other_memory(number, code):
    process = start_command("pipeline.spectra", *REQUEST)
    wait_until(lambda: list(Path("store/.staging/pieces").glob("*.json")), process)
    process.send_signal(number)
    wait_for_exit(process, code)
    assert "unfinished" in run_subprocess("pipeline.verify", "store", exit_code=1)
    assert "Resuming" in run_subprocess("pipeline.spectra", *REQUEST, "--memory", "600MB")
    assert_torus_store()


def test_of_two_jobs_on_one_store_the_second_waits():
    outputs = list(map(wait_for_exit, [start_command("pipeline.spectra", *REQUEST) for _ in range(2)]))
    assert sum("Plan:" in output for output in outputs) == 1
    assert_torus_store()


def test_the_memory_limit_holds_when_the_eigenvectors_do_not_fit_in_it():
    job = run_module("pipeline.spectra", "--graph", "torus.txt", "--k", 3000, "--out", "store", "--memory", "550MB")
    assert job.gigabytes < 0.55
    assert_torus_store(k=3000, k_top=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--graph", "coraa", "--k", 5], "Did you mean Cora?"),
        (["--graph", "absent.csv", "--k", 5], "neither a file nor a data set"),
        (["--graph", "torus.txt", "--k", 20_000], "has only 12,100"),
        (["--graph", "torus.txt"], "one must be positive"),
        (["--graph", "torus.txt", "--k", 5, "--memory", "lots"], "with a unit"),
        (["--graph", "torus.txt", "--k", 5, "--out", "torus.txt/store"], "torus.txt"),
    ],
)
def test_invalid_input_gets_one_message_and_no_traceback(arguments, message):
    assert message in run_subprocess("pipeline.spectra", *arguments, exit_code=1)


@pytest.mark.parametrize(
    "module",
    [
        "pipeline.spectra",
        "pipeline.verify",
        "pipeline.plot",
        "specformer.train",
        "specformer.predict",
        "specformer.report",
        "jobs.run",
        "jobs.submit",
        "jobs.status",
    ],
)
@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_help_loads_no_numerical_library(module):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True
    )
    assert "usage:" in process.stdout
    assert "numpy" not in process.stderr


@pytest.mark.extended
def test_arxiv_has_the_eigenvalues_that_an_independent_solver_found(data_root):
    run_subprocess("pipeline.spectra", "--graph", "OGBN-arxiv", "--k", 100, "--out", "store")
    np.testing.assert_allclose(open_spectrum("store").eigenvalues[[1, 99]], [0.000710, 0.016575], atol=2e-6)
