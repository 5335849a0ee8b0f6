"""All eigenpairs of many small graphs."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from pipeline.backends.base import Backend
from pipeline.backends.threads import limit_blas_threads
from pipeline.common.defaults import DEFAULT_TOL
from pipeline.common.errors import Parameter, SolverError
from pipeline.graphs.collection import GraphCollection, concatenate_ranges
from pipeline.solver.lanczos.ritz import compute_leading_signs

COLLECTION_TOL = DEFAULT_TOL
_BATCH_ENTRIES = {"cpu": 1 << 17, "cuda": 1 << 24}


class CollectionSpectra(NamedTuple):
    """For each graph in turn: its n ascending eigenvalues, its n × n eigenvectors by rows, and its worst residual."""

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    residuals: np.ndarray

    def stack_graphs(self, collection: GraphCollection, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the stacked eigenvalues and eigenvectors of `graphs`, which have one size, in `collection`."""
        size = int(collection.sizes[graphs[0]])
        values = self.eigenvalues[collection.node_starts[graphs, None] + np.arange(size)]
        vectors = [self.eigenvectors[offset : offset + size * size] for offset in collection.pair_starts[graphs]]
        return values, np.stack(vectors).reshape(-1, size, size)


def compute_max_residuals(operators: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return, for each of the stacked `operators`, the largest residual of its `values` and `vectors`."""
    return (((operators @ vectors - vectors * values[:, None, :]) ** 2).sum(axis=1) ** 0.5).max(axis=1)


@limit_blas_threads()
def decompose_collection(collection: GraphCollection, backend: Backend) -> CollectionSpectra:
    """Return all eigenpairs of `collection`, from dense float64 `eigh` on `backend`. The vectors are float32."""
    xp = backend.xp
    spectra = CollectionSpectra(
        np.empty(collection.node_starts[-1]),
        np.empty(collection.pair_starts[-1], np.float32),
        np.empty(len(collection)),
    )

    def solve(graphs: np.ndarray) -> None:
        operators, sizes = xp.asarray(collection.build_operators(graphs)), collection.sizes[graphs].astype(np.int64)
        values, vectors = backend.eigh(operators.copy())
        signs = compute_leading_signs(xp, vectors.transpose(0, 2, 1).reshape(-1, vectors.shape[1])).reshape(
            values.shape
        )
        vectors = (vectors * signs[:, None, :]).astype(np.float32)
        spectra.residuals[graphs] = backend.to_host(compute_max_residuals(operators, values, vectors))
        spectra.eigenvalues[concatenate_ranges(collection.node_starts[graphs], sizes)] = backend.to_host(values).ravel()
        spectra.eigenvectors[concatenate_ranges(collection.pair_starts[graphs], sizes**2)] = backend.to_host(
            vectors
        ).ravel()

    # LAPACK cannot spread such small matrices over the cores, but releases the interpreter's lock.
    with ThreadPoolExecutor(backend.thread_count) as pool:
        list(pool.map(solve, collection.group_by_size(_BATCH_ENTRIES[backend.name])))
    if not (spectra.residuals <= COLLECTION_TOL).all():
        raise SolverError(
            f"Graph {spectra.residuals.argmax()} of {collection.name} did not converge. Try another ",
            Parameter("device"),
            ".",
        )
    return spectra
