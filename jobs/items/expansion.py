"""The spectra, trainings and searches that a job file expands to, and the state of each."""

__lazy_modules__ = [
    "specformer.experiments.base",
    "specformer.experiments.registry",
    "specformer.experiments.stored_runs",
    "specformer.tuning.study",
]

import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from jobs.errors import ClusterError, format_job_key, format_spectrum_key
from jobs.job_file import Job, SearchEntry, SpectrumEntry
from pipeline.common.defaults import DEFAULT_OPERATOR
from pipeline.common.errors import InputError, Parameter, format_user_error
from pipeline.common.resources import Resources
from pipeline.compute.collection_job import CollectionJob, validate_collection_operator
from pipeline.compute.spectrum_job import SpectrumJob
from pipeline.datasets.loading import load_graph_or_collection
from pipeline.datasets.registry import is_data_set
from pipeline.graphs.canonical import Graph
from pipeline.graphs.collection import GraphCollection
from pipeline.readers.options import ReadOptions
from pipeline.solver.datatypes.request import Request, create_request
from pipeline.store.catalogue import find_compatible_spectrum
from pipeline.store.format import is_store_finished
from specformer.experiments.base import Experiment
from specformer.experiments.registry import create_experiment
from specformer.experiments.stored_runs import StoredRuns
from specformer.results.run_directory import FORMAT_VERSION, RunDirectory
from specformer.settings.loading import MAX_RUN_COUNT, format_overrides
from specformer.settings.schema import Config, load_config
from specformer.tuning.study import Search, create_search

log = logging.getLogger(__name__)

# A dataclass evaluates its annotations, which would import PyTorch for a job that has only spectra.
type _LazySearch = Search


@dataclass(eq=False)
class Item:
    kind: str
    name: str
    # One of waiting, running, done and failed.
    state: str = "waiting"
    reason: str = ""
    location: str = ""
    seeds: int = 0

    def format_parameter(self, parameter: Parameter) -> str:
        """Return the key that sets `parameter` for this item."""
        return format_job_key(parameter)

    def mark_failed(self, error: BaseException | str) -> None:
        """Set the state to failed, with `error` as the reason unless the item has failed before."""
        message = error if isinstance(error, str) else format_user_error(error, self.format_parameter)
        if isinstance(error, BaseException) and message is None:
            log.error("%s raised an unexpected error.", self.name, exc_info=error)
        if self.state != "failed":
            self.state, self.reason = "failed", message or f"{type(error).__name__}: {error}"
            log.error("%s failed: %s", self.name, self.reason)

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Mark this item as failed if the context raises. Only a ClusterError propagates."""
        try:
            yield
        except ClusterError:
            raise
        except Exception as error:
            self.mark_failed(error)


def encode_item(item: Item) -> dict[str, Any]:
    """Return the record of `item` in the job's status file."""
    return {
        "kind": item.kind,
        "name": item.name,
        "state": item.state,
        "reason": item.reason,
        "location": item.location,
        "seeds": item.seeds,
    }


