"""The differences between batch systems that dask-jobqueue does not cover."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask_jobqueue

from jobs.job_file import Cluster
from pipeline.common.errors import InputError
from pipeline.common.resources import parse_size

_STATUS_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Queue:
    """One batch system. The directives are templates, with fields in braces."""

    cluster_class: Any
    log_directive: str
    gpu_directive: str
    # They make the driver's job requeueable, warn it by SIGUSR1 or SIGUSR2, and wait for an earlier submission.
    driver_directives: tuple[str, ...]
    requeue_command: str
    # Given the id of a job that has ended, this command prints nothing, or an error that matches the pattern.
    status_command: tuple[str, ...]
    ended_pattern: str
    # They make every job run in bash with the submitter's environment, as Slurm and LSF do by default.
    common_directives: tuple[str, ...] = ()
    account_option: str = "account"

    def has_job_ended(self, job_id: str) -> bool:
        """Return whether the batch system confirms that `job_id` has ended. A failed query confirms nothing."""
        try:
            process = subprocess.run(
                [*self.status_command, job_id], capture_output=True, text=True, timeout=_STATUS_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        output = (process.stdout + process.stderr).strip()
        return bool(re.search(self.ended_pattern, output)) or not (process.returncode or output)


QUEUES = {
    "slurm": Queue(
        dask_jobqueue.SLURMCluster,
        '--output="{logs}/%x-%j.log"',
        "--gres=gpu:1",
        ("--requeue", "--signal=B:USR1@{seconds}", "--open-mode=append", "--dependency=singleton"),
        'scontrol requeue "$SLURM_JOB_ID"',
        ("squeue", "--noheader", "--jobs"),
        "Invalid job id",
    ),
    "pbs": Queue(
        dask_jobqueue.PBSCluster,
        '-j oe -o "{logs}/"',
        "",
        ("-r y",),
        'qsub "$script"',
        ("qstat",),
        "Unknown Job Id|Job has finished",
        ("-V", "-S /bin/bash"),
    ),
    "lsf": Queue(
        dask_jobqueue.LSFCluster,
        '-o "{logs}/%J.log"',
        '-gpu "num=1"',
        ("-r", "-wa USR1", "-wt {minutes}"),
        'brequeue "$LSB_JOBID"',
        ("bjobs", "-noheader", "-r", "-p", "-s"),
        r"is not found|No [\w/ ]*job found",
        account_option="project",
    ),
    "sge": Queue(
        dask_jobqueue.SGECluster,
        '-o "{logs}/"',
        "-l gpu=1",
        ("-r y", "-l s_rt={elapsed}"),
        "exit 99",
        ("qstat", "-j"),
        "do not exist",
        ("-V", "-S /bin/bash"),
        "project",
    ),
}


def parse_walltime(walltime: str) -> int:
    """Return the seconds in `walltime`, which has the form [D-]H:MM:SS."""
    days, _, rest = walltime.rpartition("-")
    hours, minutes, seconds = map(int, rest.split(":"))
    return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds


def format_walltime(seconds: float) -> str:
    """Return `seconds` as HH:MM:00, rounded up to a minute."""
    minutes = -int(-seconds // 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:00"


def create_job_options(
    cluster: Cluster, name: str, log_directory: Path, needs_gpu: bool, directives: list[str]
) -> dict[str, Any]:
    """Return the arguments of a dask-jobqueue job called `name` on `cluster`, whose resources must all be set.

    The job logs to `log_directory`, has the extra `directives`, and requests a GPU if `needs_gpu`.
    """
    assert cluster.memory
    assert cluster.walltime
    queue, memory, walltime = (
        QUEUES[cluster.kind],
        parse_size(cluster.memory),
        format_walltime(parse_walltime(cluster.walltime)),
    )
    if set(str(log_directory)) & set("\"'\\%$`\r\n"):
        raise InputError(
            f"A batch system would misread the path {str(log_directory)!r}. Set `out` to one without quotes, % or $."
        )
    directives = [
        queue.log_directive.format(logs=log_directory),
        *[queue.gpu_directive] * (needs_gpu and bool(queue.gpu_directive)),
        *queue.common_directives,
        *cluster.directives,
        *directives,
    ]
    options = {
        "job_name": name,
        "cores": cluster.cores,
        "processes": 1,
        "memory": memory,
        "queue": cluster.queue,
        queue.account_option: cluster.account,
        "walltime": walltime.removesuffix(":00") if cluster.kind == "lsf" else walltime,
        "job_extra_directives": directives,
        "python": shlex.quote(sys.executable),
        "shebang": "#!/bin/bash",
    }
    if cluster.kind == "pbs":
        options["resource_spec"] = f"select=1:ncpus={cluster.cores}:mem={memory >> 20}MB{':ngpus=1' * needs_gpu}"
    return options


def create_prologue(cluster: Cluster, environment: dict[str, str]) -> list[str]:
    """Return the shell lines that run the setup of `cluster` and export `environment`.

    The setup is the user's own shell code. Everything else is quoted.
    """
    exports = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    return [f"cd {shlex.quote(str(Path.cwd()))} || exit", *cluster.setup, *exports]
