"""The existing content of a store's location, and whether it may be overwritten."""

import logging
import re
from dataclasses import dataclass

from pipeline.common.errors import Parameter, StoreError
from pipeline.common.storage import CorruptDataError, StorageDirectory
from pipeline.store.catalogue import StoreKey
from pipeline.store.format import ARRAYS, FORMAT, FORMAT_VERSION, ROOT_FILE, StoreAttributes, has_format_marker
from pipeline.store.parity import open_and_repair_store
from pipeline.store.reader import Spectrum, Store
from pipeline.store.records import decode_request
from pipeline.store.staging import STAGING_DIRECTORY, StagingArea

log = logging.getLogger(__name__)


def validate_store_directory(directory: StorageDirectory, format_name: str, arrays: tuple[str, ...]) -> bool:
    """Raise StoreError unless `directory` is empty, or holds a store of `format_name` with these `arrays`.

    Returns whether it has a root file.
    """
    if directory.fs.isfile(directory.path):
        raise StoreError(f"{directory} is a file. Choose another ", Parameter("store"), ".")
    names, has_root = (
        {name for name in directory.list_sizes() if not name.endswith(".partial")},
        has_format_marker(directory, format_name),
    )
    if not has_root and (names - {STAGING_DIRECTORY, ROOT_FILE, *arrays} if STAGING_DIRECTORY in names else names):
        raise StoreError(
            f"{directory} is not empty, and is not a spectrum store of this kind. Choose another ",
            Parameter("store"),
            ".",
        )
    return has_root


@dataclass(frozen=True)
class Destination:
    """The `directory` to which the store of `key` is written."""

    directory: StorageDirectory
    key: StoreKey
    # Whether the user named the location. A default location is named after the store that belongs there.
    is_explicit: bool
    overwrite: bool

    def open_spectrum(self) -> Spectrum:
        """Return all pairs of the finished store."""
        return Store(self.directory).select_all()

    def find_finished_spectrum(self) -> Spectrum | None:
        """Return the store's pairs if it was made for this request and is uncorrupted or repairable, or None."""
        if self.overwrite or not self._holds_request():
            return None
        try:
            return open_and_repair_store(self.directory).select_all()
        except CorruptDataError as error:
            log.warning("%s It will be computed again.", error.__cause__)
            return None

    def is_resumable(self) -> bool:
        """Return whether the staged slice results are of this graph and operator. They suit any such request."""
        plan = StagingArea(self.directory).read_plan()
        staged_problem = plan and (plan["fingerprint"], decode_request(plan["request"]).operator)
        return staged_problem == (self.key.fingerprint, self.key.request.operator)

    def has_leftover_staging(self) -> bool:
        """Return whether the job that finished this store was killed before it removed the staging area."""
        plan = StagingArea(self.directory).read_plan()
        return plan is not None and self.is_resumable() and decode_request(plan["request"]) == self.key.request

    def validate_destination(self) -> None:
        """Raise StoreError if the directory holds other files or, unless `overwrite`, another store."""
        directory, attributes = self.directory, self._read_attributes()
        has_root = validate_store_directory(directory, FORMAT, ARRAYS)
        conflict = None
        if attributes is not None and not self._holds_request():
            request = attributes.request
            conflict = f"another spectrum ({attributes.graph['name']}, k = {request.k}, k_top = {request.k_top}, "
            conflict += f"tol = {request.tol:g}, seed = {request.seed}, {request.operator})"
        elif attributes is None and has_root and (self.is_explicit or self._is_from_later_release()):
            conflict = "a store whose attributes are corrupt, or of a later release"
        elif StagingArea(directory).read_plan() is not None and not self.is_resumable():
            conflict = "unfinished work on another graph or operator"
        if conflict and not self.overwrite:
            raise StoreError(
                f"{directory} holds {conflict}. Choose another ",
                Parameter("store"),
                ", or replace it with ",
                Parameter("overwrite"),
                ".",
            )

    def _is_from_later_release(self) -> bool:
        match = re.search(rb'"format_version": (\d+)', self.directory.read(ROOT_FILE))
        return match is not None and int(match[1]) > FORMAT_VERSION

    def _read_attributes(self) -> StoreAttributes | None:
        try:
            return StoreAttributes.read(self.directory)
        except StoreError:
            return None

    def _holds_request(self) -> bool:
        attributes = self._read_attributes()
        return attributes is not None and (attributes.graph["fingerprint"], attributes.request) == (
            self.key.fingerprint,
            self.key.request,
        )
