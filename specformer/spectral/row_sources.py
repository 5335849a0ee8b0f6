"""The sources of the rows of U: device memory, host memory, or the store."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from pipeline.store.local_copy import ensure_local_copy
from pipeline.store.reader import Spectrum

type Residence = Literal["device", "host", "streamed"]
# Node numbers, or None for all nodes.
type Nodes = np.ndarray | None
# A block's position in the list of nodes, and its rows.
type Block = tuple[slice | Tensor, Tensor]

BLOCK_ENTRIES = {"cpu": 3 << 20, "cuda": 48 << 20}
_CHUNKS_AHEAD, _MIN_VIEW_ROWS = 4, 16_384


class RowSource(Protocol):
    n: int
    count: int
    device: torch.device
    dtype: torch.dtype

    def iterate_blocks(self, nodes: Nodes, max_rows: int | None = None) -> Iterator[Block]:
        """Yield the rows of `nodes` in blocks of at most `max_rows`. A block is valid until the next is requested.

        If `nodes` is a list, the blocks follow its order.
        """


def open_rows(
    spectrum: Spectrum, device: torch.device, dtype: torch.dtype, residence: Residence, leading_nodes: Nodes
) -> RowSource:
    """Return the rows of `spectrum` on `device` in `dtype`, kept as `residence` says.

    Rows that are loaded into memory start with `leading_nodes`.
    """
    if residence == "streamed" and not spectrum.store.directory.is_local:
        spectrum = replace(spectrum, store=ensure_local_copy(spectrum.store))
    source: RowSource = StoreRows(spectrum, dtype, BLOCK_ENTRIES.get(device.type, BLOCK_ENTRIES["cuda"]))
    if residence != "streamed":
        source = TensorRows.load(source, device if residence == "device" else source.device, leading_nodes)
    return source if source.device.type == device.type else UploadedRows(source, device)


def _split_range(rows: int, *limits: int | None) -> Iterator[slice]:
    step = max(1, min(limit for limit in limits if limit is not None))
    return (slice(row, min(row + step, rows)) for row in range(0, rows, step))


class StoreRows:
    """Gathers each block from the store's chunks into one reused buffer, while the system reads the next chunks."""

    def __init__(self, spectrum: Spectrum, dtype: torch.dtype, entries: int) -> None:
        self.n, self.count, self.device, self.dtype = spectrum.store.n, spectrum.count, torch.device("cpu"), dtype
        self._spectrum = spectrum
        self._buffer = torch.empty(max(1, min(self.n, entries // self.count)), self.count, dtype=dtype)

    def iterate_blocks(self, nodes: Nodes, max_rows: int | None = None) -> Iterator[Block]:
        store = self._spectrum.store
        chunk_numbers, offsets = np.divmod(np.arange(self.n) if nodes is None else nodes, store.chunk_rows)
        chunks_to_prefetch = iter(np.unique(chunk_numbers).tolist())
        loaded_number, chunk, prefetched_number = -1, torch.empty(0), -1
        for part in _split_range(len(chunk_numbers), len(self._buffer), max_rows):
            block = self._buffer[: part.stop - part.start]
            for number in np.unique(chunk_numbers[part]).tolist():
                while (
                    prefetched_number < number + _CHUNKS_AHEAD
                    and (prefetched_number := next(chunks_to_prefetch, self.n + _CHUNKS_AHEAD)) < self.n
                ):
                    store.prefetch_chunk(prefetched_number)
                if number != loaded_number:
                    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it is read-only
                        loaded_number, chunk = number, torch.from_numpy(self._spectrum.read_chunk(number))
                indices = np.flatnonzero(chunk_numbers[part] == number)
                rows = chunk[_convert_to_index(offsets[part][indices], self.device)]
                target = _convert_to_index(indices, self.device)
                block[target] = rows if isinstance(target, slice) else rows.to(self.dtype)
            yield part, block


class TensorRows:
    """All rows in one tensor, whose row i belongs to node `order[i]`."""

    def __init__(self, rows: Tensor, order: Nodes = None) -> None:
        (self.n, self.count), self.device, self.dtype = rows.shape, rows.device, rows.dtype
        self._rows = rows
        self._order = None if order is None else torch.tensor(order, device=self.device)
        self._positions = np.arange(self.n) if order is None else np.argsort(order)

    @staticmethod
    def load(source: RowSource, device: torch.device, leading_nodes: Nodes) -> "TensorRows":
        """Return all rows of `source` on `device`, starting with `leading_nodes`."""
        order = None
        if leading_nodes is not None:
            # A node that is listed twice goes where it is listed first.
            listed = np.concatenate([leading_nodes, np.arange(source.n)])
            order = listed[np.sort(np.unique(listed, return_index=True)[1])]
        loaded = TensorRows(torch.empty(source.n, source.count, dtype=source.dtype, device=device), order)
        positions = torch.tensor(loaded._positions, device=device)
        for part, block in source.iterate_blocks(None):
            loaded._rows.index_copy_(0, positions[part], block.to(device))
        return loaded

    def iterate_blocks(self, nodes: Nodes, max_rows: int | None = None) -> Iterator[Block]:
        index = slice(0, self.n) if nodes is None else _convert_to_index(self._positions[nodes], self.device)
        rows = self._rows[index] if isinstance(index, slice) else None
        limit = BLOCK_ENTRIES.get(self.device.type, BLOCK_ENTRIES["cuda"]) // max(self.count, 1)
        if rows is not None:
            # Contiguous rows need no copy, and are fastest to multiply in long blocks, on a GPU all at once.
            limit = max(limit, _MIN_VIEW_ROWS) if rows.is_cpu else self.n
        for part in _split_range(self.n if nodes is None else len(nodes), limit, max_rows):
            target = self._order[part] if nodes is None and self._order is not None else part
            yield target, self._rows[index[part]] if rows is None else rows[part]  # type: ignore[index]


class UploadedRows:
    """Uploads the blocks of `source` to `device` through two pinned buffers and a copy stream, overlapping compute."""

    def __init__(self, source: RowSource, device: torch.device) -> None:
        self.n, self.count, self.device, self.dtype = source.n, source.count, device, source.dtype
        self._source, self._stream = source, torch.cuda.Stream(device)
        shape = 2, max(1, min(self.n, BLOCK_ENTRIES["cuda"] // self.count)), self.count
        self._pinned = torch.empty(shape, dtype=self.dtype, pin_memory=True)
        self._device_buffers = torch.empty(shape, dtype=self.dtype, device=device).unbind()
        self._copied, self._consumed = ([torch.cuda.Event(), torch.cuda.Event()] for _ in range(2))

    def iterate_blocks(self, nodes: Nodes, max_rows: int | None = None) -> Iterator[Block]:
        compute = torch.cuda.current_stream(self.device)
        # Kernels from the previous pass may still be reading either buffer.
        self._stream.wait_stream(compute)
        for block_number, (part, block) in enumerate(
            self._source.iterate_blocks(nodes, min(max_rows or self.n, self._pinned.shape[1]))
        ):
            slot = block_number % 2
            pinned, uploaded = self._pinned[slot, : len(block)], self._device_buffers[slot][: len(block)]
            self._copied[slot].synchronize()
            pinned.copy_(block)
            self._stream.wait_event(self._consumed[slot])
            with torch.cuda.stream(self._stream):
                uploaded.copy_(pinned, non_blocking=True)
                target = part if isinstance(part, slice) else part.to(self.device, non_blocking=True)
            self._copied[slot].record(self._stream)
            compute.wait_event(self._copied[slot])
            if isinstance(target, Tensor):
                target.record_stream(compute)
            yield target, uploaded
            self._consumed[slot].record(compute)


def _convert_to_index(rows: np.ndarray, device: torch.device) -> slice | Tensor:
    """Return `rows` as a slice if they are consecutive, which avoids a copy, and otherwise as a tensor on `device`."""
    if len(rows) and (np.diff(rows) == 1).all():
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return torch.tensor(rows, device=device)
