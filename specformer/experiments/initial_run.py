"""The seed of an earlier run from whose weights a training starts."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.common.errors import InputError
from pipeline.common.text import format_name_list
from pipeline.node_data.datatypes import Split
from specformer.results.metrics import choose_best_seed
from specformer.results.run_directory import PORTABLE_VERSION, RunDirectory
from specformer.results.seed_directory import SeedDirectory
from specformer.tasks.base import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitialRun:
    """A finished seed, with its `result`, in the `directory` of a run with these `settings`."""

    directory: SeedDirectory
    settings: dict[str, Any]
    result: dict[str, Any]

    def validate_split(self, earlier: Split, current: Split) -> None:
        """Raise InputError if the weights have seen labels that `current` scores. `earlier` is in the same numbers."""
        seen_count = np.isin(current.valid, earlier.train).sum()
        seen_count += np.isin(current.test, np.concatenate([earlier.train, earlier.valid])).sum()
        if seen_count:
            raise InputError(
                f"train.init: {self.directory.path} has learned from {seen_count:,} rows that this split would score, "
                f"which would inflate the score. Use that run's split with data.split_seed={self.split_seed}. If the "
                "labelled rows have changed, both runs need data.split=stable or a split of your own."
            )

    @property
    def split_seed(self) -> int:
        return self.settings["data"].get("split_seed", self.result["seed"])

    def load_weights(self, task: Task, weights: dict[str, Tensor], has_same_outputs: bool) -> None:
        """Load `weights` into `task`. Unless it `has_same_outputs`, those that belong to the outputs start afresh."""
        if not has_same_outputs:
            own_weights = task.export_weights()
            fresh_names = task.model.list_output_weights()
            weights = weights | {name: own_weights[name] for name in fresh_names}
            log.info("The labels are not those of train.init, so %s start afresh.", format_name_list(fresh_names))
        try:
            task.load_weights(weights)
        except (RuntimeError, KeyError) as error:
            raise InputError(
                f"train.init: the weights of {self.directory.path} do not fit this model or these features. Use the "
                "config, the model settings and the feature columns of that run."
            ) from error


def open_initial_run(path: str, seed: int) -> InitialRun:
    """Return the same `seed` of the run at `path`, which has the same split, or else its best on validation."""
    directory = RunDirectory.open_existing(Path(path))
    if directory.settings["format_version"] < PORTABLE_VERSION:
        raise InputError(
            f"train.init: {path} has format version {directory.settings['format_version']}, which does not record the "
            "rows that it was trained on. Train it again, or remove the key."
        )
    result = directory.require_result()
    seed_result = next((run for run in result["runs"] if run["seed"] == seed), None) or choose_best_seed(result)
    return InitialRun(directory.get_seed(seed_result["seed"]), directory.settings, seed_result)
