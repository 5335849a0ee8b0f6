"""The store of a collection: every eigenpair of every graph, concatenated."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.common.storage import StorageDirectory
from pipeline.graphs.collection import OPERATOR, GraphCollection
from pipeline.solver.batched import COLLECTION_TOL, CollectionSpectra
from pipeline.store.arrays import ArrayWriter, read_array
from pipeline.store.format import (
    COLLECTION_FORMAT,
    ROOT_FILE,
    add_corruption_remedy,
    collect_provenance,
    read_root,
    write_root,
)

COLLECTION_FORMAT_VERSION = 1
COLLECTION_ARRAYS = ("eigenvalues", "eigenvectors", "residuals", "sizes", "graphs")
_ATTRIBUTE_KEYS = ("format", "format_version", "collection", "operator", "tol", "checksums", "provenance")


class CollectionStore:
    """The finished store of a collection at `location`."""

    def __init__(self, location: str | Path | StorageDirectory) -> None:
        self.directory = location if isinstance(location, StorageDirectory) else StorageDirectory(location)
        with add_corruption_remedy():
            self.attributes = read_root(self.directory, COLLECTION_FORMAT, COLLECTION_FORMAT_VERSION, _ATTRIBUTE_KEYS)

    @cached_property
    def spectra(self) -> CollectionSpectra:
        return CollectionSpectra(*map(self._read_array, ("eigenvalues", "eigenvectors", "residuals")))

    def read_collection(self) -> GraphCollection:
        """Return the stored graphs."""
        sizes, counts, edges = map(self._read_array, ("sizes", "graphs/edge_counts", "graphs/edges"))
        return GraphCollection(self.attributes["collection"]["name"], sizes, counts, edges.reshape(-1, 2))

    def verify_checksums(self) -> None:
        """Read every array, and check it against its checksum. The spectra stay in memory."""
        _ = self.read_collection(), self.spectra

    def _read_array(self, name: str) -> np.ndarray:
        with add_corruption_remedy():
            return read_array(self.directory, name, self.attributes["checksums"][name])


def write_collection_store(
    directory: StorageDirectory,
    collection: GraphCollection,
    spectra: CollectionSpectra,
    device: str,
    validate_lease: Callable[[], None],
) -> None:
    """Write `collection` and its `spectra` to `directory`, recording `device` as provenance.

    `validate_lease` is called before anything is removed, and before the root file is written.
    """
    validate_lease()
    for name in (ROOT_FILE, *COLLECTION_ARRAYS):
        directory.remove(name)
    array_writer = ArrayWriter(directory)
    array_writer.write_array("eigenvalues", spectra.eigenvalues, "pair")
    array_writer.write_array("eigenvectors", spectra.eigenvectors, "entry")
    array_writer.write_array("residuals", spectra.residuals, "graph")
    array_writer.write_array("sizes", collection.sizes.astype(np.int32), "graph")
    array_writer.write_array("graphs/edge_counts", collection.edge_counts.astype(np.int32), "graph")
    array_writer.write_array("graphs/edges", collection.edges.astype(np.int32).ravel(), "end")
    for name in COLLECTION_ARRAYS:
        (directory / name).sync()
    summary = {"name": collection.name, "fingerprint": collection.fingerprint, "graphs": len(collection)}
    values = (
        COLLECTION_FORMAT,
        COLLECTION_FORMAT_VERSION,
        summary,
        OPERATOR,
        COLLECTION_TOL,
        array_writer.checksums,
        collect_provenance(device),
    )
    validate_lease()
    write_root(directory, dict(zip(_ATTRIBUTE_KEYS, values, strict=True)), array_writer.metadata)
