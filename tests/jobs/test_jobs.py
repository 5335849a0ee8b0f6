"""Job files on this machine, and the faults that they survive, with real processes."""

import csv
import json
import os
import resource
import signal
import stat
from pathlib import Path

import psutil
import pytest

from benchmarks.kills import run_with_kills
from jobs import run as run_module
from jobs.items.expansion import expand_items, expand_trainings
from jobs.job_file import load_job
from pipeline import open_spectrum
from pipeline.common.errors import InputError, StoreError
from pipeline.compute.cluster import start_local_cluster
from specformer import train
from specformer.settings.loading import BUILTIN_CONFIG_DIRECTORY
from tests.support import graphs as g
from tests.support.commands import run_subprocess, save_edges, start_command, wait_for_exit, wait_until
from tests.support.torus_job import assert_torus_store, write_job_file

pytestmark = pytest.mark.slow

SPECTRUM = {"graph": "torus.txt", "k": 700, "k_top": 100, "out": "store"}
DEMO = {"model.width": 48, "train.epochs": 3}
SLICE_RESULTS = Path("store/.staging/pieces")


def write_local_job(**content):
    return write_job_file(**{"out": "out", "cluster": {"workers": 2, "device": "cpu"}} | content)


def read_results():
    return {row["name"]: row for row in json.loads(Path("out/results.json").read_text())}


def find_workers(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def test_a_job_shares_its_spectrum_continues_after_failed_items_and_runs_only_new_ones(stores):
    grid = {"config": "demo", "seeds": 2, "overrides": DEMO, "grid": {"spectrum.k": [40, 60]}}
    diverging = {"config": "demo", "overrides": DEMO | {"spectrum.k": 40, "train.lr": 1e30}}
    job = write_local_job(spectra=[{"graph": "=absent.csv", "k": 5}], trainings=[grid, diverging, {"config": "dmeo"}])
    assert "has not started" in run_subprocess("jobs.status", job)
    output = run_subprocess("jobs.run", job, exit_code=1)
    assert output.count("Plan:") == len(list(stores.iterdir())) == 1
    assert "3 of 7 items failed" in output
    for text in (output, run_subprocess("jobs.status", job, exit_code=1)):
        assert all(reason in text for reason in ("neither a file", "Lower train.lr", "Did you mean demo?"))
    with Path("out/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert "'=absent.csv k=5" in [row["name"] for row in rows]
    trained = [row for row in rows if row["test_mean"]]
    assert [row["seeds"] for row in trained] == ["2", "2"]

    train.main(["demo", "spectrum.k=60", "model.width=48", "--epochs", "3", "--seeds", "2", "--out", "alone"])
    assert float(trained[1]["test_mean"]) == pytest.approx(
        json.loads(Path("alone/result.json").read_text())["test_mean"], abs=1e-3
    )

    before = {path: path.stat().st_mtime_ns for path in Path("out").glob("*/seed-*/best.pt")}
    write_local_job(trainings=[grid | {"grid": {"spectrum.k": [60, 50]}}])
    output = run_subprocess("jobs.run", job)
    assert output.count("Training demo") == 1
    assert "Plan:" not in output
    assert before.items() < {path: path.stat().st_mtime_ns for path in Path("out").glob("*/seed-*/best.pt")}.items()
    assert {item.state for item in expand_items(load_job(job, []))[1]} == {"done"}


@pytest.mark.extended
def test_a_changed_graph_is_computed_again(stores):
    job = write_local_job(spectra=[{"graph": "torus.txt", "k": 5}], cluster={"workers": 1})
    run_subprocess("jobs.run", job)
    save_edges("torus.txt", (ring := g.create_cycle(50))[0])
    run_subprocess("jobs.run", job)
    assert open_spectrum(read_results()["torus.txt k=5"]["location"]).eigenvalues == pytest.approx(
        sorted(ring[1])[:5], abs=1e-5
    )


@pytest.mark.extended
def test_killed_workers_are_replaced_during_a_spectrum_and_during_a_training():
    training = {"config": "demo", "overrides": DEMO | {"spectrum.k": 40, "train.epochs": 40}}
    process = start_command("jobs.run", job := write_local_job(spectra=[SPECTRUM], trainings=[training]))
    wait_until(lambda: list(SLICE_RESULTS.glob("*.json")), process)
    assert all(
        link.laddr.ip == "127.0.0.1"
        for part in (psutil.Process(process.pid), *find_workers(process))
        for link in part.net_connections()
        if link.status == "LISTEN"
    )
    find_workers(process)[0].kill()
    wait_until(lambda: list(Path("out").glob("*/seed-0/metrics.csv")), process)
    for worker in find_workers(process):
        worker.kill()
    assert "running  training" in run_subprocess("jobs.status", job)
    assert "All done" in wait_for_exit(process)
    assert_torus_store()


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), pytest.param(signal.SIGTERM, 143, marks=pytest.mark.extended)]
)
def test_a_stopped_driver_leaves_no_worker_and_resumes_with_other_workers_and_memory(number, code):
    process = start_command("jobs.run", job := write_local_job(spectra=[SPECTRUM]))
    wait_until(lambda: list(SLICE_RESULTS.glob("*.json")), process)
    workers = find_workers(process)
    process.send_signal(number)
    wait_for_exit(process, code)
    wait_until(
        lambda: not any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers),
        timeout=10,
    )
    kept = len(list(SLICE_RESULTS.glob("*.json")))
    assert f"stopped  spectrum  torus.txt k=700 k_top=100  {kept} of" in run_subprocess("jobs.status", job)
    assert f"Resuming: {kept} finished" in run_subprocess("jobs.run", job, "cluster.workers=1", "cluster.memory=600MB")
    assert_torus_store()


