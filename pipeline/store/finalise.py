"""Turn a solution's staged vectors into a finished store, resumably."""

import threading
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from pipeline.common.progress import ProgressBar
from pipeline.common.storage import CorruptDataError, StorageDirectory, compute_checksum
from pipeline.common.thread_pool import map_in_threads
from pipeline.graphs.canonical import CONVENTIONS, Graph
from pipeline.solver.datatypes.request import Request
from pipeline.solver.solution import Solution
from pipeline.solver.workers import Workers
from pipeline.store import parity
from pipeline.store.arrays import ArrayWriter
from pipeline.store.format import (
    ARRAYS,
    PARITY_FILE,
    ROOT_FILE,
    StoreAttributes,
    collect_provenance,
    get_chunk_name,
    get_repeat_tolerance,
)
from pipeline.store.staging import StagingWriter


def finalise_store(
    workers: Workers,
    staging: StagingWriter,
    graph: Graph,
    request: Request,
    solution: Solution,
    device: str,
    max_chunk_bytes: int,
    spare_memory: float = 0,
) -> None:
    """Write `solution` for `request` on `graph` as the store of `staging`, with its root file last.

    `workers` write the eigenvectors, in several threads if they have `spare_memory`. `device` is recorded as
    provenance. Chunks have at most `max_chunk_bytes`.
    """
    store, pairs, dtype = staging.store, solution.pairs, solution.dtype
    chunk_rows = staging.stride
    while chunk_rows > 1 and chunk_rows * len(pairs) * dtype.itemsize > max_chunk_bytes:
        chunk_rows //= 2
    chunk_rows = min(chunk_rows, graph.n)
    # Chunks that an interrupted run wrote are kept only if they come from the very same pairs.
    identity = [compute_checksum(pairs.values), compute_checksum(pairs.residuals), chunk_rows, dtype.name]
    staging.validate_lease()
    store.remove(ROOT_FILE)
    if staging.directory.read_record("finalise.json") != identity:
        staging.directory.remove("finalise.json")
        for name in ARRAYS:
            store.remove(name)
        staging.directory.write_record("finalise.json", identity)

    checksums, array_writer = (
        _write_eigenvectors(workers, staging, solution, graph.n, chunk_rows, spare_memory),
        ArrayWriter(store),
    )
    array_writer.create_array("eigenvectors", (graph.n, len(pairs)), dtype, (chunk_rows, len(pairs)), "node", "pair")
    array_writer.write_array("eigenvalues", pairs.values, "pair")
    array_writer.write_array("residuals", pairs.residuals, "pair")
    array_writer.write_array("node_ids", graph.node_ids, "node")
    array_writer.write_array("graph/indptr", graph.adjacency.indptr, "row_start")
    array_writer.write_array("graph/indices", graph.adjacency.indices, "entry")
    if graph.is_weighted:
        array_writer.write_array("graph/weights", graph.adjacency.data, "entry")
    for name in ARRAYS:
        (store / name).sync()

    repeat_tolerance = get_repeat_tolerance(solution.tol)
    last = {"bottom": pairs.values[request.k - 1], "top": pairs.values[-request.k_top]}
    next_values = {"bottom": solution.next_above, "top": solution.next_below}
    staging.validate_lease()
    StoreAttributes(
        graph={"name": graph.name, "fingerprint": graph.fingerprint, "nodes": graph.n, "edges": graph.edge_count},
        request=request,
        tol=solution.tol,
        dtype=dtype.name,
        chunk_rows=chunk_rows,
        next_eigenvalue=next_values,
        cuts_repeated_eigenvalue={
            end: value is not None and bool(abs(value - last[end]) <= repeat_tolerance)
            for end, value in next_values.items()
        },
        checksums=array_writer.checksums | checksums,
        provenance=collect_provenance(device),
        convention=CONVENTIONS[request.operator],
    ).write(store, array_writer.metadata)


def _write_eigenvectors(
    workers: Workers, staging: StagingWriter, solution: Solution, n: int, chunk_rows: int, spare_memory: float
) -> dict[str, Any]:
    """Have `workers` write the `n` rows of `solution` in chunks of `chunk_rows`, and return their checksums.

    `staging` has the store, and `spare_memory` limits each worker's threads.
    """
    checksums, parity_chunk = [], np.zeros((chunk_rows, len(solution.pairs)), solution.dtype)
    write_blocks = partial(_write_blocks, staging, solution, n, chunk_rows, spare_memory)
    for part_checksums, part_parity in workers.map_ranges(write_blocks, range(0, n, staging.stride)):
        checksums += part_checksums
        parity.add_to_parity(parity_chunk, part_parity)
    if len(checksums) < parity.MIN_CHUNK_COUNT:
        return {"eigenvectors": checksums}
    return {"eigenvectors": checksums, "parity": staging.store.write_chunk(PARITY_FILE, parity_chunk)}


def _write_blocks(
    staging: StagingWriter, solution: Solution, n: int, chunk_rows: int, spare_memory: float, first_nodes: range
) -> tuple[list[int], np.ndarray]:
    """Write the chunks of the blocks that begin at `first_nodes`, and return their checksums and their parity."""
    pairs, store, dtype, stride = solution.pairs, staging.store, solution.dtype, staging.stride
    parity_chunk, parity_lock = np.zeros((chunk_rows, len(pairs)), dtype), threading.Lock()

    @cache
    def get_buffers(_thread: int) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
        return np.empty_like(parity_chunk), pairs.create_block_reader(n, stride, dtype)

    def write_block(begin: int) -> list[int]:
        (chunk, gather_block), block, checksums = get_buffers(threading.get_ident()), None, []
        for first in range(begin, min(begin + stride, n), chunk_rows):
            if (crc := _read_existing_chunk(store, first // chunk_rows, chunk)) is None:
                block = gather_block(begin) if block is None else block
                part = block[:, first - begin : first - begin + chunk_rows]
                # Transposing in strips keeps the working set in the cache.
                for strip in range(0, len(pairs), 8):
                    chunk[: part.shape[1], strip : strip + 8] = part[strip : strip + 8].T
                chunk[part.shape[1] :] = np.nan
                staging.validate_lease()
                crc = store.write_chunk(get_chunk_name(first // chunk_rows), chunk, durable=True)
            checksums.append(crc)
            with parity_lock:
                parity.add_to_parity(parity_chunk, chunk)
        bar.update()
        return checksums

    thread_count = 1 + int(spare_memory / (3 * stride * len(pairs) * dtype.itemsize))
    with ProgressBar(desc="Writing", total=len(first_nodes), leave=False, disable=None) as bar:
        return list(chain.from_iterable(map_in_threads(write_block, first_nodes, thread_count))), parity_chunk


def _read_existing_chunk(store: StorageDirectory, number: int, chunk: np.ndarray) -> int | None:
    """Read chunk `number` of `store` into `chunk`. Return its checksum, or None if it is missing or corrupt."""
    try:
        crc = int.from_bytes(store.fs.cat_file(f"{store.path}/{get_chunk_name(number)}", start=chunk.nbytes), "little")
        chunk[:] = store.read_chunk(get_chunk_name(number), chunk.shape, chunk.dtype, crc)
    except (OSError, CorruptDataError):
        return None
    return crc
