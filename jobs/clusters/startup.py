"""Start or connect to the workers that a job file names."""

import logging
import os
import shlex
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn, cast

import dask
from distributed import Adaptive, Client, Security

from jobs.clusters.queues import QUEUES, Queue, create_job_options, create_prologue
from jobs.errors import ClusterError
from jobs.job_file import Cluster, Job
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources, parse_size
from pipeline.compute.cluster import NO_DASHBOARD, connect_to_scheduler, create_worker_environment, start_local_cluster
from pipeline.compute.tasks import WORKER_COUNT_ANNOTATION
from pipeline.compute.tls import isolate_tls_errors

log = logging.getLogger(__name__)

# Dask counts a pre-empted worker as a failure of its task, so the limit is raised.
_ALLOWED_WORKER_FAILURES = 10
_IDLE_SECONDS = 120
WORKER_OPTIONS = (
    "--nthreads=1 --memory-limit=0 --no-dashboard --dashboard-address=127.0.0.1:0 "
    "--preload=jobs.clusters.worker_exit --preload=pipeline.compute.tls"
)
_MAX_FAILED_STARTS = 3
_UNFINISHED_STATES = ("no-worker", "queued", "processing")
# A batch system kills a job that passes its limit, and the budgets are estimates.
_USABLE_MEMORY_FRACTION = 0.9


class _HelperAdaptive(Adaptive):
    """Also requests the workers that are planned to help with the unfinished slices."""

    async def target(self) -> int:
        annotations = [
            task.annotations or {}
            for task in cast(Any, self.cluster).scheduler.tasks.values()
            if task.state in _UNFINISHED_STATES
        ]
        return max(await super().target(), sum(entry.get(WORKER_COUNT_ANNOTATION, 0) for entry in annotations))


@contextmanager
def open_cluster(job: Job, cluster: Cluster) -> Iterator[Resources]:
    """Yield the resources of each task of `job` on `cluster`, with a client for its scheduler."""
    memory: float | None = parse_size(cluster.memory) if cluster.memory else None
    with ExitStack() as stack:
        try:
            if cluster.kind == "local":
                client = stack.enter_context(start_local_cluster(cluster.workers or 1, cluster.cores))
            elif cluster.address:
                client = stack.enter_context(connect_to_scheduler(cluster.address, _load_tls_keys(job)))
            else:
                client, memory = (
                    stack.enter_context(_start_queue_cluster(job, cluster)),
                    _USABLE_MEMORY_FRACTION * (memory or 0),
                )
        except (InputError, OSError, ValueError, RuntimeError) as error:
            raise ClusterError(f"The cluster could not be started: {error}") from error
        yield Resources(memory, cluster.device, cluster.workers, client)


def _load_tls_keys(job: Job) -> Security | None:
    if (tls := job.file.cluster.tls) is None:
        return None
    ca_file, cert, key = paths = [job.resolve_location(path) for path in (tls.ca_file, tls.cert, tls.key)]
    if missing_paths := [path for path in paths if not os.path.isfile(path)]:
        raise InputError(f"There is no file {missing_paths[0]}. Correct cluster.tls.")
    roles = {
        f"tls_{role}_{part}": path
        for role in ("client", "scheduler", "worker")
        for part, path in (("cert", cert), ("key", key))
    }
    return Security(require_encryption=True, tls_ca_file=ca_file, **roles)


