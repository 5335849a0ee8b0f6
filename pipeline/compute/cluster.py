"""Dask clusters: new worker processes on this machine, or a scheduler that is already running."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import dask
import dask.system
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from pipeline.common.errors import InputError
from pipeline.compute import tls
from pipeline.compute.gpus import find_visible_gpus

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# Dask serves HTTP even without a dashboard, and by default to the whole network.
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def create_worker_environment(cores: int) -> dict[str, str]:
    """Return the variables that let a worker use `cores` threads for its one task. Dask's default is one."""
    return dict.fromkeys(_THREAD_VARIABLES, str(cores)) | {"TQDM_DISABLE": "1"}


@contextmanager
def start_local_cluster(worker_count: int, cores: int | None = None) -> Iterator[Client]:
    """Yield a client for `worker_count` new processes with `cores` each, which take the GPUs in turn.

    The cluster listens on loopback, and temporary TLS keys exclude the machine's other users.
    """
    tls.isolate_tls_errors()
    environment = create_worker_environment(cores or max(1, dask.system.cpu_count() // worker_count))
    # Dask sets these in this process too, where Numba would refuse a change to its threads.
    worker_only_environment = {"NUMBA_NUM_THREADS": environment.pop("NUMBA_NUM_THREADS")}
    if cores:
        # Dask gives precedence to variables that are already set in this process.
        os.environ.update(environment)
    security, gpus = Security.temporary(), [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in find_visible_gpus()] or [{}]
    shared_options = {"host": "127.0.0.1", "protocol": "tls://", "security": security} | NO_DASHBOARD
    options = shared_options | {"nthreads": 1, "memory_limit": 0, "silence_logs": "CRITICAL"}
    options["preload"] = [*dask.config.get("distributed.worker.preload"), tls.__name__]
    nannies = {
        i: {"cls": Nanny, "options": options | {"env": worker_only_environment | gpus[i % len(gpus)]}}
        for i in range(worker_count)
    }
    scheduler = {"cls": Scheduler, "options": shared_options | {"port": 0}}
    # Dask's default environment would make the allocator return every temporary to the system.
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": environment | {"MALLOC_TRIM_THRESHOLD_": None}}),
        SpecCluster(nannies, scheduler, security=security, silence_logs="CRITICAL") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def connect_to_scheduler(address: str, security: Security | None = None) -> Client:
    """Return a client for `address`. Without `security`, a tls:// address uses the keys in Dask's configuration."""
    tls.isolate_tls_errors()
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address} ({error}). Check the address and, for tls://, the keys."
        ) from error
