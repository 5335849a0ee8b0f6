"""The batch script of a job's driver, which requests its workers from the same queue."""

import hashlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

from jobs.clusters.queues import QUEUES, create_job_options, create_prologue, parse_walltime
from jobs.job_file import Cluster, Job
from pipeline.common.errors import InputError
from pipeline.common.output_file import OutputFile

_WARNING_SECONDS = 120
# Without a limit, work that reaches no checkpoint within the walltime would be requeued forever.
_MAX_REQUEUES = 50
_SCRIPT_FILE, _REQUEUE_COUNT_FILE = "submit.sh", ".requeues"

_BODY = """\
script={script}
count={count}
# Some batch systems warn every process of the job, and the warning would kill the driver.
(trap '' USR1 USR2; exec {command}) &
driver=$!
# The time limit is near: stop the driver, which keeps its finished work, and requeue this job.
requeue() {{
    kill -TERM "$driver"
    wait "$driver" && exit
    echo >> "$count"
    if [ "$(wc -l < "$count")" -gt {most} ]; then
        echo "Requeued {most} times without finishing. Raise cluster.walltime, and submit the job again." >&2
        exit 1
    fi
    {requeue}
    exit 143
}}
trap requeue USR1 USR2
{timer}wait "$driver"
"""


def create_batch_script(job: Job, cluster: Cluster) -> str:
    """Return the script that runs `job` on `cluster`, whose resources must all be set.

    The driver gets a worker's resources, for merging the slices, but no GPU.
    """
    assert cluster.walltime
    queue, limit_seconds = QUEUES[cluster.kind], parse_walltime(cluster.walltime)
    warning_seconds = min(_WARNING_SECONDS, limit_seconds // 4)
    stem = re.sub(r"[^A-Za-z0-9]+", "_", job.path.stem)[:30]
    name = f"specformer-{stem}-{hashlib.sha256(bytes(job.output_directory)).hexdigest()[:6]}"
    directives = [
        line.format(
            seconds=warning_seconds, minutes=max(1, warning_seconds // 60), elapsed=limit_seconds - warning_seconds
        )
        for line in queue.driver_directives
    ]
    # A GPU queue may refuse a job that requests no GPU.
    driver_queue = cluster.driver_queue or (None if cluster.device == "cuda" else cluster.queue)
    cluster = cluster.model_copy(update={"queue": driver_queue})
    header = queue.cluster_class.job_cls(
        "", name, **create_job_options(cluster, name, job.output_directory / "logs", False, directives)
    ).job_header
    estimates = [f"cluster.memory={cluster.memory}", f'cluster.walltime="{cluster.walltime}"']
    body = _BODY.format(
        script=shlex.quote(str(job.output_directory / _SCRIPT_FILE)),
        count=shlex.quote(str(job.output_directory / _REQUEUE_COUNT_FILE)),
        command=shlex.join([sys.executable, "-m", "jobs.run", str(job.path), *job.overrides, *estimates]),
        most=_MAX_REQUEUES,
        requeue=queue.requeue_command,
        # PBS sends no warning of its own.
        timer=f"(sleep {limit_seconds - warning_seconds}; kill -USR1 $$) &\n" * (cluster.kind == "pbs"),
    )
    return "\n".join(["#!/bin/bash", header, "", *create_prologue(cluster, job.environment), body])


def submit_script(job: Job, script: str, file: OutputFile) -> tuple[Path, str]:
    """Write the `script` of `job` to `file`, and submit it. Return its path, and the batch system's response."""
    kind = job.file.cluster.kind
    (job.output_directory / "logs").mkdir(parents=True, exist_ok=True)
    (job.output_directory / _REQUEUE_COUNT_FILE).unlink(missing_ok=True)
    file.write_content(script.encode())
    command = QUEUES[kind].cluster_class.job_cls.submit_command
    try:
        # All four batch systems read a script from standard input, and LSF reads directives only from there.
        process = subprocess.run([command], input=script, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise InputError(
            f"The command {command} was not found. Submit from a login node of the {kind} cluster."
        ) from error
    if process.returncode:
        raise InputError(
            f"{command} refused {job.output_directory / _SCRIPT_FILE}: {process.stderr.strip()}\n"
            f"Correct the `cluster` settings in {job.path}."
        )
    return job.output_directory / _SCRIPT_FILE, process.stdout.strip()
