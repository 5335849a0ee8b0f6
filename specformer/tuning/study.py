"""A search's trials on disk, and the running of one trial."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from pipeline.common.errors import InputError, Parameter, SpectraError, StoreError
from pipeline.common.resources import Resources
from specformer.experiments.node import NodeExperiment
from specformer.results.data_paths import remove_locations
from specformer.results.metrics import MINIMISED_METRICS, format_score
from specformer.results.run_directory import RunDirectory
from specformer.results.seed_directory import SeedDirectory
from specformer.settings.schema import Config
from specformer.training.loop import Progress, fit_task
from specformer.tuning.space import suggest_overrides

JOURNAL_FILE = "trials.log"
_REPORT_INTERVAL = 5
_RANDOM_TRIAL_COUNT = 8


@dataclass(frozen=True)
class Search:
    """The search for settings of `config` in `directory`. The keys `fixed_keys` keep their values.

    `store` is the location of the spectrum, once that is known.
    """

    config: Config
    fixed_keys: frozenset[str]
    directory: Path
    resources: Resources
    data_root: str | None
    store: str | None = None

    def open_study(self, metric: str, sampler_seed: int = 0) -> optuna.Study:
        """Return the study of `metric`, whose new trials are drawn from `sampler_seed`."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self.directory / JOURNAL_FILE))),
            sampler=optuna.samplers.TPESampler(seed=sampler_seed, n_startup_trials=_RANDOM_TRIAL_COUNT),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=3 * _REPORT_INTERVAL, reduction_factor=3),
            study_name="specformer",
            direction="minimize" if metric in MINIMISED_METRICS else "maximize",
            load_if_exists=True,
        )

    def get_settings(self, experiment: NodeExperiment) -> dict[str, Any]:
        """Return what identifies this search on the data of `experiment`."""
        return remove_locations(experiment.settings) | {"fixed_keys": sorted(self.fixed_keys)}

    def prepare_study(self, experiment: NodeExperiment) -> optuna.Study:
        """Return the study of `experiment`, without the trials that a kill has left unfinished."""
        study = self.open_study(experiment.metric)
        settings = self.get_settings(experiment)
        if study.user_attrs.get("settings", settings) != settings:
            raise StoreError(
                f"{self.directory} holds a search with other settings or data. Choose another ",
                Parameter("output_location"),
                ".",
            )
        study.set_user_attr("settings", settings)
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
        return study

    def run_trial(self, experiment: NodeExperiment, sampler_seed: int) -> str:
        """Train the trial that `sampler_seed` draws on `experiment`, and return a line about it."""
        study = self.open_study(experiment.metric, sampler_seed)
        trial, spectrum = study.ask(), experiment.get_graph_spectrum()
        overrides = suggest_overrides(trial, self.config, (spectrum.k, spectrum.k_top) if spectrum else (0, 0))
        if (
            overrides["spectrum.k"]
            and (request := experiment.get_spectrum_request())
            and request[0] is not experiment.graph
        ):
            # Only `k: auto` selects the spectrum of the largest components.
            overrides |= {"spectrum.k": "auto", "spectrum.k_top": self.config.spectrum.k_top}
        trial.set_user_attr(
            "overrides", overrides := {key: value for key, value in overrides.items() if key not in self.fixed_keys}
        )

        def report_progress(progress: Progress) -> None:
            if (epoch := len(progress.history)) % _REPORT_INTERVAL == 0:
                trial.report(progress.history[progress.best_epoch - 1]["valid_metric"], epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned(f"pruned after {epoch} epochs")

        try:
            task = (variant := self.create_variant(experiment, overrides)).create_task(0)
            with tempfile.TemporaryDirectory() as directory:
                score = fit_task(task, variant.config.train, 0, SeedDirectory(Path(directory)), report_progress)[
                    "valid"
                ]
        except (optuna.TrialPruned, SpectraError) as error:  # such as a model that diverges, or exceeds the memory
            study.tell(trial, state=TrialState.PRUNED)
            return f"Trial {trial.number}: {error}"
        study.tell(trial, score)
        return f"Trial {trial.number}: validation {format_score(experiment.metric, score)}"

    def train_seed(self, experiment: NodeExperiment, seed: int, overrides: dict[str, Any], run: RunDirectory) -> None:
        """Train and test `seed` of the config with `overrides` into `run`, on the data of `experiment`."""
        self.create_variant(experiment, overrides).run(run, seeds=[seed])

    def create_variant(self, experiment: NodeExperiment | None, overrides: dict[str, Any]) -> NodeExperiment:
        """Return the experiment of the config with `overrides`, which reuses any data of `experiment`."""
        config = self.config.create_variant(overrides | ({"spectrum.store": self.store} if self.store else {}))
        return NodeExperiment(config, self.resources, self.data_root, experiment)

    def load_experiment(self) -> NodeExperiment:
        """Return the experiment with the data and the largest spectrum, which all trials share."""
        return self.create_variant(None, {"model.spectral_layers": max(1, self.config.model.spectral_layers)})


def create_search(
    config: Config, overridden_keys: Iterable[str], directory: Path, resources: Resources, data_root: str | None
) -> Search:
    """Return the search of `config` that leaves `overridden_keys` alone. The other arguments are its fields."""
    if config.model.variant or config.data.filter:
        raise InputError("A search tunes node-level models. For other tasks, use a job's grid.")
    if config.train.init:
        raise InputError("A search changes the model, so it cannot start from train.init. Remove the key.")
    # On another split, the new seeds would be tested on nodes that have chosen the settings.
    data = config.data.model_copy(update={"split_seed": config.data.split_seed or 0})
    fixed_keys = frozenset(overridden_keys) - {"spectrum.k", "spectrum.k_top"}
    return Search(config.model_copy(update={"data": data}), fixed_keys, directory.absolute(), resources, data_root)
