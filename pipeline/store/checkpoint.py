"""The Lanczos basis of an unfinished slice, so that an interruption loses seconds instead of the slice."""

import logging
import time
import uuid
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from pipeline.backends.base import Array, Backend
from pipeline.common.storage import CorruptDataError
from pipeline.common.thread_pool import map_in_threads
from pipeline.solver.datatypes.slices import Slice
from pipeline.solver.lanczos.state import LanczosState
from pipeline.store.records import decode_lanczos_state, decode_slice, encode_lanczos_state, encode_slice
from pipeline.store.staging import StagingWriter

log = logging.getLogger(__name__)

MIN_INTERVAL_SECONDS = 5.0
# Saving may take this fraction of the time of the work that it saves.
MAX_TIME_FRACTION = 0.05
CHUNK_ENTRIES = 1 << 23
_RECORD_FILE = "state.json"


class SliceCheckpoint:
    """Each save adds the new rows as immutable chunks, and then a record that lists all chunks."""

    def __init__(self, staging: StagingWriter, spectrum_slice: Slice) -> None:
        self._staging, self._slice, self._directory = staging, spectrum_slice, staging.checkpoints / spectrum_slice.name
        # The saved basis: its restart count, its number of rows, and each chunk with its first row and node.
        self._restart_count = self._saved_row_count = 0
        self._chunks: list[tuple[int, int, dict[str, Any]]] = []
        self._saved_at = time.monotonic()
        # The totals of all saves. They start from an estimate, so that one slow save does not delay all later ones.
        self._seconds, self._bytes = 0.1 if self._directory.is_local else 2.0, 2e8

    def estimate_completed_fraction(self) -> float:
        """Return the fraction of the slice's work that the checkpoint holds.

        A slice spends about 65% of its time on Lanczos steps, 20% on Ritz vectors, and the rest on checks.
        """
        record = self._read_record()
        if record is None:
            return 0
        state = record["state"]
        return 0.85 if state["finished"] else 0.65 * min(state["taken"] / max(self._slice.estimated_vector_count, 1), 1)

    def restore_state(self, rows: Array, backend: Backend) -> LanczosState | None:
        if (record := self._read_record()) is None:
            return None
        try:
            arrays = [np.array(self._read_chunk(chunk_record)) for chunk_record in record["arrays"]]
            for row, node, chunk_record in record["chunks"]:
                count, nodes = chunk_record["shape"]
                rows[row : row + count, node : node + nodes] = backend.xp.asarray(self._read_chunk(chunk_record))
                self._directory.evict_from_cache(chunk_record["name"])
        except CorruptDataError as error:
            log.warning("%s That slice will be restarted.", error)
            return None
        state = decode_lanczos_state(record["state"], arrays)
        self._restart_count, self._saved_row_count, self._chunks = (
            state.restart_count,
            state.filled_count + state.block_size,
            record["chunks"],
        )
        self._saved_at = time.monotonic()
        return state

    def save_state_if_due(self, state: LanczosState, rows: Array, backend: Backend) -> None:
        if state.restart_count != self._restart_count:
            self._restart_count, self._saved_row_count, self._chunks = state.restart_count, 0, []
        started, byte_count = time.monotonic(), rows[self._saved_row_count :].size * rows.dtype.itemsize
        interval = max(MIN_INTERVAL_SECONDS, byte_count * self._seconds / self._bytes / MAX_TIME_FRACTION)
        if started - self._saved_at < interval:
            return
        if self._directory.get_free_bytes() > byte_count + self._staging.reserved_bytes:
            try:
                self._save_state(state, rows, backend)
                self._seconds, self._bytes = self._seconds + time.monotonic() - started, self._bytes + byte_count
            except OSError as error:
                # The slice's result may still fit where its basis does not.
                log.warning("A slice continues without checkpoints: %s", error)
                self._seconds = np.inf
                with suppress(OSError):
                    self._directory.remove()
        self._saved_at = time.monotonic()

    def _save_state(self, state: LanczosState, rows: Array, backend: Backend) -> None:
        self._staging.validate_lease()
        nodes = min(rows.shape[1], CHUNK_ENTRIES)
        count = CHUNK_ENTRIES // nodes

        def write_part(corner: tuple[int, int]) -> tuple[int, int, dict[str, Any]]:
            row, node = corner
            return row, node, self._write_chunk(backend.to_host(rows[row : row + count, node : node + nodes]))

        corners = product(range(self._saved_row_count, len(rows), count), range(0, rows.shape[1], nodes))
        self._chunks += map_in_threads(write_part, corners)
        self._saved_row_count = len(rows)
        scalars, matrices = encode_lanczos_state(state)
        arrays = list(map(self._write_chunk, matrices))
        record = {"slice": encode_slice(self._slice), "state": scalars, "arrays": arrays, "chunks": self._chunks}
        self._directory.write_record(_RECORD_FILE, record, durable=False)
        referenced_names = {
            chunk_record["name"] for chunk_record in (*arrays, *(chunk_record for *_, chunk_record in self._chunks))
        }
        for name in set(self._directory.list_sizes()) - referenced_names - {_RECORD_FILE}:
            self._directory.remove(name)
        # If the power fails first, the checksums restart the slice. A checkpoint is seldom read, so it is not cached.
        self._directory.start_sync(evicts=True)

    def _read_record(self) -> dict[str, Any] | None:
        record = self._directory.read_record(_RECORD_FILE)
        return record if record and decode_slice(record["slice"]) == self._slice else None

    def _write_chunk(self, array: np.ndarray) -> dict[str, Any]:
        crc = self._directory.write_chunk(name := uuid.uuid4().hex, array)
        return {"name": name, "shape": array.shape, "dtype": array.dtype.name, "crc": crc}

    def _read_chunk(self, chunk_record: dict[str, Any]) -> np.ndarray:
        return self._directory.read_chunk(
            chunk_record["name"], tuple(chunk_record["shape"]), np.dtype(chunk_record["dtype"]), chunk_record["crc"]
        )