@pytest.mark.extended
def test_a_kill_while_finalising_costs_no_slice():
    process = start_command("jobs.run", job := write_local_job(spectra=[SPECTRUM]))
    wait_until(Path("store/.staging/finalise.json").exists, process)
    process.kill()
    wait_for_exit(process, -9)
    with pytest.raises(StoreError, match="unfinished"):
        open_spectrum("store")
    assert "Plan: 0 slices" in run_subprocess("jobs.run", job)
    assert_torus_store()


@pytest.mark.extended
def test_a_full_disk_fails_the_item_with_a_message_and_costs_no_slice():
    def limit_file_size():
        # Room for the staged vectors, but not for a chunk of the store.
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20, 20 << 20))

    job = write_local_job(spectra=[SPECTRUM, {"graph": "torus.txt", "k": 3, "seed": 1}])
    assert "Free some disk space" in run_subprocess("jobs.run", job, exit_code=1, preexec_fn=limit_file_size)
    assert [row["state"] for row in read_results().values()] == ["failed", "done"]
    assert "Plan: 0 slices" in run_subprocess("jobs.run", job)
    assert_torus_store()


@pytest.mark.extended
def test_two_jobs_that_request_one_store_compute_it_once():
    job = write_local_job(spectra=[SPECTRUM], cluster={"workers": 1, "cores": 1})
    outputs = list(map(wait_for_exit, [start_command("jobs.run", job, f"out={out}") for out in "ab"]))
    assert sum("Plan:" in output for output in outputs) == 1
    assert_torus_store()


@pytest.mark.extended
def test_a_kill_at_a_random_moment_loses_nothing():
    write_local_job()
    assert run_with_kills(Path("torus.txt"), 500, kills=1, seed=0, directory=Path()).kills == 1


@pytest.mark.extended
def test_a_tls_scheduler_is_reached_with_the_configured_keys():
    with start_local_cluster(1) as client:
        security = client.security
        for name, text in (
            ("ca", security.tls_ca_file),
            ("cert", security.tls_client_cert),
            ("key", security.tls_client_key),
        ):
            Path(name).write_text(text)
        cluster = {"kind": "scheduler", "address": client.scheduler.address}
        job = write_local_job(spectra=[SPECTRUM], cluster=cluster)
        assert "for tls://, the keys" in run_subprocess("jobs.run", job, exit_code=1)
        run_subprocess("jobs.run", job, "cluster.tls={ca_file: ca, cert: cert, key: key}")
        assert client.cluster.scheduler.n_tasks > 1
    assert_torus_store()


def test_local_workers_get_a_gpu_each(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", f"{Path().absolute()}:{os.environ['PATH']}")
    Path("nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    Path("nvidia-smi").chmod(stat.S_IRWXU)
    with start_local_cluster(2, cores=3) as client:
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["GPU-a", "GPU-b"]
        for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
            assert set(client.run(os.getenv, name).values()) == {"3"}
        assert os.getenv("NUMBA_NUM_THREADS") != "3"


@pytest.mark.parametrize("path", sorted((BUILTIN_CONFIG_DIRECTORY / "jobs").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_builtin_job_file_names_valid_configs(path):
    items = expand_trainings(load_job(f"jobs/{path.stem}", []))
    assert {item.state for item in items} == {"waiting"}


def test_a_grid_past_the_limit_is_refused_at_once():
    grid = {key: list(range(30)) for key in ("spectrum.k", "model.layers", "model.heads")}
    with pytest.raises(InputError, match="27,000 runs"):
        run_module.main([write_local_job(trainings=[{"config": "demo", "grid": grid}])])
