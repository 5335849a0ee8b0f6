"""A job's output files and limits, and what it assumes of batch systems. No worker is started."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from jobs import run, submit
from jobs.clusters.queues import QUEUES
from jobs.items.status_file import COLUMNS, JobStatusFile
from pipeline.common.errors import InputError
from tests.support.commands import install_program, wait_until
from tests.support.torus_job import write_job_file

SPECTRA = [{"graph": "torus.txt", "k": 5}]


def print_script(capsys, **cluster):
    job = write_job_file(cluster={"memory": "2GB", "walltime": "1:00:00"} | cluster, spectra=SPECTRA)
    submit.main([job, "--dry-run"])
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["results.json", "results.csv", "status.json", "submit.sh"])
def test_a_users_file_in_the_output_directory_is_never_replaced(name):
    Path(name).write_text("[]")
    job = write_job_file(out=".", spectra=SPECTRA, cluster={"kind": "sge", "memory": "2GB", "walltime": "1:00:00"})
    with pytest.raises(InputError, match=f"{name} exists"):
        (submit if name == "submit.sh" else run).main([job])
    assert Path(name).read_text() == "[]"


def test_results_keep_the_rows_of_an_earlier_grid():
    for names in ("ab", "bc"):
        rows = [dict.fromkeys(COLUMNS) | {"kind": "training", "state": "done", "location": name} for name in names]
        JobStatusFile(Path("out")).write_results(rows)
    assert [row["location"] for row in json.loads(Path("out/results.json").read_text())] == ["b", "c", "a"]


@pytest.mark.parametrize("entry", [{"overrides": {"train.seeds": 10**12}}, {"grid": {"train.seeds": [1, 10**12]}}])
def test_seeds_in_overrides_count_towards_the_limit(entry):
    with pytest.raises(InputError, match="limit is 10,000"):
        run.main([write_job_file(trainings=[{"config": "demo"} | entry])])


@pytest.mark.parametrize(
    ("kind", "response", "has_ended"),
    [
        ("slurm", "exit 0", True),
        ("slurm", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", True),
        ("slurm", "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1", False),
        ("slurm", "echo 7 debug PD", False),
        ("pbs", "echo 'qstat: Unknown Job Id 7.server' >&2; exit 153", True),
        ("lsf", "echo 'LSF is down. Please wait ...' >&2; exit 255", False),
        ("sge", "echo 'Following jobs do not exist: 7' >&2; exit 1", True),
    ],
)
def test_a_failing_status_command_does_not_mean_that_the_job_has_ended(monkeypatch, kind, response, has_ended):
    install_program(monkeypatch, QUEUES[kind].status_command[0], response)
    assert QUEUES[kind].has_job_ended("7") == has_ended


def test_the_driver_is_not_sent_to_the_gpu_queue(capsys):
    assert "#SBATCH -p" not in print_script(capsys, kind="slurm", device="cuda", queue="gpu")
    assert "#SBATCH -p cpu" in print_script(capsys, kind="slurm", device="cuda", queue="gpu", driver_queue="cpu")


def test_a_warning_to_the_whole_process_group_stops_the_driver_cleanly_and_requeues(capsys, monkeypatch):
    body = "trap 'touch stopped; exit 143' TERM; touch started; while :; do sleep 0.05; done"
    install_program(monkeypatch, "driver", body)
    monkeypatch.setattr("sys.executable", "driver")
    script = print_script(capsys, kind="sge")
    assert {"#$ -V", "#$ -S /bin/bash", "#$ -l s_rt=3480"} <= set(script.splitlines())
    Path("runs/job-job").mkdir(parents=True)
    with subprocess.Popen(["bash", "-c", script], start_new_session=True) as process:
        wait_until(Path("started").exists, timeout=10)
        os.killpg(process.pid, signal.SIGUSR1)
        assert process.wait(10) == 99
    assert Path("stopped").exists()
