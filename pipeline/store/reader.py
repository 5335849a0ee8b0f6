"""Read a finished store. All returned data has passed its checksum."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from pipeline.common.defaults import DEFAULT_OPERATOR
from pipeline.common.errors import StoreError
from pipeline.common.storage import StorageDirectory
from pipeline.graphs.canonical import Graph
from pipeline.solver.datatypes.request import Request, compute_spectrum_tolerance
from pipeline.solver.datatypes.slices import SPECTRUM_START, EigenpairBlock, SliceResult
from pipeline.solver.operators.reduction import Scales, compute_scales
from pipeline.store.arrays import read_array
from pipeline.store.format import (
    PARITY_FILE,
    StoreAttributes,
    add_corruption_remedy,
    get_chunk_name,
    get_repeat_tolerance,
)


class Store:
    """The store at `location`. With `check_sizes`, opening it checks that no chunk is missing or truncated."""

    def __init__(self, location: str | Path | StorageDirectory, check_sizes: bool = True) -> None:
        self.directory = location if isinstance(location, StorageDirectory) else StorageDirectory(location)
        with add_corruption_remedy():
            self.attributes = StoreAttributes.read(self.directory)
        self.n: int = self.attributes.graph["nodes"]
        self.dtype, self.chunk_rows = np.dtype(self.attributes.dtype), self.attributes.chunk_rows
        self.chunk_count = len(self.attributes.checksums["eigenvectors"])
        self.eigenvalues, self.residuals = self._read_array("eigenvalues"), self._read_array("residuals")
        sizes = (self.directory / "eigenvectors").list_sizes()
        for number in range(self.chunk_count * check_sizes):
            if (
                sizes.get(Path(get_chunk_name(number)).name)
                != self.chunk_rows * len(self.eigenvalues) * self.dtype.itemsize + 4
            ):
                self.read_chunk(number)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Store, (self.directory.url,)

    @cached_property
    def node_ids(self) -> np.ndarray:
        return self._read_array("node_ids")

    @cached_property
    def scales(self) -> Scales:
        operator = self.attributes.request.operator
        return Scales() if operator == DEFAULT_OPERATOR else compute_scales(self.read_graph().adjacency, operator)

    def read_graph(self) -> Graph:
        """Return the stored graph."""
        indices, weighted = self._read_array("graph/indices"), "graph/weights" in self.attributes.checksums
        weights = self._read_array("graph/weights") if weighted else np.ones(len(indices), np.float32)
        adjacency = sp.csr_array((weights, indices, self._read_array("graph/indptr")), shape=(self.n, self.n))
        return Graph(adjacency, self.node_ids, self.attributes.graph["name"])

    def read_chunk(self, number: int) -> np.ndarray:
        """Return the rows of the eigenvectors in chunk `number`, read-only."""
        shape, crc = (self.chunk_rows, len(self.eigenvalues)), self.attributes.checksums["eigenvectors"][number]
        with add_corruption_remedy():
            chunk = self.directory.read_chunk(get_chunk_name(number), shape, self.dtype, crc)
        return chunk[: self.n - number * self.chunk_rows]

    def prefetch_chunk(self, number: int) -> None:
        """Start loading chunk `number` in the background."""
        self.directory.prefetch_file(get_chunk_name(number))

    def verify_checksums(self) -> None:
        """Read all data, and check it against its checksums."""
        self.read_graph()
        for number in range(self.chunk_count):
            self.read_chunk(number)
        if crc := self.attributes.checksums.get("parity"):
            with add_corruption_remedy():
                self.directory.read_chunk(PARITY_FILE, (self.chunk_rows, len(self.eigenvalues)), self.dtype, crc)

    def select_all(self) -> "Spectrum":
        """Return all stored pairs."""
        return Spectrum(self, self.attributes.request.k, self.attributes.request.k_top)

    def select_pairs(self, k: int, k_top: int) -> "Spectrum":
        """Return the `k` smallest and `k_top` largest pairs."""
        Request(k, k_top).validate(self.n)
        if k > self.end_counts[0] or k_top > self.end_counts[1]:
            raise StoreError(
                f"{self.directory} holds the {self.end_counts[0]:,} smallest and {self.end_counts[1]:,} largest pairs, "
                f"not {k:,} and {k_top:,}. Request fewer, or compute more with pipeline.spectra."
            )
        return Spectrum(self, k, k_top)

    def find_compatible_pairs(self, request: Request) -> "Spectrum | None":
        """Return the pairs that meet every guarantee of a store made for `request`, or None."""
        bottom, top = self.end_counts
        if request.k > bottom or request.k_top > top or request.operator != self.attributes.request.operator:
            return None
        part = Spectrum(self, request.k, request.k_top)
        required_tol = 1.001 * compute_spectrum_tolerance(request.tol, part.eigenvalues, request.k, self.n)
        tol = self.attributes.tol
        # The pairs may meet a tighter tolerance than the store's: if their residuals do, and they end more than a
        # tolerance before the stored ones, so that none is missing.
        has_bottom_margin = not request.k or part.eigenvalues[request.k - 1] < self.eigenvalues[bottom - 1] - tol
        has_top_margin = not request.k_top or part.eigenvalues[request.k] > self.eigenvalues[-top] + tol
        meets_tolerance = (
            tol <= request.tol and has_bottom_margin and has_top_margin and part.residuals.max() <= 0.8 * required_tol
        )
        return part if tol <= required_tol or meets_tolerance else None

    @property
    def end_counts(self) -> tuple[int, int]:
        """The number of stored pairs from the bottom and from the top."""
        request = self.attributes.request
        return (self.n, self.n) if request.k + request.k_top == self.n else (request.k, request.k_top)

    def get_pair_block(self, columns: slice = slice(None)) -> EigenpairBlock:
        """Return the pairs in `columns`, as the solver has them. Their vectors are read on demand."""
        pairs = EigenpairBlock(self.eigenvalues[columns], self.residuals[columns], _StoredColumns(self, columns))
        return self.scales.reduce_pairs(pairs)

    def get_slice_results(self) -> list[SliceResult]:
        """Return the store's two ends as slice results, which a larger request can extend."""
        slice_results, tol = [], self.attributes.tol / self.scales.value
        for top, count in zip((False, True), self.end_counts, strict=True):
            if count:
                columns = slice(len(self.eigenvalues) - count if top else 0, None if top else count)
                pair_block = self.get_pair_block(columns)
                pair_block = replace(pair_block, values=2 - pair_block.values) if top else pair_block
                slice_results.append(
                    SliceResult(
                        top,
                        SPECTRUM_START,
                        3.0 if count == self.n else pair_block.values.max() - tol,
                        tol,
                        [pair_block],
                    )
                )
        return slice_results

    def _read_array(self, name: str) -> np.ndarray:
        with add_corruption_remedy():
            return read_array(self.directory, name, self.attributes.checksums[name])


