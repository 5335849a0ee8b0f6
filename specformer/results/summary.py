"""The mean and the interval of a run's seeds."""

import statistics
from collections import Counter
from typing import Any

from scipy.special import stdtrit

from pipeline.common.text import format_name_list
from specformer.results.metrics import format_score

BASELINE_NAMES = {
    "mlp": "MLP",
    "label_propagation": "label propagation",
    "without_spectrum": "the chosen model without the spectrum",
}


def summarise_seeds(runs: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    """Return the means of `metric` and of the epoch time over the seeds' results `runs`, together with those."""
    tests = [run["test"] for run in runs]
    return {
        "metric": metric,
        "test_mean": statistics.fmean(tests),
        "test_ci95": compute_interval95(tests),
        "valid_mean": statistics.fmean(run["valid"] for run in runs),
        "seconds_per_epoch": statistics.median(run["seconds_per_epoch"] for run in runs),
        "runs": runs,
    }


def describe_result(result: dict[str, Any]) -> str:
    """Return the test score in a run's `result`, with its baselines."""
    seed_count, score = len(result["runs"]), format_score(result["metric"], result["test_mean"], result["test_ci95"])
    return (
        f"Test {result['metric']}: {score}{f' over {seed_count} seeds' * (seed_count > 1)}, "
        f"at {result['seconds_per_epoch']:.3g} s an epoch.\n{describe_baseline(result)}"
    ).strip()


def describe_baseline(result: dict[str, Any]) -> str:
    """Return the choice and the baselines of a run's `result`, and any sign that its models have failed."""
    return "\n".join(filter(None, [_describe_search(result), _describe_classes(result)]))


def _describe_search(result: dict[str, Any]) -> str:
    if not (runs := [run for run in result["runs"] if "candidate" in run]):
        return ""
    counts = Counter(run["candidate"] for run in runs).most_common()
    choices = [name + f" ({count} of {len(runs)} seeds)" * (len(runs) > 1) for name, count in counts]
    scores = []
    for key, name in BASELINE_NAMES.items():
        if all(key in run["baselines"] for run in runs):
            mean = statistics.fmean(run["baselines"][key]["test"] for run in runs)
            scores.append(f"{name} {format_score(result['metric'], mean)}")
    return f"Chosen on validation: {', '.join(choices)}.\nTest baselines: {', '.join(scores)}."


def _describe_classes(result: dict[str, Any]) -> str:
    if not (runs := [run for run in result["runs"] if "majority_score" in run]):
        return ""
    score = format_score(result["metric"], statistics.fmean(run["majority_score"] for run in runs))
    sentences = [f"Always predicting the majority class scores {score}."]
    if seeds := [str(run["seed"]) for run in runs if run["predicted_class_count"] == 1]:
        sentences.append(f"The model predicts one class for all test rows (seed {format_name_list(seeds)}).")
    if names := sorted({name for run in runs for name in run["untrained_classes"]}):
        sentences.append(f"These classes have no training row: {format_name_list(names)}.")
    return " ".join(sentences)


def compute_interval95(values: list[float]) -> float:
    """Return the half-width of Student's 95% interval for the mean of `values`, or 0 for one value."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / count**0.5 if count > 1 else 0.0
