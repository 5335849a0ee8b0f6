"""Run a job: its spectra in turn, each spread over the workers, and each training once its spectrum is ready."""

__lazy_modules__ = [
    "distributed",
    "jobs.clusters.startup",
    "pipeline.compute.worker_state",
    "specformer.experiments.registry",
    "specformer.training.loop",
    "specformer.tuning.driver",
]

import logging
import os
import queue
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from distributed import Client, Future, KilledWorker

from jobs.clusters.startup import open_cluster
from jobs.errors import ClusterError
from jobs.execution.sizing import resolve_cluster_resources
from jobs.items.expansion import Item, SearchItem, SpectrumItem, TrainingItem, encode_item, expand_items
from jobs.items.status_file import JobStatusFile, Row, add_scores
from jobs.job_file import Job
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources, keep_freed_memory
from pipeline.compute.collection_job import CollectionJob
from pipeline.compute.worker_state import release_worker_memory
from pipeline.graphs.collection import GraphCollection
from specformer.experiments.registry import create_experiment
from specformer.results.run_directory import RunDirectory
from specformer.results.seed_directory import get_seed_directory
from specformer.settings.schema import Config
from specformer.training.loop import TRAINING_LOCK
from specformer.tuning.driver import run_search

log = logging.getLogger(__name__)


def run_job(job: Job) -> list[Row]:
    """Run `job`, and return a result row for each item. A second run of the same job waits for the first."""
    status_file = JobStatusFile(job.output_directory)
    status_file.validate_replaceable()
    with status_file.lease:
        with ExitStack() as stack:
            runner = _Runner(job, status_file, stack)
            runner.run()
        rows = [add_scores(encode_item(item)) for item in runner.items]
        status_file.write_results(rows)
    return rows