@dataclass(eq=False)
class SpectrumItem(Item):
    graph: Graph | GraphCollection = field(init=False)
    # A collection is always decomposed in full.
    request: Request = field(default=Request(0))
    output_location: str | None = None
    # Whether the job file lists it. Otherwise only trainings need it, and they accept any seed.
    is_listed: bool = True
    trainings: list["TrainingItem"] = field(default_factory=list)

    def format_parameter(self, parameter: Parameter) -> str:
        return format_spectrum_key(parameter) if self.is_listed else format_job_key(parameter)

    def create_job(self, resources: Resources) -> SpectrumJob:
        """Return the computation of this spectrum within `resources`."""
        assert isinstance(self.graph, Graph)
        return SpectrumJob(self.graph, self.request, resources, self.output_location)

    def is_missing(self, others: list["SpectrumItem"]) -> bool:
        """Return whether it must be computed. If a store has it, also one of `others`, it is marked as done."""
        if self.state == "waiting" and (
            store := self._find_existing_store([item for item in others if item.state == "done"])
        ):
            self.state, self.location = "done", store
        return self.state == "waiting"

    def _find_existing_store(self, finished: list["SpectrumItem"]) -> str | None:
        """Return the location of a compatible store, also among those of the `finished` items, or None."""
        if isinstance(self.graph, GraphCollection):
            store = CollectionJob(self.graph, Resources(), self.output_location).find_existing_store()
            return store.directory.url if store else None
        if not self.is_listed and self.output_location:
            # The trainer rejects an explicit store that is incompatible.
            return self.output_location if is_store_finished(self.output_location) else None
        job = self.create_job(Resources())
        spectrum = job.find_existing_spectrum()
        if not spectrum and not self.is_listed:
            extra_locations = [item.output_location for item in finished if item.output_location]
            spectrum = find_compatible_spectrum(job.key, any_seed=True, extra_locations=extra_locations)
        return spectrum.store.directory.url if spectrum else None


@dataclass(eq=False)
class TrainingItem(Item):
    config: Config = field(init=False)
    stem: str = ""
    format_version: int = FORMAT_VERSION
    missing_seeds: list[int] = field(default_factory=list)
    # The bytes and the core seconds that one seed may take.
    memory: float = 0
    core_seconds: float = 0
    needs_spectrum: bool = True


@dataclass(eq=False)
class SearchItem(TrainingItem):
    """`location` is the search's directory until it is done, and then the run of its best config."""

    search: _LazySearch = field(init=False)
    trial_count: int = 0


def expand_trainings(job: Job) -> list[TrainingItem]:
    """Return an item for each point of each grid of `job`, without reading any data."""
    items, run_count = [], 0
    for entry in job.file.trainings:
        for point in itertools.product(*entry.grid.values()):
            values = entry.overrides | dict(zip(entry.grid, point, strict=True))
            assignments = [f"{key}={value}" for key, value in values.items()]
            stem = entry.config.removesuffix(".yaml")
            items.append(
                item := TrainingItem(
                    "training", " ".join([stem, *assignments]), stem=_sanitise_file_name(Path(stem).name)
                )
            )
            values |= {"train.seeds": entry.seeds} if entry.seeds else {}
            with item.record_failure():
                item.config = load_config(entry.config, format_overrides(values), job.path.parent)
                item.seeds = item.config.train.seeds
            if (run_count := run_count + item.seeds) > MAX_RUN_COUNT:
                raise InputError(f"{job.path} has more than {MAX_RUN_COUNT:,} runs, which is the limit. Split the job.")
    return items


def expand_items(job: Job) -> tuple[list[SpectrumItem], list[TrainingItem]]:
    """Return the spectra and the trainings of `job`, with each graph's largest spectrum first. Searches come last.

    It reads the data, to find what is missing or has changed.
    """
    spectra, trainings = [_create_listed_item(job, entry) for entry in job.file.spectra], expand_trainings(job)
    experiment, get_stored_runs = None, cache(lambda: StoredRuns(job.output_directory.glob("*/")))
    for item in trainings:
        if item.state == "failed":
            continue
        with item.record_failure():
            experiment, directory = get_stored_runs().open_run(
                item.config,
                partial(_create_job_experiment, experiment),
                partial(RunDirectory.create_hashed, item.stem, root=job.output_directory),
            )
            item.config, item.format_version = experiment.config, experiment.format_version
            item.location, done = (
                str(directory.path),
                {run["seed"] for run in (directory.read_result() or {"runs": []})["runs"]},
            )
            item.missing_seeds = [seed for seed in range(item.seeds) if seed not in done]
            if not item.missing_seeds:
                item.state = "done"
                continue
            _add_requirements(job, item, experiment, spectra)
    trainings += [_create_search_item(job, entry, spectra) for entry in job.file.searches]
    valid_items = [item for item in spectra if item.state != "failed"]
    graphs = list(dict.fromkeys(item.graph.fingerprint for item in valid_items))
    valid_items.sort(key=lambda item: (graphs.index(item.graph.fingerprint), -item.request.k - item.request.k_top))
    return valid_items + [item for item in spectra if item.state == "failed"], trainings


