"""One seed of a run on disk: its checkpoint, metrics, schema, best weights and result."""

__lazy_modules__ = ["torch"]

import csv
import io
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from pipeline.common.errors import InputError, StoreError
from pipeline.common.storage import StorageDirectory, compute_checksum
from specformer.results.json_files import RESULT_FILE, read_json, write_json
from specformer.results.trained_nodes import NODES_FILE

_COLUMNS = ("epoch", "train_loss", "valid_loss", "valid_metric", "seconds")
_SCHEMA_FILE, _CANDIDATE_PREFIX, _EVENTS_PATTERN = "schema.json", "candidate-", "events.out.tfevents.*"
_FINAL_STATE_FILE = "final-state"
_OWN_FILES = (
    RESULT_FILE,
    "checkpoint",
    _FINAL_STATE_FILE,
    "best.pt",
    "metrics.csv",
    _SCHEMA_FILE,
    NODES_FILE,
    _EVENTS_PATTERN,
    ".*.partial",
)


class SeedDirectory:
    """The files of one seed, at `path`."""

    def __init__(self, path: Path) -> None:
        self.path, self._checkpoint, self._metrics = path, path / "checkpoint", path / "metrics.csv"

    def read_result(self) -> dict[str, Any] | None:
        """Return the seed's result, or None if it is unfinished."""
        return read_json(self.path / RESULT_FILE)

    def is_complete(self, epochs: int) -> bool:
        """Return whether the seed has a result, which a limit of `epochs` would not change."""
        return (result := self.read_result()) is not None and result.get("epoch_limit", epochs) >= epochs

    def count_epochs(self) -> int:
        """Return the number of epochs in the metrics file, and in those of any candidates."""
        own_count = len(self._metrics.read_bytes().splitlines()[1:]) if self._metrics.exists() else 0
        return own_count + sum(candidate.count_epochs() for candidate in self._list_candidates())

    def get_checkpoint_time(self) -> int:
        """Return the time in nanoseconds at which the seed or a candidate last saved its progress, or else 0."""
        times = [path.stat().st_mtime_ns for path in (self._checkpoint, self.path / RESULT_FILE) if path.exists()]
        return max([0, *times, *(candidate.get_checkpoint_time() for candidate in self._list_candidates())])

    def get_candidate(self, name: str) -> "SeedDirectory":
        """Return the directory in which a search trains its model `name`."""
        return SeedDirectory(self.path / f"{_CANDIDATE_PREFIX}{name}")

    def _list_candidates(self) -> list["SeedDirectory"]:
        return list(map(SeedDirectory, self.path.glob(f"{_CANDIDATE_PREFIX}*/")))

    def copy_metrics(self, candidate: "SeedDirectory") -> None:
        """Make the metrics of `candidate`, and its TensorBoard events, those of this seed."""
        for path in [candidate._metrics, *candidate.path.glob(_EVENTS_PATTERN)]:
            StorageDirectory(self.path).write(path.name, path.read_bytes())

    def remove_candidates(self) -> None:
        """Delete the files of a search's models."""
        for candidate in self._list_candidates():
            candidate.remove_own_files()

    def save_checkpoint(self, state: dict[str, Any], is_final: bool = False) -> None:
        """Atomically write `state`, with a checksum. If it `is_final`, it outlives `finish`."""
        content = _serialise_state(state)
        # PyTorch does not check the checksums of its own archives.
        StorageDirectory(self.path).write(
            _FINAL_STATE_FILE if is_final else self._checkpoint.name,
            compute_checksum(content).to_bytes(4, "little"),
            content,
        )

    def load_checkpoint(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none."""
        path = self._checkpoint if self._checkpoint.exists() else self.path / _FINAL_STATE_FILE
        if not path.exists():
            return None
        content = path.read_bytes()
        if compute_checksum(content[4:]) != int.from_bytes(content[:4], "little") or len(content) <= 4:
            raise StoreError(f"{path} is corrupt. Remove it to train this seed from its start.")
        return _deserialise_state(content[4:])

    def load_best_weights(self) -> dict[str, Any]:
        """Return the state dict of the best epoch."""
        content, expected_crc = (self.path / "best.pt").read_bytes(), (self.read_result() or {}).get("weights_crc32c")
        with suppress(RuntimeError, ValueError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile):
            # Format version 1 has only the checksums inside PyTorch's archive, which PyTorch does not check.
            if expected_crc in (None, compute_checksum(content)) and not zipfile.ZipFile(io.BytesIO(content)).testzip():
                return _deserialise_state(content)
        raise StoreError(f"{self.path}/best.pt is corrupt. Remove {self.path} to train that seed again.")

    def finish(self, weights: dict[str, Any], result: dict[str, Any]) -> None:
        """Write the best `weights` and the `result`, and delete the checkpoint."""
        content = _serialise_state({name: tensor.cpu() for name, tensor in weights.items()})
        StorageDirectory(self.path).write("best.pt", content)
        write_json(self.path, RESULT_FILE, result | {"weights_crc32c": compute_checksum(content)})
        self._checkpoint.unlink(missing_ok=True)
        if "epoch_limit" not in result:
            (self.path / _FINAL_STATE_FILE).unlink(missing_ok=True)

    def write_schema(self, record: dict[str, Any]) -> None:
        """Write the `record` of the schema that encodes this seed's features."""
        StorageDirectory(self.path).write_record(_SCHEMA_FILE, record)

    def read_schema(self) -> dict[str, Any] | None:
        """Return the record of the seed's schema, or None if it is missing or corrupt."""
        return StorageDirectory(self.path).read_record(_SCHEMA_FILE)

    def remove_own_files(self) -> None:
        """Delete the files that training writes, and the directory if nothing else is in it."""
        self.remove_candidates()
        for path in [path for pattern in _OWN_FILES for path in self.path.glob(pattern)]:
            path.unlink()
        with suppress(OSError):
            self.path.rmdir()

    @contextmanager
    def open_metrics(
        self, history: list[dict[str, float]], tensorboard: bool
    ) -> Iterator[Callable[[dict[str, float]], None]]:
        """Yield a function that records one epoch, also in TensorBoard if `tensorboard`.

        The files are first reset to `history`, the epochs that the checkpoint holds.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            csv_writer = csv.DictWriter(stack.enter_context(self._metrics.open("w", 1, newline="")), _COLUMNS)
            csv_writer.writeheader()
            csv_writer.writerows(history)
            summary_writer = (
                stack.enter_context(_create_summary_writer(self.path, len(history) + 1)) if tensorboard else None
            )

            def report_epoch(row: dict[str, float]) -> None:
                csv_writer.writerow(row)
                if summary_writer:
                    for name in _COLUMNS[1:]:
                        summary_writer.add_scalar(name, row[name], row["epoch"])

            yield report_epoch


def get_seed_directory(run: str | Path, seed: int) -> SeedDirectory:
    """Return the directory of `seed` in the run at `run`."""
    return SeedDirectory(Path(run, f"seed-{seed}"))


def _serialise_state(state: dict[str, Any]) -> bytes:
    torch.save(state, content := io.BytesIO())
    return content.getvalue()


def _deserialise_state(archive: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(archive), map_location="cpu", weights_only=True)


def _create_summary_writer(path: Path, next_epoch: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("train.tensorboard needs TensorBoard: pip install '.[tensorboard]'.") from error
    return SummaryWriter(str(path), purge_step=next_epoch)
