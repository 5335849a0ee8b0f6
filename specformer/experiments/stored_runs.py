"""The choice between continuing a stored run of an earlier format version and using the current format."""

import glob
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError, StoreError
from pipeline.common.resources import Resources
from specformer.experiments import registry
from specformer.experiments.base import Experiment, encode_config
from specformer.results.data_paths import remove_locations
from specformer.results.json_files import SETTINGS_FILE, read_json
from specformer.results.run_directory import FORMAT_VERSION, RUNS_DIRECTORY, RunDirectory
from specformer.settings.schema import Config, get_config_sections

log = logging.getLogger(__name__)


class StoredRuns:
    """The format versions of the runs at `paths`, by their configs."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._versions: dict[str, set[int]] = defaultdict(set)
        for path in paths:
            with suppress(StoreError, AttributeError, KeyError, TypeError):
                settings = read_json(path / SETTINGS_FILE)
                self._versions[_format_config(settings)].add(settings["format_version"])

    def open_run(
        self,
        config: Config,
        create_experiment: Callable[[Config, int], Experiment],
        locate_run: Callable[[dict[str, Any]], RunDirectory],
    ) -> tuple[Experiment, RunDirectory]:
        """Return the experiment of `config`, and its run. A stored run keeps its version, so that its seeds agree.

        `create_experiment` takes a config and a format version, and `locate_run` an experiment's settings.
        """
        # Earlier versions have no search, so their `own` is the first candidate alone.
        earlier_config = config.model_copy(update={"search": None})
        is_current = FORMAT_VERSION in self._versions[_format_config(encode_config(config))]
        earlier_versions = self._versions[_format_config(encode_config(earlier_config))] - {FORMAT_VERSION}
        for version in [] if is_current else sorted(earlier_versions, reverse=True):
            with suppress(InputError):
                experiment = create_experiment(earlier_config, version)
                if (directory := locate_run(experiment.settings)).has_same_settings():
                    log.info(
                        "%s has format version %d, and keeps its model, splits and encoding.", directory.path, version
                    )
                    return experiment, directory
        experiment = create_experiment(config, FORMAT_VERSION)
        return experiment, locate_run(experiment.settings)


def train_config(
    config: Config, name: str, path: Path | None, resources: Resources, data_root: str | None, overwrite: bool
) -> tuple[RunDirectory, dict[str, Any]]:
    """Train `config` within `resources`, with data from `data_root`. Return its run, and that run's result.

    The run is at `path`, or else is called `name` under ./runs. It is resumed unless `overwrite`.
    """
    stored_paths = [path] if path else RUNS_DIRECTORY.glob(f"{glob.escape(name)}*")
    experiment, directory = StoredRuns([] if overwrite else stored_paths).open_run(
        config,
        lambda config, version: registry.create_experiment(config, resources, data_root, None, version),
        partial(RunDirectory, path) if path else partial(RunDirectory.create_named, name),
    )
    return directory, experiment.run(directory, overwrite)


def _format_config(settings: dict[str, Any]) -> str:
    return json.dumps(get_config_sections(remove_locations(settings)), sort_keys=True)
