"""The XOR of a store's eigenvector chunks, from which any one of them can be rebuilt bit for bit."""

import logging

import numpy as np

from pipeline.common.storage import CorruptDataError, StorageDirectory, compute_checksum
from pipeline.store.format import PARITY_FILE, get_chunk_name
from pipeline.store.reader import Store

log = logging.getLogger(__name__)

# A smaller store is quick to recompute, and parity would enlarge it by too large a fraction.
MIN_CHUNK_COUNT = 4


def add_to_parity(parity: np.ndarray, chunk: np.ndarray) -> None:
    """XOR `chunk` into `parity`, in place."""
    np.bitwise_xor(parity.view(np.uint32), chunk.view(np.uint32), out=parity.view(np.uint32))


def open_and_repair_store(directory: StorageDirectory) -> Store:
    """Return the store in `directory`, with every checksum verified.

    One corrupt chunk is rebuilt. More corruption raises CorruptDataError.
    """
    store = Store(directory, check_sizes=False)
    try:
        store.verify_checksums()
    except CorruptDataError:
        _rebuild_chunk(store)
        store.verify_checksums()
    return store


def _rebuild_chunk(store: Store) -> None:
    """Rebuild the only corrupt chunk of `store`. Concurrent processes write the same bytes, so no lease is needed."""
    checksums, shape = store.attributes.checksums, (store.chunk_rows, len(store.eigenvalues))
    if "parity" not in checksums:
        return
    files = {get_chunk_name(number): crc for number, crc in enumerate(checksums["eigenvectors"])}
    files[PARITY_FILE] = checksums["parity"]
    rebuilt, corrupt_names = np.zeros(shape, store.dtype), []
    for name, crc in files.items():
        try:
            add_to_parity(rebuilt, store.directory.read_chunk(name, shape, store.dtype, crc))
        except CorruptDataError:
            corrupt_names.append(name)
    if len(corrupt_names) != 1 or compute_checksum(rebuilt) != files[corrupt_names[0]]:
        return
    store.directory.write_chunk(corrupt_names[0], rebuilt)
    (store.directory / "eigenvectors").sync()
    log.warning("%s/%s was corrupt, and has been rebuilt from the other chunks.", store.directory, corrupt_names[0])
