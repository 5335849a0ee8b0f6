"""The arrays of a store, against the Zarr package."""

import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec

from pipeline.common.storage import StorageDirectory
from pipeline.store import arrays
from pipeline.store.format import compute_array_checksum

VALUES = [np.arange(7, dtype=np.int32), np.linspace(0, 1, 6), np.array(["a", "", "né", "b"], object), np.zeros(0, int)]


@pytest.mark.parametrize("values", VALUES)
def test_zarr_reads_our_arrays_and_we_read_zarrs(values, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ENTRIES", 3)
    arrays.ArrayWriter(StorageDirectory("ours")).write_array("group/values", values, "entry")
    assert zarr.open_group("ours/group", mode="r")["values"][:].tolist() == values.tolist()

    options = {"compressors": Crc32cCodec(), "chunk_key_encoding": {"name": "default", "separator": "."}}
    dtype = str if values.dtype == object else values.dtype
    zarr.create_array("zarrs/values", shape=values.shape, dtype=dtype, chunks=(3,), **options)[:] = values
    read_values = arrays.read_array(StorageDirectory("zarrs"), "values", compute_array_checksum(values))
    assert (read_values.tolist(), read_values.dtype) == (values.tolist(), values.dtype)
