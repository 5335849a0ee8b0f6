"""The root of a finished store, and its attributes."""

import json
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL
from pipeline.common.errors import StoreError
from pipeline.common.storage import CorruptDataError, StorageDirectory, compute_checksum
from pipeline.solver.datatypes.request import Request
from pipeline.store.records import Record, decode_request, encode_request
from pipeline.store.staging import STAGING_DIRECTORY

FORMAT, COLLECTION_FORMAT = "specformer-spectrum", "specformer-collection"
# Version 2 adds other operators. A store of the normalised Laplacian stays at 1, so that earlier releases read it.
FORMAT_VERSION = 2
# A store is finished once this file exists. It is written last.
ROOT_FILE = "zarr.json"
PARITY_FILE = "eigenvectors/.parity"
ARRAYS = ("eigenvalues", "eigenvectors", "residuals", "node_ids", "graph")
# The attributes that `attributes_checksum` covers.
_ATTRIBUTE_KEYS = (
    "format", "format_version", "graph", "request", "tol", "dtype", "chunk_rows", "next_eigenvalue",
    "cuts_repeated_eigenvalue", "checksums", "provenance", "convention",
)  # fmt: skip
# Eigenvalues within this fraction of the tolerance count as equal. Their errors are second order in the residuals.
_REPEAT_FRACTION = 0.05


def get_repeat_tolerance(tol: float) -> float:
    """Return the distance within which eigenvalues count as equal, in a store with the tolerance `tol`."""
    return _REPEAT_FRACTION * min(tol, DEFAULT_TOL)


def get_chunk_name(number: int) -> str:
    """Return the path of eigenvector chunk `number` within a store."""
    return f"eigenvectors/c.{number}.0"


def compute_array_checksum(array: np.ndarray) -> int:
    """Return the CRC-32C of `array`, which holds numbers or strings."""
    is_numeric = array.dtype.kind in "iuf"
    return compute_checksum(np.ascontiguousarray(array) if is_numeric else "\0".join(array.tolist()).encode())


@dataclass(frozen=True)
class StoreAttributes:
    """The attributes of a spectrum store, which docs/store-format.md describes."""

    graph: dict[str, Any]
    request: Request
    tol: float
    dtype: str
    chunk_rows: int
    next_eigenvalue: dict[str, float | None]
    cuts_repeated_eigenvalue: dict[str, bool]
    checksums: dict[str, Any]
    provenance: dict[str, Any]
    convention: str

    def write(self, directory: StorageDirectory, array_metadata: dict[str, Any]) -> None:
        """Finish the store in `directory`, whose arrays have `array_metadata`."""
        write_root(directory, encode_attributes(self), array_metadata)

    @staticmethod
    def read(directory: StorageDirectory) -> "StoreAttributes":
        """Return the attributes of the store in `directory`."""
        return decode_attributes(read_root(directory, FORMAT, FORMAT_VERSION, _ATTRIBUTE_KEYS))


def encode_attributes(attributes: StoreAttributes) -> Record:
    """Return the JSON record of `attributes`, with the format's name and version."""
    return {
        "graph": attributes.graph,
        "request": encode_request(attributes.request),
        "tol": attributes.tol,
        "dtype": attributes.dtype,
        "chunk_rows": attributes.chunk_rows,
        "next_eigenvalue": attributes.next_eigenvalue,
        "cuts_repeated_eigenvalue": attributes.cuts_repeated_eigenvalue,
        "checksums": attributes.checksums,
        "provenance": attributes.provenance,
        "convention": attributes.convention,
        "format": FORMAT,
        "format_version": 1 if attributes.request.operator == DEFAULT_OPERATOR else FORMAT_VERSION,
    }


def decode_attributes(record: Record) -> StoreAttributes:
    """Return the attributes that `record` encodes."""
    return StoreAttributes(
        graph=record["graph"],
        request=decode_request(record["request"]),
        tol=record["tol"],
        dtype=record["dtype"],
        chunk_rows=record["chunk_rows"],
        next_eigenvalue=record["next_eigenvalue"],
        cuts_repeated_eigenvalue=record["cuts_repeated_eigenvalue"],
        checksums=record["checksums"],
        provenance=record["provenance"],
        convention=record["convention"],
    )


def write_root(directory: StorageDirectory, attributes: dict[str, Any], array_metadata: dict[str, Any]) -> None:
    """Finish the store in `directory` with `attributes`, and with `array_metadata`, which xarray expects there."""
    # The format's name comes first, so that even a truncated file can be recognised.
    attributes = {"format": attributes["format"]} | attributes
    attributes["attributes_checksum"] = _compute_attributes_checksum(attributes)
    consolidated = {"kind": "inline", "must_understand": False, "metadata": array_metadata}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated}
    directory.write(ROOT_FILE, json.dumps(root, indent=1).encode())


def read_root(
    directory: StorageDirectory, format_name: str, format_version: int, names: Iterable[str]
) -> dict[str, Any]:
    """Return the attributes `names` of the store in `directory`, of `format_name` and at most `format_version`."""
    try:
        attributes = json.loads(directory.read(ROOT_FILE))["attributes"]
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        attributes = {}
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptDataError(f"{directory}/{ROOT_FILE} cannot be parsed.") from error
    if attributes.get("format") == COLLECTION_FORMAT != format_name:
        raise StoreError(f"{directory} holds a collection's spectra. This needs the store of a single graph.")
    if attributes.get("format") != format_name:
        if STAGING_DIRECTORY in directory.list_sizes():
            raise StoreError(f"{directory} is unfinished. Run its pipeline.spectra command again to finish it.")
        raise StoreError(
            f"There is no spectrum store at {directory}. Check the path, or make one with pipeline.spectra."
        )
    if attributes.get("format_version") not in range(1, format_version + 1):
        raise StoreError(f"{directory} has format version {attributes.get('format_version')}. Upgrade to read it.")
    # Users may add attributes of their own.
    known_attributes = {name: attributes.get(name) for name in names}
    if attributes.get("attributes_checksum") != _compute_attributes_checksum(known_attributes):
        raise CorruptDataError(f"The attributes of {directory} do not match their checksum.")
    return known_attributes


def is_store_finished(location: str | Path) -> bool:
    """Return whether `location` has a root file, which a store gets last."""
    return ROOT_FILE in StorageDirectory(location).list_sizes()


def has_format_marker(directory: StorageDirectory, format_name: str) -> bool:
    """Return whether the root file in `directory` names `format_name`, even if the file is corrupt."""
    return directory.fs.isfile(
        f"{directory.path}/{ROOT_FILE}"
    ) and f'"format": "{format_name}"'.encode() in directory.read(ROOT_FILE)


def collect_provenance(device: str) -> dict[str, str]:
    """Return the time, `device` and the library versions, for a store's attributes."""
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device,
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "scipy", "numba")},
    }


@contextmanager
def add_corruption_remedy() -> Iterator[None]:
    """Add the remedy to a CorruptDataError that is raised inside the context."""
    try:
        yield
    except CorruptDataError as error:
        raise CorruptDataError(f"The store is corrupt: {error} Run its pipeline.spectra command again.") from error


def _compute_attributes_checksum(attributes: dict[str, Any]) -> int:
    return compute_checksum(json.dumps(attributes, sort_keys=True).encode())