class _Runner:
    def __init__(self, job: Job, status_file: JobStatusFile, stack: ExitStack) -> None:
        self._job, self._status_file, self._stack = job, status_file, stack
        self._spectra, self._trainings = expand_items(job)
        self.items: list[Item] = [*self._spectra, *self._trainings]
        self._futures: set[Future] = set()
        self._completed_futures: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def run(self) -> None:
        """Run all items. Those that cannot finish are marked as failed."""
        self._write_status()
        reason = "The connection to the scheduler was lost. Run the job again."
        try:
            for training in self._trainings:
                if not training.needs_spectrum:
                    self._start_training(training)
            for item in self._spectra:
                with item.record_failure():
                    if item.is_missing(self._spectra):
                        item.location, item.state = self._compute_spectrum(item), "done"
                self._start_trainings(item)
            for training in self._trainings:
                if isinstance(training, SearchItem) and training.state == "waiting":
                    self._run_search(training)
            while self._futures:
                self._futures.discard(self._completed_futures.get())
        except ClusterError as error:
            reason = str(error)
        for unfinished in self.items:
            if unfinished.state != "done":
                unfinished.mark_failed(reason)
        self._write_status()

    @cached_property
    def _resources(self) -> Resources:
        """The resources of each task. The cluster starts on first use, so a finished job needs none."""
        cluster = resolve_cluster_resources(requested := self._job.file.cluster, self._spectra, self._trainings)
        if cluster.kind == "local" and cluster.workers == 1 and not (requested.workers or requested.cores):
            # One worker process would add nothing but seconds of start-up.
            return Resources(requested.memory, cluster.device)
        return self._stack.enter_context(open_cluster(self._job, cluster))

    def _write_status(self) -> None:
        self._status_file.write_status(map(encode_item, self.items))

    def _compute_spectrum(self, item: SpectrumItem) -> str:
        """Compute the spectrum of `item`, and return the location of its store."""
        if isinstance(item.graph, GraphCollection):
            # A collection takes seconds, which is less than the wait for a worker.
            return (
                CollectionJob(item.graph, Resources(self._job.file.cluster.memory, "cpu"), item.output_location)
                .run()
                .directory.url
            )
        # A training in this process may have raised the allocator's limit.
        keep_freed_memory()
        job = item.create_job(self._resources)
        item.state, item.location, item.reason = "running", job.destination.directory.url, ""
        self._write_status()
        log.info("Computing %s.", item.name)
        return job.run().store.directory.url

    def _start_trainings(self, item: SpectrumItem) -> None:
        for training in item.trainings:
            if item.state == "failed":
                training.mark_failed(f"Its spectrum, {item.name}, failed.")
                continue
            spectrum = training.config.spectrum.model_copy(update={"store": item.location})
            training.config = training.config.model_copy(update={"spectrum": spectrum})
            self._start_training(training)
        self._write_status()

    def _start_training(self, training: TrainingItem) -> None:
        # A search occupies this thread, so it waits until the other work has been submitted.
        if isinstance(training, SearchItem):
            return
        log.info("Training %s.", training.name)
        training.state = "running"
        for seed in list(training.missing_seeds):
            self._submit_seed(training, seed)
        self._write_status()

    def _run_search(self, item: SearchItem) -> None:
        log.info("Searching %s.", item.name)
        item.state = "running"
        self._write_status()
        with item.record_failure():
            search = replace(item.search, store=item.config.spectrum.store)
            run, _ = run_search(search, item.trial_count, item.seeds, lambda: self._resources)
            item.location, item.state = str(run), "done"
        self._write_status()

    def _submit_seed(self, item: TrainingItem, seed: int) -> None:
        resources = self._resources
        arguments = item.config, item.location, seed, resources.memory, resources.device, self._job.environment
        if (client := resources.scheduler) is None:
            self._write_status()
            with item.record_failure():
                _train_seed(*arguments, item.format_version)
                _record_seed(item, seed)
            return
        assert isinstance(client, Client)
        if client.status != "running":
            return
        # Slices have priority, because more work depends on them.
        future = client.submit(_train_seed, *arguments, item.format_version, pure=False, priority=-1)
        self._futures.add(future)
        future.add_done_callback(
            partial(self._handle_seed_result, item, seed, get_seed_directory(item.location, seed).get_checkpoint_time())
        )

    def _handle_seed_result(self, item: TrainingItem, seed: int, checkpoint_time: int, future: Future) -> None:
        """Update `item` when the `future` of `seed` ends. `checkpoint_time` is that of the seed at submission.

        It runs in Dask's callback thread, so the status stays current while the main thread computes a spectrum.
        """
        try:
            if future.cancelled():
                return
            if (error := future.exception()) is None:
                _record_seed(item, seed)
            elif not isinstance(error, KilledWorker):
                item.mark_failed(error)
            elif get_seed_directory(item.location, seed).get_checkpoint_time() != checkpoint_time:
                # Dask fails a task that outlives several workers, but this one has saved a newer checkpoint.
                self._submit_seed(item, seed)
            else:
                item.mark_failed(
                    f"Workers were killed repeatedly on seed {seed}, most likely for lack of memory. "
                    "Raise cluster.memory."
                )
            self._write_status()
        finally:
            self._completed_futures.put(future)


def _record_seed(item: TrainingItem, seed: int) -> None:
    item.missing_seeds.remove(seed)
    if not item.missing_seeds:
        item.state = "done"
        log.info("%s is done.", item.name)


def _train_seed(
    config: Config,
    run_path: str,
    seed: int,
    memory: str | float | None,
    device: str,
    environment: dict[str, str],
    format_version: int,
) -> None:
    """Train `seed` of `config` into the run `run_path` of `format_version`, on a worker's `device`, within `memory`.

    The data and the eigenvectors are read from the locations in `environment`, not sent through the scheduler.
    """
    os.environ.update(environment)
    keep_freed_memory()
    release_worker_memory()
    with TRAINING_LOCK:
        experiment = create_experiment(config, Resources(memory, device), format_version=format_version)
        directory = RunDirectory.create_hashed(
            Path(run_path).name.rpartition("-")[0], experiment.settings, Path(run_path).parent
        )
        if directory.path != Path(run_path):
            raise InputError("Its data changed while the job was running. Run the job again.")
        experiment.run(directory, seeds=[seed])
