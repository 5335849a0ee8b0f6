"""A store's arrays in Zarr's format 3: uncompressed chunks, each followed by its CRC-32C.

The Zarr package reads them, but importing it would be a third of the time of a small command.
"""

__lazy_modules__ = ["numcodecs"]

import json
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from pipeline.common.storage import CorruptDataError, StorageDirectory, compute_checksum
from pipeline.store.format import ROOT_FILE, compute_array_checksum

_CHUNK_ENTRIES = 1 << 22


class ArrayWriter:
    """Writes arrays into a `store` that has no root file yet, and collects the metadata for that file."""

    def __init__(self, store: StorageDirectory) -> None:
        self._store = store
        self.metadata: dict[str, Any] = {}
        self.checksums: dict[str, Any] = {}

    def create_array(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...], *dimensions: str
    ) -> None:
        """Write the metadata of an array `name` with this `shape`, `dtype`, `chunks` and `dimensions`."""
        if group := name.rpartition("/")[0]:
            self._write_metadata(group, {"node_type": "group"})
        is_numeric = dtype.kind in "iuf"
        codec, settings = ("bytes", {"endian": "little"}) if is_numeric else ("vlen-utf8", {})
        metadata = {
            "node_type": "array",
            "shape": list(shape),
            "data_type": dtype.name if is_numeric else "string",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            # Other readers take a missing chunk for the fill value, which must therefore not look like data.
            "fill_value": "NaN" if dtype.kind == "f" else 0 if is_numeric else "",
            "codecs": [{"name": codec, "configuration": settings}, {"name": "crc32c"}],
            "dimension_names": list(dimensions),
        }
        self._write_metadata(name, metadata)

    def write_array(self, name: str, values: np.ndarray, dimension: str) -> None:
        """Write `values` as the array `name` along `dimension`, and record its checksum."""
        length, is_numeric = max(1, min(len(values), _CHUNK_ENTRIES)), values.dtype.kind in "iuf"
        self.create_array(name, values.shape, values.dtype, (length,), dimension)
        for number, first in enumerate(range(0, len(values), length)):
            # The last chunk is padded to the full length.
            chunk = np.zeros(length, values.dtype) if is_numeric else np.full(length, "", object)
            chunk[: len(values) - first] = values[first : first + length]
            content = chunk if is_numeric else np.frombuffer(VLenUTF8().encode(chunk), np.uint8)
            self._store.write_chunk(f"{name}/c.{number}", content)
        self.checksums[name] = compute_array_checksum(values)

    def _write_metadata(self, name: str, metadata: dict[str, Any]) -> None:
        metadata = metadata | {"zarr_format": 3, "attributes": {}}
        self._store.write(f"{name}/{ROOT_FILE}", json.dumps(metadata, indent=1).encode(), durable=False)
        self.metadata = dict(sorted((self.metadata | {name: metadata}).items()))


def read_array(store: StorageDirectory, name: str, crc: int) -> np.ndarray:
    """Return the one-dimensional array `name` of `store`, after checking it against `crc`."""
    try:
        metadata = json.loads(store.read(f"{name}/{ROOT_FILE}"))
        is_numeric, (length,) = (
            metadata["data_type"] != "string",
            metadata["chunk_grid"]["configuration"]["chunk_shape"],
        )
        array = np.empty(metadata["shape"], metadata["data_type"] if is_numeric else object)
        for number, first in enumerate(range(0, len(array), length)):
            content = store.read(f"{name}/c.{number}")
            content, checksum = content[:-4], int.from_bytes(content[-4:], "little")
            if compute_checksum(content) != checksum:
                raise ValueError(f"chunk {number} does not match its checksum")
            chunk = np.frombuffer(content, array.dtype) if is_numeric else VLenUTF8().decode(content)
            array[first : first + length] = chunk[: len(array) - first]
        is_valid = compute_array_checksum(array) == crc
    except (ValueError, TypeError, KeyError, MemoryError, FileNotFoundError) as error:
        raise CorruptDataError(f"{store}/{name} cannot be read ({error}).") from error
    if not is_valid:
        raise CorruptDataError(f"{store}/{name} does not match its checksum.")
    return array
