"""The sections of a run's report. Each answers one question with a sentence, tables and figures."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pipeline.reporting.figures import create_panels, draw_density, render_png
from specformer.experiments.node import NodeExperiment
from specformer.prediction.runs import LoadedRun
from specformer.reporting import figures
from specformer.results.metrics import MINIMISED_METRICS, choose_best, format_score
from specformer.results.summary import BASELINE_NAMES, compute_interval95
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.baselines import score_constant, score_label_propagation

_ATTENTION_CAPTION = (
    "The mean weight that eigenvalues in each third of [0, 2] put on each third. A dash marks an empty third."
)


@dataclass
class Section:
    """`images` holds PNG files with their captions. The first row of each of `tables` is its header."""

    heading: str
    answer: str = ""
    images: dict[str, tuple[bytes, str]] = field(default_factory=dict)
    tables: list[list[list[Any]]] = field(default_factory=list)

    def add_figure(self, name: str, caption: str, draw: Callable[..., None], *arguments: Any) -> None:
        """Add the figure `name` with its `caption`, which `draw` makes from its axes and `arguments`."""
        figure, (axes,) = create_panels()
        draw(axes, *arguments)
        self.images[name] = render_png(figure), caption


def compare_scores(metric: str, scores: list[float], other_scores: list[float]) -> tuple[str, str]:
    """Return a verdict on `scores` in `metric` against `other_scores` of the same seeds, and their mean difference."""
    differences = np.subtract(scores, other_scores).tolist()
    mean, interval = statistics.fmean(differences), compute_interval95(differences)
    # One seed shows which score is ahead, but not which model is better.
    verdicts = ("worse", "better") if len(differences) > 1 else ("behind", "ahead")
    verdict = verdicts[(mean < 0) == (metric in MINIMISED_METRICS)]
    verdict = "equal" if mean == 0 else "not clearly different" if abs(mean) <= interval else verdict
    return verdict, f"{'+' * (mean > 0)}{format_score(metric, mean, interval)}"


def create_baseline_section(run: LoadedRun) -> Section:
    """Return the comparison of `run` with its recorded baselines, and with those that need no training."""
    section, metric, experiment = (
        Section("Is the model better than the baselines?"),
        run.result["metric"],
        run.experiment,
    )
    seeds = run.result["runs"]
    names = [name for name in BASELINE_NAMES if all(name in seed.get("baselines", {}) for seed in seeds)]
    baselines = {BASELINE_NAMES[name]: [seed["baselines"][name]["test"] for seed in seeds] for name in names}
    baselines.pop(BASELINE_NAMES["without_spectrum"], None)
    splits = [experiment.get_split(seed["seed"]) for seed in seeds]
    if isinstance(experiment, NodeExperiment) and "label_propagation" not in names:
        graph = Eigenvectors.create_empty(experiment.graph.adjacency, torch.device("cpu"))
        scores = [score_label_propagation(graph, experiment.labels, split, metric)["test"] for split in splits]
        baselines[BASELINE_NAMES["label_propagation"]] = scores
    constant_name = "the majority class" if experiment.labels.task == "classes" else "the training mean"
    baselines[constant_name] = [score_constant(experiment.labels, split, metric) for split in splits]
    model_scores = [seed["test"] for seed in seeds]
    rows = [["", f"Test {metric}", "Model minus it"], ["this model", format_score(metric, run.result["test_mean"]), ""]]
    for name, scores in baselines.items():
        rows.append(
            [name, format_score(metric, statistics.fmean(scores)), compare_scores(metric, model_scores, scores)[1]]
        )
    best = choose_best(metric, baselines, lambda name: statistics.fmean(baselines[name]))
    verdict, difference = compare_scores(metric, model_scores, baselines[best])
    section.answer = f"Against the best of them, {best}, it is {verdict} ({difference}). {_describe_evidence(run)}"
    section.tables.append(rows)
    return section


def _describe_evidence(run: LoadedRun) -> str:
    if (seed_count := len(run.result["runs"])) > 1:
        return f"The ranges are 95% intervals of the paired differences over {seed_count} seeds."
    return "With one seed, a small difference may be chance; train more with --seeds."


def create_spectrum_section(run: LoadedRun) -> Section:
    """Return what the spectrum has added to the score of `run`, and the branches that its model has learned."""
    section = Section("Did the spectrum help?", _describe_spectrum_gain(run))
    sizes = run.task.compute_branch_sizes()
    if any(len(terms) > 1 for terms in sizes.values()):
        section.add_figure(
            "branches", "How far each term varies between nodes, before the norm.", figures.draw_branch_sizes, sizes
        )
    filters, spectrum = run.task.compute_learned_filters(), run.experiment.get_graph_spectrum()
    if filters and filters.target_gains is not None:
        section.heading, section.answer = "What filter was learned?", ""
        section.add_figure("filters", filters.caption, figures.draw_fitted_filters, filters)
    elif filters:
        gap = None if spectrum is None else spectrum.k * (spectrum.count < spectrum.store.n)
        section.add_figure("filters", filters.caption, figures.draw_filters, filters.eigenvalues, filters.gains, gap)
        if filters.responses:
            caption = "The heads and any polynomial, as mixed for the channels whose gain varies most."
            section.add_figure("responses", caption, figures.draw_responses, filters.responses, gap or 0)
    # If all eigenvalues lie in one third, that third gets all the attention.
    if filters and np.count_nonzero(~np.isnan(filters.attention).all(axis=1)) > 1:
        section.add_figure("attention", _ATTENTION_CAPTION, figures.draw_attention, filters.attention)
    if spectrum is not None and run.seed_config.uses_spectrum:
        section.add_figure("density", "The part of the spectrum that the model uses.", draw_density, spectrum)
    return section


def _describe_spectrum_gain(run: LoadedRun) -> str:
    seeds = run.result["runs"]
    if run.config.model.variant:
        return "This model always uses it."
    if not run.config.search or not all("without_spectrum" in seed["baselines"] for seed in seeds):
        if not run.seed_config.uses_spectrum:
            return "This model uses none."
        return (
            "This run cannot tell. Train the same config with spectrum.k=0, and give both runs to specformer.compare."
        )
    if not any(run.config.create_candidate(seed["candidate"]).uses_spectrum for seed in seeds):
        return "No: a model without it was best on validation."
    scores = [seed["test"] for seed in seeds], [seed["baselines"]["without_spectrum"]["test"] for seed in seeds]
    verdict, difference = compare_scores(run.result["metric"], *scores)
    comparison = f"Against the same model trained without it, the chosen model is {verdict} ({difference})."
    return f"{comparison} {_describe_evidence(run)}"


def create_training_section(run: LoadedRun) -> Section:
    """Return the learning curves and the seeds of `run`, and any candidates of the selected seed."""
    section, metric, seeds = Section("How did the training go?"), run.result["metric"], run.result["runs"]
    if "epoch_limit" in run.seed_result and run.seed_result["best_epoch"] > 0.95 * run.seed_result["epoch_limit"]:
        section.answer = "The best epoch was among the last, so a higher --epochs may help."
    caption = "The other seeds are faint." * (len(seeds) > 1)
    section.images["curves"] = render_png(figures.create_learning_curves(run)), caption
    rows = [
        [
            seed["seed"],
            *(format_score(metric, seed[part]) for part in ("valid", "test")),
            seed["best_epoch"],
            seed["epochs"],
        ]
        for seed in seeds
    ]
    section.tables.append([["Seed", "Validation", "Test", "Best epoch", "Epochs"], *rows])
    if candidates := run.seed_result.get("candidates"):
        rows = [[name, format_score(metric, result["valid"]), result["epochs"]] for name, result in candidates.items()]
        section.tables.append([[f"Candidates of seed {run.seed}", "Validation", "Epochs"], *rows])
    return section
