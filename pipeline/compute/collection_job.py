"""From a collection to its finished store."""

import logging
from pathlib import Path

from pipeline.backends.registry import create_backend
from pipeline.common.defaults import DEFAULT_OPERATOR, LaplacianName
from pipeline.common.errors import InputError, Parameter, StoreError
from pipeline.common.locations import get_stores_root
from pipeline.common.resources import INTERPRETER_BYTES, Resources, resolve_memory_budget
from pipeline.common.storage import CorruptDataError, StorageDirectory
from pipeline.common.text import format_size
from pipeline.graphs.collection import GraphCollection
from pipeline.solver.batched import decompose_collection
from pipeline.store.catalogue import format_store_name
from pipeline.store.collection_store import COLLECTION_ARRAYS, CollectionStore, write_collection_store
from pipeline.store.destination import validate_store_directory
from pipeline.store.format import COLLECTION_FORMAT
from pipeline.store.staging import StagingArea

log = logging.getLogger(__name__)


def validate_collection_operator(operator: LaplacianName) -> None:
    """Raise InputError if `operator` has been chosen, because a collection has only the graph-level model's."""
    if operator != DEFAULT_OPERATOR:
        raise InputError(Parameter("operator", operator), " applies to a single graph, not to a collection. Remove it.")


class CollectionJob:
    """The computation of the store of `collection` at `output_location`, within `resources`.

    It takes seconds, so it runs in this process, and is restarted instead of resumed.
    """

    def __init__(
        self,
        collection: GraphCollection,
        resources: Resources,
        output_location: str | Path | None = None,
        overwrite: bool = False,
    ) -> None:
        self.collection, self._resources, self._overwrite, self._is_explicit = (
            collection,
            resources,
            overwrite,
            output_location is not None,
        )
        self.directory = StorageDirectory(
            output_location
            or f"{get_stores_root()}/{format_store_name(collection.name, collection.fingerprint)}-all.zarr"
        )
        self.store_bytes = 4 * collection.pair_starts[-1] + 8 * collection.node_starts[-1] + 8 * len(collection.edges)
        self.memory = INTERPRETER_BYTES + 2 * self.store_bytes

    def find_existing_store(self) -> CollectionStore | None:
        """Return the finished, uncorrupted store at the location, or None if it has to be computed."""
        if not validate_store_directory(self.directory, COLLECTION_FORMAT, COLLECTION_ARRAYS) or self._overwrite:
            return None
        store = None
        try:
            store = CollectionStore(self.directory)
            if (stored := store.attributes["collection"])["fingerprint"] != self.collection.fingerprint:
                raise StoreError(
                    f"{self.directory} holds another collection ({stored['name']}, {stored['graphs']:,} graphs). "
                    "Choose another ",
                    Parameter("store"),
                    ", or replace it with ",
                    Parameter("overwrite"),
                    ".",
                )
            store.verify_checksums()
        except CorruptDataError as error:
            if self._is_explicit and store is None:
                raise StoreError(
                    f"{error.__cause__} Choose another ",
                    Parameter("store"),
                    ", or replace it with ",
                    Parameter("overwrite"),
                    ".",
                ) from error
            log.warning("%s It will be computed again.", error.__cause__)
            return None
        return store

    def run(self) -> CollectionStore:
        """Compute the store unless another process has done so, and return it."""
        validate_store_directory(self.directory, COLLECTION_FORMAT, COLLECTION_ARRAYS)
        if StagingArea(self.directory).read_plan() and not self._overwrite:
            raise StoreError(
                f"{self.directory} holds the unfinished store of a single graph. Choose another ",
                Parameter("store"),
                ".",
            )
        if self.memory > (available_bytes := resolve_memory_budget(self._resources.memory)):
            raise InputError(
                f"{self.collection.name} needs {format_size(self.memory)}, but has {format_size(available_bytes)}. "
                "Raise ",
                Parameter("memory"),
                ".",
            )
        device, staging = create_backend(self._resources.device), StagingArea(self.directory)
        with staging.create_lease() as lease:
            if not self.find_existing_store():
                write_collection_store(
                    self.directory,
                    self.collection,
                    decompose_collection(self.collection, device),
                    device.name,
                    lease.validate,
                )
            staging.remove(lease)
        return CollectionStore(self.directory)
