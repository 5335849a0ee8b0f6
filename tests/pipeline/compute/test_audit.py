"""The audit rejects stores whose checksums are valid and whose eigenpairs are wrong."""

import numpy as np
import pytest

from pipeline.common.errors import StoreError
from pipeline.common.storage import StorageDirectory
from pipeline.compute.audit import audit_store
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.eigenpair_view import create_view
from pipeline.solver.datatypes.request import Request
from pipeline.solver.datatypes.slices import EigenpairBlock
from pipeline.solver.lanczos.ritz import compute_leading_signs
from pipeline.solver.solution import Solution
from pipeline.solver.workers import Workers
from pipeline.store.finalise import finalise_store
from pipeline.store.reader import Store
from pipeline.store.staging import StagingWriter
from tests.support import graphs as g


def write_unchecked_store(matrix, pair_indices, k, k_top=0, corrupt=lambda values, vectors: None):
    """Return a store with valid checksums that holds the `pair_indices` of dense eigh, changed by `corrupt`."""
    values, vectors = np.linalg.eigh(g.build_laplacian(matrix).toarray())
    values, vectors = values[pair_indices], np.ascontiguousarray(vectors[:, pair_indices].T, np.float32)
    corrupt(values, vectors)
    vectors *= compute_leading_signs(np, vectors)[:, None]
    solution = Solution(
        create_view([EigenpairBlock(values, np.zeros(len(values)), vectors)]), 1e-5, vectors.dtype, 1.0, 1.0
    )
    finalise_store(
        Workers(None),
        StagingWriter(StorageDirectory("forged"), 256),
        create_graph_from_matrix(matrix),
        Request(k, k_top),
        solution,
        "cpu",
        1 << 16,
    )
    return Store("forged")


@pytest.mark.parametrize(
    ("matrix", "k", "dropped"),
    [
        (g.create_random_graph(1000, 6), 200, 120),
        (g.create_random_graph(1000, 6), 200, 198),
        (g.create_random_graph(1000, 6), 200, 0),
        (g.create_torus(30)[0], 37, 15),
        (g.create_spider(300)[0], 300, 7),
    ],
)
@pytest.mark.slow
def test_verify_rejects_a_pair_that_was_swapped_for_the_next_one(matrix, k, dropped):
    g.assert_verifies(write_unchecked_store(matrix, np.arange(k), k))
    with pytest.raises(StoreError, match="lacks the eigenvalue"):
        list(audit_store(write_unchecked_store(matrix, np.delete(np.arange(k + 1), dropped), k)))


def test_verify_rejects_a_gap_at_the_top():
    with pytest.raises(StoreError, match="lacks the eigenvalue"):
        list(
            audit_store(
                write_unchecked_store(g.create_random_graph(1000, 6), np.delete(np.arange(949, 1000), 30), 0, 50)
            )
        )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda values, vectors: values.__setitem__(-1, values[-1] + 1e-4), "has the residual"),
        (lambda values, vectors: vectors.__setitem__(2, vectors[1]), "UᵀU"),
    ],
)
def test_verify_rejects_a_wrong_value_and_a_doubled_vector(corrupt, message):
    with pytest.raises(StoreError, match=message):
        list(audit_store(write_unchecked_store(g.create_cycle(100)[0], np.arange(9), 9, corrupt=corrupt)))
