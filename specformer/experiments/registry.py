"""The choice of experiment for a config."""

from pathlib import Path

from pipeline.common.resources import Resources
from specformer.experiments.base import Experiment
from specformer.experiments.filter import FilterExperiment
from specformer.experiments.graph import MoleculeExperiment
from specformer.experiments.node import NodeExperiment
from specformer.experiments.search import SearchExperiment
from specformer.results.run_directory import FORMAT_VERSION
from specformer.settings.schema import Config


def create_experiment(
    config: Config,
    resources: Resources,
    data_root: str | Path | None = None,
    cached_experiment: Experiment | None = None,
    format_version: int = FORMAT_VERSION,
) -> Experiment:
    """Return the experiment of `config` within `resources`, with data from `data_root`, for a run of `format_version`.

    If `cached_experiment` has the same data settings, its data is reused.
    """
    if cached_experiment and (
        cached_experiment.config.data != config.data or cached_experiment.format_version != format_version
    ):
        cached_experiment = None
    node_class = SearchExperiment if config.search else FilterExperiment if config.data.filter else NodeExperiment
    experiment_class = MoleculeExperiment if config.model.variant else node_class
    return experiment_class(config, resources, data_root, cached_experiment, format_version)
