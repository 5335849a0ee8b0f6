"""Estimates for the resources that a job file leaves unset."""

__lazy_modules__ = ["jobs.clusters.queues"]

import math

from jobs.clusters.queues import format_walltime
from jobs.items.expansion import SpectrumItem, TrainingItem
from jobs.job_file import Cluster
from pipeline.common.resources import Resources, resolve_memory_budget
from pipeline.compute.collection_job import CollectionJob
from pipeline.compute.gpus import find_visible_gpus
from pipeline.graphs.collection import GraphCollection

_QUEUE_CORES = 4
# An estimate, not a measurement.
_CORES_PER_GPU = 100
# A walltime that is too short costs only a requeue, and a long one waits longer in the queue.
_MIN_WALLTIME_SECONDS, _MAX_WALLTIME_SECONDS = 30 * 60, 12 * 3600


def resolve_cluster_resources(cluster: Cluster, spectra: list[SpectrumItem], trainings: list[TrainingItem]) -> Cluster:
    """Return `cluster` with its unset resources estimated from `spectra` and `trainings`."""
    if cluster.kind == "scheduler":
        return cluster
    if cluster.kind == "local":
        workers = cluster.workers or max(1, len(find_visible_gpus()) * (cluster.device != "cpu"))
        return cluster.model_copy(
            update={"workers": workers, "memory": cluster.memory or f"{resolve_memory_budget(None) // workers}B"}
        )
    device, workers, cores = (
        "cuda" if cluster.device == "cuda" else "cpu",
        cluster.workers or 1,
        cluster.cores or _QUEUE_CORES,
    )
    memory, seconds = 0.0, 0.0
    for item in () if cluster.memory and cluster.walltime else spectra:
        with item.record_failure():
            if not item.is_missing(spectra):
                continue
            if isinstance(item.graph, GraphCollection):
                memory = max(memory, CollectionJob(item.graph, Resources()).memory)
            else:
                plan = item.create_job(
                    Resources(cluster.memory, "cpu", workers, is_pending_in_queue=True)
                ).create_plan()
                # The planner's times assume two cores.
                memory, seconds = max(memory, plan.memory), seconds + plan.seconds * max(1, 2 / cores)
    for training in trainings:
        memory = max(memory, training.memory)
        speed = _CORES_PER_GPU if device == "cuda" else cores
        seconds += training.core_seconds / speed * len(training.missing_seeds) / workers
    return cluster.model_copy(
        update={
            "device": device,
            "workers": workers,
            "cores": cores,
            "memory": cluster.memory or f"{math.ceil(1.2 * memory / 2**30 + 0.5)}GiB",
            "walltime": cluster.walltime
            or format_walltime(min(max(3 * seconds, _MIN_WALLTIME_SECONDS), _MAX_WALLTIME_SECONDS)),
        }
    )
