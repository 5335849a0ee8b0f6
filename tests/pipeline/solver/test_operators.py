"""The three Laplacians, against dense `eigh` of their definitions."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import eigenpairs, open_spectrum, spectra
from pipeline.common.defaults import LAPLACIAN_NAMES
from pipeline.common.errors import InputError, StoreError
from pipeline.common.resources import Resources
from pipeline.compute.audit import audit_store
from pipeline.compute.in_memory import solve_in_memory
from pipeline.reporting.figures import estimate_histogram
from pipeline.solver.datatypes.request import Request
from specformer import Eigenvectors
from tests.support.graphs import create_random_graph, create_star


def assert_matches_definition(matrix, operator, values, vectors, k, k_top):
    dense, vectors = matrix.toarray(), vectors.astype(float)
    degrees, n = dense.sum(axis=1), len(dense)
    positive_degrees = np.where(degrees > 0, degrees, 1)
    laplacian, metric = {
        "normalised": (np.eye(n) - dense / np.sqrt(np.outer(positive_degrees, positive_degrees)), np.ones(n)),
        "combinatorial": (np.diag(degrees) - dense, np.ones(n)),
        "random-walk": (np.eye(n) - dense / positive_degrees[:, None], positive_degrees),
    }[operator]
    expected = scipy.linalg.eigh(metric[:, None] * laplacian, np.diag(metric), eigvals_only=True)
    np.testing.assert_allclose(values, np.r_[expected[:k], expected[n - k_top :]], rtol=0, atol=2e-5)
    assert np.sqrt(metric @ (laplacian @ vectors - vectors * values) ** 2).max() <= 1e-5
    assert abs(vectors.T @ (metric[:, None] * vectors) - np.eye(k + k_top)).max() <= 1e-4
    largest_indices = (abs(vectors) >= 0.999 * abs(vectors).max(axis=0)).argmax(axis=0)
    assert (vectors[largest_indices, np.arange(k + k_top)] > 0).all()


@pytest.mark.parametrize("operator", LAPLACIAN_NAMES)
@settings(max_examples=12)
@given(
    n=st.integers(20, 220),
    degree=st.integers(1, 8),
    seed=st.integers(0, 99),
    counts=st.tuples(st.integers(1, 10), st.integers(0, 10)),
    weight=st.sampled_from([None, 1e-3, 30]),
    allow_dense=st.booleans(),
)
def test_an_operator_has_the_pairs_of_its_definition(operator, n, degree, seed, counts, weight, allow_dense):
    matrix = create_random_graph(n, degree, seed)
    if weight:
        matrix.data = weight * np.random.default_rng(seed).uniform(0.1, 1, matrix.nnz)
        matrix = sp.csr_array(matrix + matrix.T)
    result = solve_in_memory(matrix, Request(*counts, operator=operator), Resources(allow_dense=allow_dense))
    assert_matches_definition(matrix, operator, result.eigenvalues, result.eigenvectors, *counts)


def test_a_star_and_a_graph_without_edges_have_their_combinatorial_spectra():
    values = eigenpairs(create_star(500)[0], 3, 2, operator="combinatorial").eigenvalues
    np.testing.assert_allclose(values, [0, 1, 1, 1, 500], atol=2e-5)
    assert eigenpairs(sp.csr_array((5, 5)), "all", operator="combinatorial").eigenvalues.tolist() == [0] * 5


def test_random_walk_vectors_of_huge_weights_do_not_underflow():
    matrix = 1e120 * create_star(6)[0]
    values, vectors, _ = eigenpairs(matrix, "all", operator="random-walk")
    assert_matches_definition(matrix, "random-walk", values, vectors, 6, 0)


def test_a_tolerance_below_the_rounding_of_the_degrees_is_refused():
    with pytest.raises(InputError, match=r"degree is 5e\+09.*below 0.005"):
        eigenpairs(1e9 * create_star(6)[0], 2, operator="combinatorial")


def test_each_operator_has_its_own_stores_which_verify_and_extend(stores, caplog):
    caplog.set_level("INFO")
    sp.save_npz("graph.npz", matrix := create_random_graph(300, 8))
    for operator in LAPLACIAN_NAMES:
        caplog.clear()
        for k in (6, 12):
            spectra.main(["--graph", "graph.npz", f"--k={k}", "--k-top=3", "--operator", operator])
        assert caplog.text.count("Reusing 6 pairs") == 1
        (path,) = stores.glob(f"*-k12-top3{f'-{operator}' * (operator != 'normalised')}.zarr")
        spectrum = open_spectrum(path)
        assert_matches_definition(matrix, operator, spectrum.eigenvalues, spectrum.eigenvectors(), 12, 3)
        assert list(audit_store(spectrum.store))[-1].startswith("no eigenvalue is missing")
        assert estimate_histogram(spectrum)[1].sum() == 15
    with pytest.raises(StoreError, match="random-walk Laplacian's pairs"):
        Eigenvectors.of_store(path)
    with pytest.raises(StoreError, match="holds another spectrum"):
        spectra.main(["--graph", "graph.npz", "--k=12", "--k-top=3", "--out", str(path)])
