"""The section of a report that shows where a model fails, on the test rows."""

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from pipeline.node_data.labels import Labels
from specformer.experiments.node import NodeExperiment
from specformer.prediction.runs import LoadedRun
from specformer.reporting import error_figures as figures
from specformer.reporting.sections import Section
from specformer.results.metrics import compute_target_scores, format_score
from specformer.tasks.base import Predictor

_MAP_ROW_COUNT = 800
# A group with fewer rows is too noisy to be named as the worst, and a map of so few says nothing.
_MIN_GROUP_SIZE = 20


def create_error_section(run: LoadedRun, predictor: Predictor) -> Section:
    """Return the errors of the `predictor` of `run`: by class or target, by confidence, by degree, and on a map."""
    section, rows, all_labels = Section("Where does it fail?"), predictor.split.test, run.experiment.labels
    labels = Labels(all_labels.task, all_labels.values[rows], all_labels.names)
    predicted = predictor.objective.decode_outputs(predictor.compute_outputs(rows))
    if labels.task == "classes":
        errors = _add_class_results(section, labels, predicted)
    else:
        errors = _add_target_results(section, labels, predicted, run.result["metric"])
    if labels.task != "regression":
        _add_probability_figures(section, labels, predicted)
    if isinstance(run.experiment, NodeExperiment):
        _add_degree_errors(section, np.diff(run.experiment.graph.adjacency.indptr)[rows], errors, labels)
    sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:_MAP_ROW_COUNT])
    embeddings = predictor.compute_outputs(rows[sample], embeddings=True).cpu().numpy()
    if len(sample) >= _MIN_GROUP_SIZE and np.ptp(embeddings, axis=0).any():
        has_classes = labels.task == "classes"
        colour_name = "true class" if has_classes else "error"
        caption = f"t-SNE of the last layer's state of {len(sample):,} rows, by their {colour_name}."
        colours, names = (labels.values[sample], labels.names) if has_classes else (errors[sample], None)
        section.add_figure("map", caption, figures.draw_node_map, embeddings, colours, names, errors[sample] > 0)
    return section


def _add_class_results(section: Section, labels: Labels, probabilities: np.ndarray) -> np.ndarray:
    """Add the confusion of `probabilities` with `labels` to `section`. Return whether each row is wrong."""
    true, predicted = labels.values, probabilities.argmax(1)
    *scores, sizes = precision_recall_fscore_support(
        true, predicted, labels=range(len(labels.names)), average=None, zero_division=np.nan
    )
    _add_table(
        section, "Class", labels.names, sizes, dict(zip(("Precision", "Recall", "F1"), scores, strict=True)), "accuracy"
    )
    if (is_wrong := true != predicted).any():
        pairs, counts = np.unique(np.stack([true, predicted])[:, is_wrong], axis=1, return_counts=True)
        first, second = (labels.names[number] for number in pairs[:, counts.argmax()])
        section.answer = (
            f"{is_wrong.sum():,} of {len(true):,} test rows are wrong. The most frequent error is {first} taken for "
            f"{second} ({counts.max():,})."
        )
        section.add_figure("classes", "Each row adds up to 1.", figures.draw_confusion, labels.names, true, predicted)
    else:
        section.answer = "No test row is wrong."
    return is_wrong.astype(float)


def _add_target_results(section: Section, labels: Labels, predicted: np.ndarray, metric: str) -> np.ndarray:
    """Add the `metric` of `predicted` for each target of `labels` to `section`. Return each row's mean error."""
    true, scores = labels.values, compute_target_scores(metric, predicted, labels.values)
    _add_table(section, "Target", labels.names, (~np.isnan(true)).sum(0), {metric: scores}, metric)
    if len(labels.names) > 1:
        section.add_figure("targets", "", figures.draw_targets, labels.names, scores, metric)
    elif labels.task == "regression":
        section.add_figure("targets", "", figures.draw_scatter, labels.names[0], true[:, 0], predicted[:, 0])
    return np.nanmean(np.abs((predicted if labels.task == "regression" else predicted.round()) - true), axis=1)


def _add_table(
    section: Section, heading: str, names: list[str], sizes: np.ndarray, columns: dict[str, np.ndarray], metric: str
) -> None:
    rows = [
        [name, int(size), *("–" if np.isnan(value) else format_score(metric, value) for value in values)]
        for name, size, *values in zip(names, sizes, *columns.values(), strict=True)
    ]
    section.tables.append([[heading, "Count", *columns], *rows])


def _add_probability_figures(section: Section, labels: Labels, probabilities: np.ndarray) -> None:
    """Add the ROC, precision-recall and calibration of `probabilities` against `labels` to `section`."""
    has_classes = labels.task == "classes"
    targets = np.equal.outer(labels.values, range(len(labels.names))).astype(float) if has_classes else labels.values
    is_known, rankings = ~np.isnan(targets), {}
    # The curve of the first of two classes mirrors that of the second.
    columns = [1] if has_classes and len(labels.names) == 2 else np.argsort(-np.nansum(targets, 0), kind="stable")
    for column in sorted(columns[: figures.MAX_CURVE_COUNT]):
        if len(np.unique(true := targets[is_known[:, column], column])) == 2:
            rankings[labels.names[column]] = true, probabilities[is_known[:, column], column]
    if rankings:
        caption = "Each class against the rest." * (has_classes and len(columns) > 1)
        caption += f" The {figures.MAX_CURVE_COUNT} most frequent are shown." * (len(columns) > figures.MAX_CURVE_COUNT)
        section.add_figure("roc", caption, figures.draw_roc_curves, rankings)
        section.add_figure("precision", caption, figures.draw_precision_curves, rankings)
    if has_classes:
        outcomes = (probabilities.argmax(1) == labels.values).astype(int), probabilities.max(1)
    else:
        outcomes = targets[is_known].astype(int), probabilities[is_known]
    if np.ptp(outcomes[0]):
        section.add_figure(
            "calibration", "Below the diagonal, the probabilities are too high.", figures.draw_calibration, *outcomes
        )


def _add_degree_errors(section: Section, degrees: np.ndarray, errors: np.ndarray, labels: Labels) -> None:
    """Add the `errors` on `labels` by `degrees` to `section`, unless there are none or the degrees are alike."""
    if len(groups := figures.group_errors_by_degree(degrees, errors)) < 2 or not errors.any():
        return
    error_name = "mean absolute error" if labels.task == "regression" else "error rate"
    section.add_figure(
        "degrees", "Each bar has its number of test nodes.", figures.draw_degree_errors, groups, error_name
    )
    if len(large_groups := [group for group in groups if group[1] >= _MIN_GROUP_SIZE]) > 1:
        name, _, error = max(large_groups, key=lambda group: group[2])
        section.answer += (
            f" Among groups of {_MIN_GROUP_SIZE} or more, the {error_name} is highest at degree {name}: "
            f"{error:.3g}, against {errors.mean():.3g} overall."
        )
