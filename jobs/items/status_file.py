"""A job's status file, and the result tables made from it."""

__lazy_modules__ = ["specformer.results.summary"]

import csv
import io
import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.common.errors import StoreError
from pipeline.common.lease import WriterLease
from pipeline.common.output_file import OutputFile
from pipeline.common.storage import StorageDirectory
from pipeline.common.text import escape_formula
from specformer.results.metrics import format_score
from specformer.results.run_directory import read_run_result
from specformer.results.summary import describe_baseline, summarise_seeds

Row = dict[str, Any]
_SCORES = ("metric", "test_mean", "test_ci95", "valid_mean", "seconds_per_epoch")
COLUMNS = ("kind", "name", "state", "seeds", *_SCORES, "location", "reason")
# Format version 1 kept no checksums, so its files are recognised by their content.
_VERSION_1_SIGNATURES = {
    "results.json": b'[\n  {\n    "kind": ',
    "results.csv": ",".join(COLUMNS).encode() + b"\r\n",
    "submit.sh": b"\ntrap requeue USR1 USR2\n",
}


class JobStatusFile:
    """The status and the results of the job in `output_directory`, and its lease."""

    def __init__(self, output_directory: Path) -> None:
        self._directory, self._lock = StorageDirectory(output_directory), threading.Lock()
        self.lease = WriterLease(self._directory / ".claim")
        self._json_file, self._csv_file, self.script_file = (
            OutputFile(path := output_directory / name, path.is_file() and signature in path.read_bytes())
            for name, signature in _VERSION_1_SIGNATURES.items()
        )

    def validate_replaceable(self) -> None:
        """Raise InputError if the job would replace a file that it has not written."""
        if self.read_status() is None:
            OutputFile(Path(self._directory.path, "status.json")).validate_replaceable()
        self._json_file.validate_replaceable()
        self._csv_file.validate_replaceable()

    def write_status(self, rows: Iterable[Row]) -> None:
        """Write `rows`. A write error is ignored, so that a full disk does not stop items that write elsewhere."""
        with self._lock, suppress(OSError):
            self._directory.write_record("status.json", list(rows))

    def read_status(self) -> list[Row] | None:
        """Return the rows of the status file, or None if there is none."""
        return self._directory.read_record("status.json")

    def write_results(self, rows: list[Row]) -> None:
        """Write `rows` as results.json and results.csv, followed by the finished trainings of earlier runs."""
        locations = {row["location"] for row in rows}
        earlier_rows = json.loads(self._json_file.path.read_bytes()) if self._json_file.is_unchanged() else []
        rows = rows + [
            row
            for row in earlier_rows
            if row["kind"] != "spectrum" and row["state"] == "done" and row["location"] not in locations
        ]
        self._json_file.write_content(json.dumps(rows, indent=2).encode() + b"\n")
        csv_writer = csv.DictWriter(text := io.StringIO(), COLUMNS)
        csv_writer.writeheader()
        csv_writer.writerows(
            {key: escape_formula(value) if isinstance(value, str) else value for key, value in row.items()}
            for row in rows
        )
        self._csv_file.write_content(text.getvalue().encode())


def add_scores(row: Row) -> Row:
    """Return `row` with its scores over the seeds that the job requests. The run may hold more."""
    if row["kind"] != "spectrum" and row["state"] == "done":
        with suppress(OSError, StoreError):
            if result := read_run_result(row["location"]):
                # A search's seeds count from 1.
                seed_limit = row["seeds"] + (row["kind"] == "search")
                summary = summarise_seeds([run for run in result["runs"] if run["seed"] < seed_limit], result["metric"])
                row = (
                    row
                    | {key: summary[key] for key in _SCORES}
                    | {"reason": describe_baseline(summary).replace("\n", " ")}
                )
    return {key: row.get(key) for key in COLUMNS}


def format_table(rows: list[Row]) -> str:
    """Return `rows` as aligned text."""

    def describe_outcome(row: Row) -> str:
        if row["metric"]:
            score = format_score(row["metric"], row["test_mean"], row["test_ci95"])
            valid, seeds = (
                format_score(row["metric"], row["valid_mean"]),
                f"{row['seeds']} seed{'s' * (row['seeds'] > 1)}",
            )
            return f"validation {valid}, test {row['metric']} {score} over {seeds}. {row['reason']}"
        return " ".join((row["reason"] or row["location"]).split())

    width = max(len(row["name"]) for row in rows)
    return "\n".join(
        f"{row['state']:8} {row['kind']:9} {row['name']:{width}}  {describe_outcome(row)}".rstrip() for row in rows
    )