def _add_requirements(job: Job, item: TrainingItem, experiment: "Experiment", spectra: list[SpectrumItem]) -> None:
    """Set the resources that `item` of `job` needs for `experiment`, and attach it to its one of `spectra`."""
    item.memory, seconds = experiment.estimate_resources()
    item.core_seconds = seconds * item.config.train.epochs
    if spectrum_request := experiment.get_spectrum_request():
        location = (store := item.config.spectrum.store) and job.resolve_location(store)
        graph, request = spectrum_request
        _find_or_add_spectrum(spectra, graph, request, location).trainings.append(item)
    item.needs_spectrum = spectrum_request is not None


def _create_search_item(job: Job, entry: SearchEntry, spectra: list[SpectrumItem]) -> SearchItem:
    stem = entry.config.removesuffix(".yaml")
    name = " ".join([stem, *(f"{key}={value}" for key, value in entry.overrides.items())])
    item = SearchItem("search", name, seeds=entry.seeds, trial_count=entry.trials)
    with item.record_failure():
        item.config = load_config(entry.config, format_overrides(entry.overrides), job.path.parent)
        search = create_search(item.config, entry.overrides, Path(), Resources(), job.environment["SPECFORMER_DATA"])
        experiment, prefix = search.load_experiment(), f"search-{_sanitise_file_name(Path(stem).name)}"
        settings = search.get_settings(experiment)
        item.search = replace(search, directory=RunDirectory.create_hashed(prefix, settings, job.output_directory).path)
        item.location = str(item.search.directory)
        _add_requirements(job, item, experiment, spectra)
        # Pruning makes a trial cost about a third of a training. A trial's model may be larger than the config's.
        item.missing_seeds, item.memory = list(range(entry.seeds + entry.trials // 3)), 2 * item.memory
    return item


def _create_job_experiment(cached_experiment: "Experiment | None", config: Config, format_version: int) -> "Experiment":
    return create_experiment(config, Resources(), None, cached_experiment, format_version)


def _format_spectrum_name(graph: str, k: int | str, k_top: int) -> str:
    return graph + f" k={k}" * bool(k) + f" k_top={k_top}" * bool(k_top)


def _create_listed_item(job: Job, entry: SpectrumEntry) -> SpectrumItem:
    operator_text = f" operator={entry.operator}" * (entry.operator != DEFAULT_OPERATOR)
    item = SpectrumItem("spectrum", _format_spectrum_name(entry.graph, entry.k, entry.k_top) + operator_text)
    with item.record_failure():
        item.output_location, path = entry.out and job.resolve_location(entry.out), job.resolve_location(entry.graph)
        source = entry.graph if is_data_set(entry.graph) and not Path(path).is_file() else path
        item.graph = load_graph_or_collection(source, None, ReadOptions.from_attributes(entry), entry.smiles)
        if isinstance(item.graph, Graph):
            item.request = create_request(item.graph.n, entry.k, entry.k_top, entry.tol, entry.seed, entry.operator)
        else:
            validate_collection_operator(entry.operator)
    return item


def _find_or_add_spectrum(
    spectra: list[SpectrumItem], graph: Graph | GraphCollection, request: Request | None, output_location: str | None
) -> SpectrumItem:
    request = request or Request(0)
    for item in spectra:
        if item.state != "failed" and item.graph.fingerprint == graph.fingerprint:
            graph = item.graph
            if item.request == request and output_location in (None, item.output_location):
                return item
    spectra.append(
        SpectrumItem(
            "spectrum",
            _format_spectrum_name(graph.name, request.k, request.k_top),
            request=request,
            output_location=output_location,
            is_listed=False,
        )
    )
    spectra[-1].graph = graph
    return spectra[-1]


def _sanitise_file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[:60]
