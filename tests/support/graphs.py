"""Graphs with known spectra, and checks of the solver's guarantees."""

import re

import numpy as np
import scipy.sparse as sp

from pipeline.compute.audit import audit_collection, audit_store


def create_adjacency(sources, targets, n=None, weights=None):
    n = n or max(np.max(sources), np.max(targets)) + 1
    matrix = sp.csr_array((np.ones(len(sources)) if weights is None else weights, (sources, targets)), shape=(n, n))
    return matrix.maximum(matrix.T)


def create_path(n):
    return create_adjacency(np.arange(n - 1), np.arange(1, n)), 2 * np.sin(np.pi * np.arange(n) / (n - 1) / 2) ** 2


def create_cycle(n):
    return create_adjacency(np.arange(n), (np.arange(n) + 1) % n), 2 * np.sin(np.pi * np.arange(n) / n) ** 2


def create_torus(side):
    ring, values = create_cycle(side)
    return sp.csr_array(sp.kronsum(ring, ring)), np.add.outer(values, values).ravel() / 2


def create_hypercube(dimension):
    nodes = np.arange(1 << dimension)
    matrix = create_adjacency(np.repeat(nodes, dimension), (nodes[:, None] ^ (1 << np.arange(dimension))).ravel())
    return matrix, 2 * np.bitwise_count(nodes) / dimension


def create_complete_graph(n):
    return sp.csr_array(1 - np.eye(n)), np.r_[0, np.full(n - 1, n / (n - 1))]


def create_star(n):
    return create_adjacency(np.zeros(n - 1, int), np.arange(1, n)), np.r_[0, np.ones(n - 2), 2]


def create_spider(legs):
    """Return a hub with `legs` pendant paths of two edges, and its eigenvalues."""
    inner_nodes = np.arange(1, legs + 1)
    matrix = create_adjacency(np.r_[0 * inner_nodes, inner_nodes], np.r_[inner_nodes, inner_nodes + legs])
    return matrix, np.r_[0, 1, 2, np.repeat([1 - 0.5**0.5, 1 + 0.5**0.5], legs - 1)]


def create_union(*graphs):
    return sp.csr_array(sp.block_diag([matrix for matrix, _ in graphs])), np.concatenate([v for _, v in graphs])


def create_isolated_nodes(n):
    return sp.csr_array((n, n)), np.ones(n)


def build_laplacian(matrix):
    """Return the normalised Laplacian of `matrix`, by its definition."""
    degrees = matrix.sum(axis=1)
    scale = sp.diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
    return sp.eye_array(len(degrees)) - scale @ matrix @ scale


def attach_eigenvalues(matrix):
    return matrix, np.linalg.eigvalsh(build_laplacian(matrix).toarray())


def create_random_graph(n, degree, seed=0):
    """Return a graph of `n` nodes with skewed degrees, and therefore hubs, leaves and some small components."""
    rng = np.random.default_rng(seed)
    sources, targets = (n * rng.random((2, n * degree // 2)) ** [[2], [1]]).astype(int)
    return sp.csr_array(create_adjacency(sources, targets, n) > 0, dtype=float)


def add_pendant_paths(matrix, hub, count):
    n, inner_nodes = matrix.shape[0], matrix.shape[0] + np.arange(count)
    paths = create_adjacency(
        np.r_[np.full(count, hub), inner_nodes], np.r_[inner_nodes, inner_nodes + count], n + 2 * count
    )
    return sp.csr_array(sp.block_diag([matrix, sp.csr_array((2 * count, 2 * count))])) + paths


def assert_valid_eigenpairs(graph, values, vectors, residuals, k, k_top=0, tol=1e-5):
    matrix, expected = graph[0], np.sort(graph[1])
    ends = [expected[:k], expected[len(expected) - k_top :]]
    for end in [expected] if k + k_top == len(expected) else ends:
        if len(end) and np.ptp(end) > 1e-13:
            tol = min(tol, max(np.ptp(end) / 100 * 1.01, 1e-12))
    assert vectors.shape == (len(expected), k + k_top)
    assert (np.diff(values) >= 0).all()
    np.testing.assert_allclose(values, np.concatenate(ends), rtol=0, atol=2 * tol)
    # Ties are defined in the vectors' own precision.
    largest_indices = (abs(vectors) >= 0.999 * abs(vectors).max(axis=0)).argmax(axis=0)
    assert (vectors[largest_indices, np.arange(k + k_top)] > 0).all()
    vectors = vectors.astype(np.float64)
    measured = np.linalg.norm(build_laplacian(matrix) @ vectors - vectors * values, axis=0)
    assert measured.max() <= tol
    np.testing.assert_allclose(residuals, measured, rtol=0, atol=0.2 * tol)
    assert abs(vectors.T @ vectors - np.eye(k + k_top)).max() <= 1e-4


def assert_valid_spectrum(graph, spectrum, tol=1e-5):
    """Check the eigenpairs of a stored `spectrum` against the known eigenvalues of `graph`."""
    assert_valid_eigenpairs(
        graph, spectrum.eigenvalues, spectrum.eigenvectors(), spectrum.residuals, spectrum.k, spectrum.k_top, tol
    )


def assert_verifies(store, **options):
    """Check that the audit of `store` reports each guarantee, with figures inside its bounds."""
    checksums, residuals, orthogonality, completeness = audit_store(store, **options)
    assert checksums == "all checksums match"
    assert float(re.search(r"≤ (\S+),", residuals)[1]) <= 1.05 * store.attributes.tol
    assert float(re.fullmatch(r"max \|UᵀD?U − I\| = (.+)", orthogonality)[1]) <= 1e-4
    assert completeness.startswith("no eigenvalue is missing")


def assert_collection_verifies(store):
    checksums, errors = audit_collection(store)
    assert checksums.startswith("checksums of")
    assert [float(error) <= 1e-5 for error in re.findall(r"\d\.\de[+-]\d+", errors)] == [True, True]
