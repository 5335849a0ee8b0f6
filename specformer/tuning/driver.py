"""A whole search: its trials, here or on Dask workers, and then the test of the best config."""

__lazy_modules__ = ["distributed"]

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import distributed
import yaml
from optuna.trial import TrialState

from pipeline.common.errors import Parameter, SpectraError, StoreError
from pipeline.common.lease import WriterLease
from pipeline.common.output_file import OutputFile
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from specformer.experiments.node import NodeExperiment
from specformer.results.data_paths import map_data_paths
from specformer.results.run_directory import RunDirectory
from specformer.training.loop import TRAINING_LOCK
from specformer.tuning.study import JOURNAL_FILE, Search

log = logging.getLogger(__name__)

# A worker reads the data once for all seeds of one call of `_run_tasks`, which creates the key.
_worker_experiments: dict[str, NodeExperiment] = {}


def run_search(
    search: Search, trial_count: int, seed_count: int, get_workers: Callable[[], Resources] | None = None
) -> tuple[Path, dict[str, Any]]:
    """Complete `trial_count` trials of `search`, and write best.yaml.

    Return the run of that config with `seed_count` new seeds, and its result. If there is work, `get_workers` gives
    the limits for it, and any client of Dask workers. Without a client, it runs in this process.
    """
    directory = search.directory
    if not (directory / JOURNAL_FILE).exists() and any(path.name != ".claim" for path in directory.glob("*")):
        raise StoreError(
            f"{directory} is not empty, and is not a search. Choose another ", Parameter("output_location"), "."
        )
    (best_file := OutputFile(directory / "best.yaml")).validate_replaceable()
    experiment = search.load_experiment()
    # With its location, no trial has to look for the store and check it again.
    if spectrum := experiment.get_graph_spectrum():
        search = replace(search, store=spectrum.store.directory.url)
    run_tasks = partial(_run_tasks, search, experiment, get_workers)
    with WriterLease(StorageDirectory(directory / ".claim")):
        study = search.prepare_study(experiment)
        finished_count = len(study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
        sampler_seeds = range(len(study.trials), len(study.trials) + trial_count - finished_count)
        for line in run_tasks(Search.run_trial, sampler_seeds):
            log.info("%s", line)
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise SpectraError("No trial has finished. Remove the cause that the lines above name, and raise --trials.")
        config = search.config.create_variant(overrides := study.best_trial.user_attrs["overrides"])
        content = map_data_paths(
            config.model_dump(exclude_defaults=True), lambda path: os.path.relpath(path, directory)
        )
        best_file.write_content(yaml.safe_dump(content, sort_keys=False).encode())
    run = RunDirectory.create_hashed("best", search.create_variant(experiment, overrides).settings, directory)
    # The trials have used seed 0.
    missing_seeds = set(range(1, seed_count + 1)) - {seed["seed"] for seed in (run.read_result() or {}).get("runs", [])}
    list(run_tasks(partial(Search.train_seed, overrides=overrides, run=run), sorted(missing_seeds)))
    return run.path, run.require_result()


def _run_tasks(
    search: Search,
    experiment: NodeExperiment,
    get_workers: Callable[[], Resources] | None,
    function: Callable[[Search, NodeExperiment, int], Any],
    seeds: Sequence[int],
) -> Iterator[Any]:
    """Yield `function` of `search`, `experiment` and each of `seeds`, computed here or on those of `get_workers`."""
    if not get_workers or not seeds:
        yield from (function(search, experiment, seed) for seed in seeds)
        return
    client: Any = (resources := get_workers()).scheduler
    search, key = replace(search, resources=Resources(resources.memory, resources.device)), uuid.uuid4().hex
    if client is None:
        yield from (_run_with_experiment(function, search, key, seed) for seed in seeds)
        return
    futures = [client.submit(_run_with_experiment, function, search, key, seed, pure=False) for seed in seeds]
    try:
        yield from (future.result() for future in distributed.as_completed(futures, loop=client.loop))
    except (distributed.KilledWorker, CancelledError) as error:
        raise SpectraError(
            "Workers were killed repeatedly, or the scheduler was lost. Run the command again, if need be with more ",
            Parameter("memory"),
            "; the finished trials are kept.",
        ) from error
    finally:
        client.cancel(futures)


def _run_with_experiment(
    function: Callable[[Search, NodeExperiment, int], Any], search: Search, key: str, seed: int
) -> Any:
    with TRAINING_LOCK:
        if key not in _worker_experiments:
            _worker_experiments.clear()
            _worker_experiments[key] = search.load_experiment()
        return function(search, _worker_experiments[key], seed)
