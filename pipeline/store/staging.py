"""The staging area of an unfinished store: its plan, and the immutable results of the slices so far."""

import logging
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from pipeline.common.lease import WriterLease, validate_lease
from pipeline.common.storage import CorruptDataError, StorageDirectory
from pipeline.common.thread_pool import map_in_threads
from pipeline.solver.datatypes.request import Request
from pipeline.solver.datatypes.slices import EigenpairBlock, Slice, SliceResult
from pipeline.store.records import Record, decode_request, decode_slice, encode_request, encode_slice

log = logging.getLogger(__name__)

STAGING_DIRECTORY = ".staging"
_LEASE_DIRECTORY = "claim"


@dataclass(frozen=True)
class StagedVectors:
    """A block of vectors, split by nodes into chunks so that any range of nodes can be read back."""

    directory: StorageDirectory
    name: str
    count: int
    n: int
    dtype: str
    stride: int
    checksums: list[int]

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        begin, end, _ = index[1].indices(self.n)
        if end - begin <= self.stride - begin % self.stride:
            return self.read_chunk(begin // self.stride)[index[0], begin % self.stride :][:, : end - begin]
        # One chunk at a time, since mapped pages count as this process's memory.
        block = np.empty((len(range(self.count)[index[0]]), end - begin), self.dtype)
        for first in range(begin - begin % self.stride, end, self.stride):
            low, high = max(first, begin), min(first + self.stride, end)
            block[:, low - begin : high - begin] = self[index[0], low:high]
        return block

    def read_chunk(self, number: int) -> np.ndarray:
        """Return all vectors at the nodes of chunk `number`."""
        shape = self.count, min(self.stride, self.n - number * self.stride)
        return self.directory.read_chunk(f"{self.name}/{number}", shape, np.dtype(self.dtype), self.checksums[number])


def _get_staged_vectors(slice_result: SliceResult) -> list[StagedVectors]:
    return [cast(StagedVectors, pair_block.vectors) for pair_block in slice_result.pair_blocks]


def encode_slice_result(slice_result: SliceResult) -> Record:
    """Return the JSON record of `slice_result`, whose vectors must be staged."""
    blocks = [
        {
            "values": pair_block.values.tolist(),
            "residuals": pair_block.residuals.tolist(),
            "vectors": {
                "name": vectors.name,
                "count": vectors.count,
                "n": vectors.n,
                "dtype": vectors.dtype,
                "stride": vectors.stride,
                "checksums": vectors.checksums,
            },
        }
        for pair_block, vectors in zip(slice_result.pair_blocks, _get_staged_vectors(slice_result), strict=True)
    ]
    return {
        "top": slice_result.top,
        "low": slice_result.low,
        "high": slice_result.high,
        "tol": slice_result.tol,
        "bundles": blocks,
    }


def decode_slice_result(record: Record, directory: StorageDirectory) -> SliceResult:
    """Return the slice result that `record` encodes, with its vectors under `directory`."""
    pair_blocks = []
    for block in record["bundles"]:
        fields = (block["vectors"][key] for key in ("name", "count", "n", "dtype", "stride", "checksums"))
        pair_blocks.append(
            EigenpairBlock(np.array(block["values"]), np.array(block["residuals"]), StagedVectors(directory, *fields))
        )
    return SliceResult(record["top"], record["low"], record["high"], record["tol"], pair_blocks)


@dataclass(frozen=True)
class StagingArea:
    """The unfinished data of the store at `store`."""

    store: StorageDirectory

    @property
    def directory(self) -> StorageDirectory:
        return self.store / STAGING_DIRECTORY

    @property
    def results(self) -> StorageDirectory:
        return self.directory / "pieces"

    @property
    def checkpoints(self) -> StorageDirectory:
        return self.directory / "checkpoints"

    def read_result(self, name: str) -> SliceResult:
        """Return the result of the slice `name`."""
        record = self.results.read_record(f"{name}.json")
        if record is None:
            raise CorruptDataError(f"The record of the slice {name} in {self.directory} is missing or corrupt.")
        return decode_slice_result(record, self.directory / "vectors")

    def list_result_names(self) -> list[str]:
        """Return the names of the solved slices."""
        return sorted(name.removesuffix(".json") for name in self.results.list_sizes() if name.endswith(".json"))

    def read_results(self) -> list[SliceResult]:
        """Return the slice results whose records are valid, without reading their vectors."""
        return [self.read_result(name) for name in self.list_result_names() if self.results.read_record(f"{name}.json")]

    def recover_results(self, keep_results: bool) -> list[SliceResult]:
        """Return the uncorrupted slice results of earlier runs, or none unless `keep_results`.

        Delete all other vectors.
        """
        if not keep_results:
            self.results.remove()
            self.checkpoints.remove()
        slice_results, referenced_names = [], set()
        for name in self.list_result_names():
            try:
                slice_result = self.read_result(name)
                staged = _get_staged_vectors(slice_result)
                for vectors in staged:
                    for number in range(len(vectors.checksums)):
                        vectors.read_chunk(number)
            except CorruptDataError as error:
                log.warning("%s That slice will be computed again.", error)
                self.results.remove(f"{name}.json")
                continue
            slice_results.append(slice_result)
            referenced_names |= {vectors.name for vectors in staged}
        for name in set((self.directory / "vectors").list_sizes()) - referenced_names:
            (self.directory / "vectors").remove(name)
        return slice_results

    def create_lease(self) -> WriterLease:
        """Return the writer's lease on this staging area, not yet acquired."""
        return WriterLease(self.directory / _LEASE_DIRECTORY)

    def remove(self, lease: WriterLease) -> None:
        """Delete the staging area. The plan and `lease` go last, so that an interrupted removal is detected."""
        for name in sorted(set(self.directory.list_sizes()) - {_LEASE_DIRECTORY}, key=lambda name: name == "plan.json"):
            self.directory.remove(name)
        lease.stop_renewing()
        # A waiting job may be acquiring the lease right now. It will find the store finished, and remove the rest.
        with suppress(OSError):
            self.directory.remove()

    def read_plan(self) -> dict[str, Any] | None:
        """Return the record of the saved plan, or None."""
        return self.directory.read_record("plan.json")

    def read_unfinished_slices(self, request: Request) -> list[Slice]:
        """Return the unsolved slices of the saved plan, if that was made for `request`."""
        plan, solved_names = self.read_plan(), self.list_result_names()
        slices = map(decode_slice, plan["slices"]) if plan and decode_request(plan["request"]) == request else []
        return [spectrum_slice for spectrum_slice in slices if spectrum_slice.name not in solved_names]

    def write_plan(self, fingerprint: str, request: Request, slices: list[Slice]) -> None:
        """Save the plan of `slices` for `fingerprint` and `request`. The checkpoints of other slices are deleted."""
        for name in set(self.checkpoints.list_sizes()) - {spectrum_slice.name for spectrum_slice in slices}:
            self.checkpoints.remove(name)
        plan = {
            "fingerprint": fingerprint,
            "request": encode_request(request),
            "slices": list(map(encode_slice, slices)),
        }
        self.directory.write_record("plan.json", plan | {"names": [spectrum_slice.name for spectrum_slice in slices]})


@dataclass(frozen=True)
class StagingWriter(StagingArea):
    """Adds slice results to a staging area, in chunks of `stride` nodes.

    With a `lease_number`, nothing is written once another process holds the lease, because workers may outlive their
    driver. Checkpoints leave `reserved_bytes` of the disk free.
    """

    stride: int
    lease_number: int | None = None
    reserved_bytes: float = 0

    def write_vectors(self, block: np.ndarray) -> StagedVectors:
        """Write the rows of `block`, and return a handle that reads them."""
        self.validate_lease()
        directory, name, n = self.directory / "vectors", uuid.uuid4().hex, block.shape[1]
        checksums = map_in_threads(
            lambda first: directory.write_chunk(
                f"{name}/{first // self.stride}", block[:, first : first + self.stride]
            ),
            range(0, n, self.stride),
        )
        (directory / name).start_sync()
        return StagedVectors(directory, name, len(block), n, block.dtype.name, self.stride, checksums)

    def commit_result(self, name: str, slice_result: SliceResult) -> None:
        """Record `slice_result` under `name`. Until then, the vectors that `write_vectors` wrote are not used."""
        for vectors in _get_staged_vectors(slice_result):
            (vectors.directory / vectors.name).sync()
        self.validate_lease()
        self.results.write_record(f"{name}.json", encode_slice_result(slice_result))
        self.checkpoints.remove(name)

    def validate_lease(self) -> None:
        """Raise StoreError if another writer has acquired the lease."""
        if self.lease_number is not None:
            validate_lease(self.directory / _LEASE_DIRECTORY, self.lease_number)
