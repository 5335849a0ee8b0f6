"""Batch systems and object storage, with real servers on loopback."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import dask
import pytest
import zarr
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError
from distributed import Client, LocalCluster

from jobs import submit
from jobs.clusters import startup
from pipeline import spectra
from pipeline.common.errors import InputError, StoreError
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.compute.tasks import WORKER_COUNT_ANNOTATION
from pipeline.datasets.loading import load_graph
from pipeline.solver.datatypes.request import Request
from specformer import train
from tests.support import graphs as g
from tests.support import servers
from tests.support.commands import install_program, run_subprocess, save_edges, start_command, wait_for_exit, wait_until
from tests.support.servers import read_command_output, start_threaded_cluster
from tests.support.torus_job import assert_torus_store, write_job_file

pytestmark = pytest.mark.slow

SPECTRUM = {"graph": "torus.txt", "k": 700, "k_top": 100}
TRAINING = {"config": "demo", "overrides": {"spectrum.k": 60, "model.width": 48, "train.epochs": 3}}


@pytest.fixture
def slurm(monkeypatch):
    if not all(map(shutil.which, servers.SLURM_PROGRAMS)):
        assert not os.environ.get("SPECFORMER_REQUIRE_SLURM"), "Slurm is not installed"
        pytest.skip("needs Slurm and munge")
    with servers.start_slurm(monkeypatch):
        yield {"kind": "slurm", "workers": 2, "cores": 1, "interface": "lo"}


def list_slurm_jobs(prefix):
    lines = map(str.split, read_command_output("squeue", "--noheader", "--format=%i %j %T").splitlines())
    return {number: state for number, name, state in lines if name.startswith(prefix)}


def test_a_slurm_job_that_loses_a_worker_and_is_requeued_midway_gives_the_right_result(slurm):
    out = Path("my results")
    job = write_job_file(
        out=str(out), cluster=slurm, spectra=[SPECTRUM | {"out": "store", "k": 2500}], trainings=[TRAINING]
    )
    driver = (
        run_subprocess("jobs.submit", job, "cluster.memory=1500MB", "cluster.workers=1")
        .split("batch job ")[1]
        .split()[0]
    )
    slice_results = Path("store/.staging/pieces")
    wait_until(lambda: list(slice_results.glob("*.json")))
    # The warning before the time limit, on which the script requeues itself.
    read_command_output("scancel", "--batch", "--signal=USR1", driver)
    wait_until(lambda: list_slurm_jobs("specformer-job").get(driver) == "PENDING")
    kept = len(list(slice_results.glob("*.json")))
    assert "stopped  spectrum" in run_subprocess("jobs.status", job)
    wait_until(lambda: not list_slurm_jobs("specformer-worker"))
    read_command_output("scontrol", "update", f"JobId={driver}", "StartTime=now")
    wait_until(lambda: "RUNNING" in list_slurm_jobs("specformer-worker").values())
    read_command_output("scancel", "--signal=KILL", "--full", *list_slurm_jobs("specformer-worker"))
    wait_until(lambda: not list_slurm_jobs("specformer"))
    log = next((out / "logs").glob("specformer-job*")).read_text()
    assert int(re.search(r"Resuming: (\d+) finished", log)[1]) >= kept
    assert len(list((out / "logs").glob("specformer-worker*"))) >= 3
    assert "Traceback" not in log
    assert {"JobState=COMPLETED", "Restarts=1"} <= set(read_command_output("scontrol", "show", "job", driver).split())
    assert_torus_store("store", 2500)
    assert [row["state"] for row in json.loads((out / "results.json").read_text())] == ["done"] * 3


def test_a_queues_worker_that_is_closed_in_the_middle_of_a_task_exits():
    short_grace_script = "from jobs.clusters import worker_exit\nworker_exit.GRACE_SECONDS = 2\n"
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster, set_as_default=False) as client:
        options = *startup.WORKER_OPTIONS.split(), "--no-nanny", "--host=127.0.0.1", f"--preload={short_grace_script}"
        worker = start_command("distributed.cli.dask_worker", cluster.scheduler_address, *options)
        try:
            task = client.submit(eval, "(open('begun', 'w'), __import__('time').sleep(600))")
            wait_until(Path("begun").exists)
            cluster.scheduler.loop.add_callback(cluster.scheduler.close_worker, *cluster.scheduler.workers)
            assert worker.wait(20) == -signal.SIGALRM
            assert not task.done()
        finally:
            worker.kill()
            worker.communicate()


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"queue": "absent"}, "nvalid partition"), ({"setup": ["exit 3"]}, "exited before connecting")],
)
@pytest.mark.extended
def test_workers_that_cannot_start_end_the_job_with_a_message(slurm, setting, message):
    assert message in run_subprocess(
        "jobs.run", write_job_file(cluster=slurm | setting, spectra=[SPECTRUM]), exit_code=1
    )


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH --requeue", "#SBATCH --signal=B:USR1@120", "#SBATCH --mem=2G", "#SBATCH -t 00:30:00"]),
        ("pbs", ["#PBS -r y", "#PBS -V", "#PBS -l select=1:ncpus=4:mem=2048MB", "(sleep 1680; kill -USR1 $$) &"]),
        ("lsf", ["#BSUB -r", "#BSUB -wa USR1", "#BSUB -W 00:30"]),
        ("sge", ["#$ -r y", "#$ -l s_rt=1680", "#$ -l h_rt=00:30:00"]),
    ],
)
def test_a_dry_run_prints_a_script_with_estimated_resources_and_writes_nothing(kind, lines, capsys, stores):
    unsafe_text = "a b; $(touch hacked) 'c'"
    job = write_job_file(stores=unsafe_text, cluster={"kind": kind}, spectra=[SPECTRUM], trainings=[TRAINING])
    assert submit.main([job, "--dry-run"]) == 0
    script = capsys.readouterr().out
    assert set(lines) <= set(script.splitlines())
    assert ["export", f"SPECFORMER_STORES={Path(unsafe_text).absolute()}"] in map(shlex.split, script.splitlines()[:20])
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    assert sorted(os.listdir()) == ["job.yaml", "torus.txt"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('cluster.queue="gpu\\nrm -rf x"', "cluster.queue"),
        ("cluster.walltime=12:00:00", "in quotes"),
        ("cluster.memory=lots", "with a unit"),
        ("cluster.worker=2", "Did you mean cluster.workers?"),
        ("out=50%", "would misread"),
        ("cluster.kind=local", "names no batch system"),
    ],
)
def test_a_setting_that_would_break_the_script_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        submit.main([write_job_file(cluster={"kind": "slurm"}, spectra=[SPECTRUM]), override, "--dry-run"])


def list_s3_keys(s3, prefix):
    return [entry["Key"] for entry in s3.list_objects_v2(Bucket="spectra", Prefix=prefix).get("Contents", [])]


def test_a_killed_job_resumes_in_s3_where_zarr_reads_its_store_and_a_trainer_uses_it(s3):
    spectrum = SPECTRUM | {"out": "s3://spectra/torus.zarr"}
    job = write_job_file(stores="s3://spectra/all", cluster={"workers": 2}, spectra=[spectrum], trainings=[TRAINING])
    process = start_command("jobs.run", job)
    wait_until(lambda: list_s3_keys(s3, "torus.zarr/.staging/pieces/"))
    process.kill()
    wait_for_exit(process, -9)
    assert "Resuming" in run_subprocess("jobs.run", job)
    assert_torus_store("s3://spectra/torus.zarr")
    assert zarr.open_group("s3://spectra/torus.zarr", mode="r")["eigenvectors"].shape == (12_100, 800)
    assert not list_s3_keys(s3, "torus.zarr/.staging")
    assert json.loads(next(Path("runs/job-job").glob("demo-*/result.json")).read_text())["store"].startswith("s3://")
    assert "Check the bucket" in run_subprocess(
        "pipeline.spectra", "--graph", "torus.txt", "--k", 5, "--out", "s3://absent/x", exit_code=1
    )


def test_a_trainer_that_must_stream_copies_a_remote_store_once(s3, monkeypatch, tmp_path, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ensure_spectrum(load_graph("demo"), Request(60), Resources(max_chunk_bytes=1 << 21), "s3://spectra/demo.zarr")
    monkeypatch.setattr("specformer.training.placement.estimate_working_bytes", lambda *_: 0)
    monkeypatch.setattr("specformer.training.placement.estimate_host_bytes", lambda *_: 999e6)

    def train_demo(out, memory):
        settings = "spectrum.k=60", "model.width=48", "spectrum.store=s3://spectra/demo.zarr"
        train.main(["demo", *settings, "--epochs", "3", "--device", "cpu", "--memory", memory, "--out", out])
        return json.loads(Path(out, "result.json").read_text())

    held, streamed, again = train_demo("held", "4GB"), train_demo("streamed", "1GB"), train_demo("again", "1GB")
    assert "held" in held["placement"]
    assert "streamed" in streamed["placement"]
    assert caplog.text.count("Copying s3://spectra/demo.zarr") == 1
    for result in (streamed, again):
        assert result["runs"][0]["last_train_loss"] == pytest.approx(held["runs"][0]["last_train_loss"], 1e-5)


def test_only_one_writer_creates_a_file_in_s3(s3):
    directory = StorageDirectory("s3://spectra/lease")
    assert [directory.create_exclusively("1", content) for content in (b"first", b"second")] == [True, False]
    assert directory.read("1") == b"first"


@pytest.mark.parametrize("behaviour", ["ignores the condition", "rejects the condition"])
def test_s3_without_conditional_writes_is_refused_and_nothing_is_written(s3, monkeypatch, behaviour):
    make_api_call = AioBaseClient._make_api_call

    async def call_without_condition(client, operation, parameters):
        if parameters.pop("IfNoneMatch", None) and behaviour == "rejects the condition":
            raise ClientError({"Error": {"Code": "NotImplemented", "Message": "Unsupported header"}}, operation)
        return await make_api_call(client, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", call_without_condition)
    with pytest.raises(StoreError, match="does not support conditional writes"):
        spectra.main(
            ["--graph", str(save_edges("ring.txt", g.create_cycle(30)[0])), "--k", "3", "--out", "s3://spectra/ring"]
        )
    assert not list_s3_keys(s3, "")


def test_a_conflict_in_s3_is_a_lost_race_and_a_directory_marker_is_not_a_file(s3, monkeypatch):
    s3.put_object(Bucket="spectra", Key="ring/", Body=b"")
    edges = str(save_edges("ring.txt", g.create_cycle(30)[0]))
    make_api_call, statuses = AioBaseClient._make_api_call, [409, 412]

    async def call_with_conflicts(client, operation, parameters):
        if parameters.get("IfNoneMatch") and parameters["Key"].endswith("/1") and statuses:
            code = {409: "ConditionalRequestConflict", 412: "PreconditionFailed"}[status := statuses.pop()]
            raise ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, operation)
        return await make_api_call(client, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", call_with_conflicts)
    spectra.main(["--graph", edges, "--k", "3", "--out", "s3://spectra/ring"])
    assert not statuses
    assert "ring/zarr.json" in list_s3_keys(s3, "ring/")


@pytest.mark.extended
def test_lsfs_reason_for_refusing_the_workers_reaches_the_user(monkeypatch):
    install_program(monkeypatch, "bsub", "echo 'absent: No such queue. Job not submitted.' >&2; exit 255")
    cluster = {"kind": "lsf", "interface": "lo", "memory": "2GB", "walltime": "1:00:00"}
    assert "No such queue" in run_subprocess(
        "jobs.run", write_job_file(cluster=cluster, spectra=[SPECTRUM]), exit_code=1
    )


def test_a_queue_is_asked_for_the_helpers_that_a_slice_plans_for():
    with start_threaded_cluster(0) as client:
        cluster = client.cluster
        adaptive = cluster.adapt(startup._HelperAdaptive, maximum=0, interval="1h")
        with dask.annotate(**{WORKER_COUNT_ANNOTATION: 4}):
            future = client.submit(int)
        wait_until(lambda: future.key in cluster.scheduler.tasks)
        wait_until(lambda: cluster.scheduler.tasks[future.key].state != "released")
        assert cluster.sync(adaptive.target) == 4
