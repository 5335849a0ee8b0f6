"""A run on disk: its settings, its seeds and its result."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.common.errors import Parameter, StoreError
from pipeline.common.lease import WriterLease
from pipeline.common.output_file import OutputFile
from pipeline.common.storage import StorageDirectory
from pipeline.common.text import format_name_list
from specformer.results.data_paths import relocate_path, remove_locations
from specformer.results.json_files import RESULT_FILE, SETTINGS_FILE, read_json, write_json
from specformer.results.seed_directory import SeedDirectory, get_seed_directory

FORMAT = "specformer-run"
FORMAT_VERSION = 3
# From this version on, runs can be moved, continued, and applied to other data.
PORTABLE_VERSION = 3
RUNS_DIRECTORY = Path("runs")
_LEASE_DIRECTORY = ".claim"
# What specformer.predict and specformer.report write into a run.
_OUTPUT_PATTERNS = ("*.csv", "*.parquet", "report.html", "report/*.png")
_VERSION_1_OUTPUT = re.compile(
    r"predictions\.csv|report\.html|report/(curves|filters|attention|density|classes|targets)\.png"
)


def read_run_result(path: str | Path) -> dict[str, Any] | None:
    """Return the result of the run at `path`, or None if no seed has finished."""
    return read_json(Path(path, RESULT_FILE))


class RunDirectory:
    """The run at `path`. `settings` is everything that its results depend on, and must match for it to resume."""

    def __init__(self, path: str | Path, settings: dict[str, Any]) -> None:
        self.path = Path(path)
        self.settings: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION} | settings

    @staticmethod
    def create_named(name: str, settings: dict[str, Any], root: Path = RUNS_DIRECTORY) -> "RunDirectory":
        """Return the run `name` under `root`, or one with a hash of `settings` if other settings have that name."""
        plain, hashed = RunDirectory(root / name, settings), RunDirectory.create_hashed(name, settings, root)
        return hashed if hashed.path.exists() or plain._find_conflict() else plain

    @staticmethod
    def create_hashed(name: str, settings: dict[str, Any], root: Path) -> "RunDirectory":
        """Return the run under `root` that is called `name` followed by a hash of `settings`."""
        # The hashes of format version 1 do not include the version, and those before 3 include the data's directories.
        hashed_settings = (
            remove_locations(settings) if settings.get("format_version", 0) >= PORTABLE_VERSION else settings
        )
        hashed_settings = {
            key: value for key, value in hashed_settings.items() if (key, value) != ("format_version", 1)
        }
        digest = hashlib.sha256(json.dumps(hashed_settings, sort_keys=True).encode()).hexdigest()[:8]
        return RunDirectory(root / f"{name}-{digest}", settings)

    @staticmethod
    def open_existing(path: str | Path) -> "RunDirectory":
        """Return the run at `path`, with its stored settings."""
        if not (stored_settings := RunDirectory(path, {})._read_stored_settings()):
            nearby_runs = sorted(
                str(file.parent) for root in (Path(path), RUNS_DIRECTORY) for file in root.glob(f"*/{SETTINGS_FILE}")
            )
            hint = (
                f"These are runs: {format_name_list(nearby_runs)}."
                if nearby_runs
                else "Name the directory that specformer.train printed."
            )
            raise StoreError(f"There is no run at {path}. {hint}")
        if stored_settings["format_version"] > FORMAT_VERSION:
            raise StoreError(f"{path} has format version {stored_settings['format_version']}. Upgrade to read it.")
        return RunDirectory(path, stored_settings)

    def has_same_settings(self) -> bool:
        """Return whether the directory holds a run with these settings."""
        return (self.path / SETTINGS_FILE).is_file() and self._find_conflict() is None

    def get_output_file(self, path: Path) -> OutputFile:
        """Return the file at `path` for this run's predictions or report."""
        is_inside = path.absolute().is_relative_to(self.path.absolute())
        has_default_name = is_inside and _VERSION_1_OUTPUT.fullmatch(
            str(path.absolute().relative_to(self.path.absolute()))
        )
        return OutputFile(path, self.settings["format_version"] == 1 and bool(has_default_name))

    def validate(self, overwrite: bool) -> None:
        """Raise StoreError if the directory holds other files or, unless `overwrite`, a run with other settings.

        A run with fewer epochs does not count as that.
        """
        if (conflict := self._find_conflict(overwrite)) and not self._has_fewer_epochs():
            raise conflict

    def initialise(self, overwrite: bool = False) -> None:
        """Write the settings. With `overwrite`, delete the seeds and the outputs of the previous run."""
        self.validate(overwrite)
        with WriterLease(StorageDirectory(self.path / _LEASE_DIRECTORY)):
            self.validate(overwrite)
            if overwrite and (self.path / SETTINGS_FILE).exists():
                self._remove_previous_run()
            elif self._has_fewer_epochs():
                self._remove_outputs()
            write_json(self.path, SETTINGS_FILE, self.settings | {"location": os.path.abspath(self.path)})

    def relocate_path(self, path: str) -> str:
        """Return the recorded `path` of a file or a store, after any move together with this run."""
        return relocate_path(path, self.settings.get("location"), os.path.abspath(self.path))

    def _remove_previous_run(self) -> None:
        previous_run = RunDirectory(self.path, read_json(self.path / SETTINGS_FILE))
        # First, so that no process with the old settings starts another seed.
        write_json(self.path, SETTINGS_FILE, self.settings | {"overwrite": "unfinished"})
        (self.path / RESULT_FILE).unlink(missing_ok=True)
        previous_run._remove_outputs()
        for seed in _list_seeds(self.path) | _list_seeds(self.path / _LEASE_DIRECTORY):
            with WriterLease(StorageDirectory(self.path / _LEASE_DIRECTORY / f"seed-{seed}")):
                self.get_seed(seed).remove_own_files()

    def _remove_outputs(self) -> None:
        for path in [path for pattern in _OUTPUT_PATTERNS for path in self.path.glob(pattern)]:
            self.get_output_file(path).remove_if_unchanged()

    def _has_fewer_epochs(self) -> bool:
        """Return whether the directory holds a run that differs from these settings only by a lower epoch limit."""
        if not (stored := self._read_stored_settings()) or stored["format_version"] < PORTABLE_VERSION:
            return False
        # An override of the epochs also removes those of a search's candidates.
        differs_in_epochs = all(key.endswith("train.epochs") for key in self._list_changed_keys(stored))
        return differs_in_epochs and stored["train"]["epochs"] < self.settings["train"]["epochs"]

    def _read_stored_settings(self) -> dict[str, Any] | None:
        stored_settings = read_json(self.path / SETTINGS_FILE)
        return (
            stored_settings if isinstance(stored_settings, dict) and stored_settings.get("format") == FORMAT else None
        )

    def _list_changed_keys(self, stored_settings: dict[str, Any]) -> list[str]:
        stored, requested = (_flatten_settings(remove_locations(part)) for part in (stored_settings, self.settings))
        return sorted({key for key, _ in stored.items() ^ requested.items()})

    @contextmanager
    def lease_seed(self, seed: int) -> Iterator[SeedDirectory]:
        """Yield the directory of `seed`, once no other process is training it. Other seeds may train concurrently."""
        with WriterLease(StorageDirectory(self.path / _LEASE_DIRECTORY / f"seed-{seed}")):
            self.validate(overwrite=False)
            yield self.get_seed(seed)

    def get_seed(self, seed: int) -> SeedDirectory:
        """Return the directory of `seed`."""
        return get_seed_directory(self.path, seed)

    def read_seed_results(self) -> list[dict[str, Any]]:
        """Return the results of the finished seeds, in order."""
        results = (self.get_seed(seed).read_result() for seed in _list_seeds(self.path))
        return sorted(filter(None, results), key=lambda result: result["seed"])

    def read_result(self) -> dict[str, Any] | None:
        """Return the run's result, or None if no seed has finished."""
        return read_run_result(self.path)

    def require_result(self) -> dict[str, Any]:
        """Return the run's result, or raise StoreError if no seed has finished."""
        if not (result := self.read_result()):
            raise StoreError(f"{self.path} has no finished seed. Run its specformer.train command again to finish it.")
        return result

    def write_result(self, summarise: Callable[[list[dict[str, Any]]], dict[str, Any]]) -> dict[str, Any]:
        """Write and return the result that `summarise` makes of the finished seeds."""
        with WriterLease(StorageDirectory(self.path / _LEASE_DIRECTORY)):
            self.validate(overwrite=False)
            write_json(self.path, RESULT_FILE, result := summarise(self.read_seed_results()))
        return result

    def _find_conflict(self, overwrite: bool = False) -> StoreError | None:
        if self.path.is_file():
            return StoreError(f"{self.path} is a file. Choose another ", Parameter("output_location"), ".")
        if not (stored_settings := self._read_stored_settings()):
            other_files = [
                path for path in self.path.glob("*") if path.name != _LEASE_DIRECTORY and path.suffix != ".partial"
            ]
            if not other_files:
                return None
            return StoreError(
                f"{self.path} is not empty, and is not a run. Choose another ", Parameter("output_location"), "."
            )
        if (changed := self._list_changed_keys(stored_settings)) and not overwrite:
            return StoreError(
                f"{self.path} holds a run with another {', '.join(changed)}. Choose another ",
                Parameter("output_location"),
                ", or add ",
                Parameter("overwrite_run"),
                ".",
            )
        return None


def _list_seeds(directory: Path) -> set[int]:
    matches = (re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.name) for path in directory.glob("seed-*/"))
    return {int(match[1]) for match in matches if match}


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            _flatten_settings(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: json.dumps(value)}
        )
    return flat