@dataclass(frozen=True)
class _StoredColumns:
    store: Store
    columns: slice

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        store, (begin, end, _) = self.store, index[1].indices(self.store.n)
        block = np.empty((len(store.eigenvalues[self.columns][index[0]]), end - begin), store.dtype)
        for first in range(begin - begin % store.chunk_rows, end, store.chunk_rows):
            part = store.read_chunk(first // store.chunk_rows)[max(begin - first, 0) : end - first, self.columns][
                :, index[0]
            ]
            block[:, max(first - begin, 0) :][:, : len(part)] = part.T
        return block


@dataclass(frozen=True)
class Spectrum:
    """The `k` smallest and `k_top` largest pairs of a store, which may hold more."""

    store: Store
    k: int
    k_top: int

    @property
    def count(self) -> int:
        return self.k + self.k_top

    @property
    def columns(self) -> np.ndarray:
        stored = len(self.store.eigenvalues)
        return np.concatenate([np.arange(self.k), np.arange(stored - self.k_top, stored)])

    @property
    def eigenvalues(self) -> np.ndarray:
        return self.store.eigenvalues[self.columns]

    @property
    def residuals(self) -> np.ndarray:
        return self.store.residuals[self.columns]

    def read_chunk(self, number: int) -> np.ndarray:
        """Return the rows of the eigenvectors in the store's chunk `number`."""
        chunk = self.store.read_chunk(number)
        if self.count == chunk.shape[1] or not self.k_top:
            return chunk[:, : self.count]
        return np.hstack([chunk[:, : self.k], chunk[:, -self.k_top :]])

    def eigenvectors(self) -> np.ndarray:
        """Return all eigenvectors as an n × count array in memory."""
        vectors, rows = np.empty((self.store.n, self.count), self.store.dtype), self.store.chunk_rows
        for number in range(self.store.chunk_count):
            vectors[number * rows : (number + 1) * rows] = self.read_chunk(number)
        return vectors

    def count_truncated_multiplicities(self) -> tuple[int, int]:
        """Return how many pairs at the bottom end and at the top end share their eigenvalue with an excluded pair."""
        if self.count == self.store.n:
            return 0, 0
        values, next_values = self.store.eigenvalues, self.store.attributes.next_eigenvalue
        copy_counts = []
        for name, ordered, count, stored in zip(
            ("bottom", "top"), (values, values[::-1]), (self.k, self.k_top), self.store.end_counts, strict=True
        ):
            following = ordered[count] if count < stored else next_values[name]
            gaps = np.abs(np.diff([*ordered[:count], following])) if count else np.zeros(0)
            distinct = np.flatnonzero(gaps > get_repeat_tolerance(self.store.attributes.tol))
            copy_counts.append(count - 1 - int(distinct[-1]) if len(distinct) else count)
        return copy_counts[0], copy_counts[1]


def open_spectrum(location: str | Path, k: int | None = None, k_top: int = 0) -> Spectrum:
    """Return all pairs of the store at `location` or, if `k` is given, its `k` smallest and `k_top` largest.

    >>> from pipeline.spectra import main
    >>> main(["--graph", "demo", "--k", "8", "--out", "demo.zarr"])  # doctest: +ELLIPSIS
    Computed in ...
    >>> open_spectrum("demo.zarr", k=3).eigenvectors().shape
    (20000, 3)
    """
    store = Store(location)
    return store.select_all() if k is None else store.select_pairs(k, k_top)