@contextmanager
def _start_queue_cluster(job: Job, cluster: Cluster) -> Iterator[Client]:
    """Yield a client for workers that run as batch jobs of `job` on `cluster`.

    The scheduler listens on the cluster's network, so it requires TLS keys.
    """
    queue, log_directory = QUEUES[cluster.kind], job.output_directory / "logs"
    log_directory.mkdir(parents=True, exist_ok=True)
    security = _load_tls_keys(job) or (
        Security() if dask.config.get("distributed.comm.tls.ca-file") else Security.temporary()
    )
    submission_errors: list[str] = []
    isolate_tls_errors()

    class WorkerJob(queue.cluster_class.job_cls):  # type: ignore[name-defined]
        def __init__(self, *arguments: Any, security: Security, worker_extra_args: list[str], **options: Any) -> None:
            # dask-jobqueue would put the keys' paths into the script unquoted.
            files = security.get_tls_config_for_role("worker")
            keys = [f"--tls-{part.replace('_', '-')}={shlex.quote(files[part])}" for part in ("ca_file", "cert", "key")]
            super().__init__(*arguments, worker_extra_args=[*worker_extra_args, *keys], **options)

        async def _submit_job(self, script: str) -> str:
            try:
                if cluster.kind == "lsf":
                    # dask-jobqueue would discard the standard error, which has the reason for a refusal.
                    return await self._call([f"{self.submit_command} < {shlex.quote(script)}"], shell=True)
                return await super()._submit_job(script)
            except (RuntimeError, OSError) as error:
                submission_errors.append(str(error).rpartition("stderr:")[2].strip())
                return ""

        def _job_id_from_submit_output(self, output: str) -> str | None:
            return super()._job_id_from_submit_output(output) if output else None

    with (
        tempfile.TemporaryDirectory(prefix=".keys-", dir=job.output_directory) as keys,
        dask.config.set({"distributed.scheduler.allowed-failures": _ALLOWED_WORKER_FAILURES}),
        queue.cluster_class(
            job_cls=WorkerJob,
            **create_job_options(
                cluster, "specformer-worker", log_directory, cluster.device == "cuda", cluster.worker_directives
            ),
            job_script_prologue=create_prologue(
                cluster, job.environment | create_worker_environment(cluster.cores or 1)
            ),
            worker_extra_args=WORKER_OPTIONS.split(),
            nanny=False,
            death_timeout=60,
            interface=cluster.interface,
            security=security,
            shared_temp_directory=keys,
            scheduler_options=NO_DASHBOARD,
            silence_logs="CRITICAL",
        ) as workers,
        Client(workers, set_as_default=False) as client,
        _replace_lost_jobs(workers, queue, submission_errors, log_directory),
    ):
        # Any pending task requests a worker, and an idle worker is released.
        workers.adapt(
            _HelperAdaptive,
            minimum=0,
            maximum=cluster.workers,
            target_duration="1ms",
            interval="1s",
            wait_count=_IDLE_SECONDS,
        )
        log.info(
            "Requesting from %s up to %s workers. Their logs go to %s.", cluster.kind, cluster.workers, log_directory
        )
        yield client


@contextmanager
def _replace_lost_jobs(workers: Any, queue: Queue, submission_errors: list[str], log_directory: Path) -> Iterator[None]:
    """Replace batch jobs of `workers` that end before they connect, for which dask-jobqueue would wait forever.

    `queue` is asked about each job. If jobs keep failing, raise ClusterError with the last of `submission_errors`, or
    with `log_directory`.
    """
    stopped = threading.Event()

    def has_ended(name: str) -> bool:
        job_id = getattr(workers.workers.get(name), "job_id", None)
        return not job_id or queue.has_job_ended(job_id)

    def watch_jobs() -> None:
        poll_seconds, failures, previously_planned = 1.0, 0, set[str]()
        while failures < _MAX_FAILED_STARTS:
            if stopped.wait(poll_seconds):
                return
            planned, connected = workers.plan, workers.observed
            # A job that is new in this round may not have been submitted yet.
            if lost := [name for name in (planned & previously_planned) - connected if has_ended(name)]:
                workers.sync(workers.scale_down, lost)
            failures = 0 if connected else failures + bool(lost)
            poll_seconds, previously_planned = min(1.3 * poll_seconds, 60), planned
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)

    def raise_cluster_error(*_: object) -> NoReturn:
        if submission_errors:
            raise ClusterError(
                f"The batch system refused the workers ({submission_errors[-1]}). Correct the `cluster` settings."
            )
        raise ClusterError(
            f"The workers' batch jobs repeatedly exited before connecting. See their logs in {log_directory}."
        )

    previous_handler = signal.signal(signal.SIGALRM, raise_cluster_error)
    (watcher := threading.Thread(target=watch_jobs, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()
        signal.signal(signal.SIGALRM, previous_handler)
