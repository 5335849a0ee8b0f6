"""One table of several runs, ordered by their validation scores."""

import statistics
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pipeline.common.errors import InputError
from specformer.results.metrics import MINIMISED_METRICS, format_score
from specformer.results.run_directory import RunDirectory
from specformer.results.summary import compute_interval95


def compare_runs(paths: Sequence[str]) -> pd.DataFrame:
    """Return a row for each run in `paths`, the best on validation first.

    `difference` is the mean of a run's test score minus the first run's, over the splits that they share.
    """
    runs = [(directory := RunDirectory.open_existing(path), directory.require_result()) for path in paths]
    if len(metrics := {result["metric"] for _, result in runs}) > 1:
        raise InputError(f"The runs have different metrics: {', '.join(sorted(metrics))}. Compare those with the same.")
    runs.sort(key=lambda run: run[1]["valid_mean"], reverse=metrics.isdisjoint(MINIMISED_METRICS))
    best_scores, rows = _index_test_scores(*runs[0]), list[dict[str, Any]]()
    for directory, result in runs:
        scores = _index_test_scores(directory, result) if rows else {}
        differences = [
            value
            for key in scores.keys() & best_scores.keys()
            for value in _subtract_scores(scores[key], best_scores[key])
        ]
        rows.append(
            {"run": str(directory.path), "graph": result["graph"], "seeds": len(result["runs"])}
            | {key: result[key] for key in ("metric", "valid_mean", "test_mean", "test_ci95", "eigenpairs")}
            | {
                "paired_seeds": len(differences),
                "difference": statistics.fmean(differences) if differences else None,
                "difference_ci95": compute_interval95(differences) if len(differences) > 1 else None,
            }
        )
    return pd.DataFrame(rows)


def _index_test_scores(directory: RunDirectory, result: dict[str, Any]) -> dict[tuple[str, int], dict[int, float]]:
    """Return the test scores in the `result` of the run `directory`, by graph and split, and then by seed."""
    scores: dict[tuple[str, int], dict[int, float]] = {}
    for run in result["runs"]:
        if "split_crc32c" in run:
            scores.setdefault((directory.settings["graph"], run["split_crc32c"]), {})[run["seed"]] = run["test"]
    return scores


def _subtract_scores(scores: dict[int, float], others: dict[int, float]) -> list[float]:
    """Return `scores` minus `others`, which are of one split: seed by seed or, if they share none, as one mean."""
    differences = [score - others[seed] for seed, score in scores.items() if seed in others]
    return differences or [statistics.fmean(scores.values()) - statistics.fmean(others.values())]


def format_comparison(table: pd.DataFrame) -> str:
    """Return `table`, the result of `compare_runs`, as aligned text."""
    rows = []
    for row in table.to_dict("records"):
        interval = None if pd.isna(row["difference_ci95"]) else row["difference_ci95"]
        difference = format_score(row["metric"], row["difference"], interval) if row["paired_seeds"] else "–"
        rows.append(
            {
                "Run": row["run"],
                "Graph": row["graph"],
                "Eigenpairs": f"{row['eigenpairs']:,}",
                "Seeds": row["seeds"],
                f"Validation {row['metric']}": format_score(row["metric"], row["valid_mean"]),
                "Test": format_score(row["metric"], row["test_mean"], row["test_ci95"]),
                "Test minus the first, paired": difference,
            }
        )
    return pd.DataFrame(rows).to_string(index=False)
