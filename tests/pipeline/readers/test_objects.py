"""Graphs as other libraries' objects."""

import igraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline import eigenpairs
from pipeline.readers.integer_ids import number_integers

MATRIX = np.array([[0, 3, 0, 0], [3, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0.0]])
# The weight 3 is the sum of two entries.
VALUES, INDICES = [1.0, 2, 1], ([0, 0, 1], [1, 1, 2])


def create_networkx_graph():
    graph = nx.empty_graph("dcba")
    graph.add_edges_from([("d", "c", {"weight": 3}), ("c", "b")])
    return graph


@pytest.mark.parametrize(
    "graph",
    [
        MATRIX,
        sp.coo_array((VALUES, INDICES), (4, 4)),
        torch.tensor(MATRIX),
        torch.sparse_coo_tensor(INDICES, VALUES, (4, 4), check_invariants=True),
        create_networkx_graph(),
        igraph.Graph(4, [(0, 1), (1, 2)], edge_attrs={"weight": [3, None]}),
    ],
    ids=["array", "COO", "tensor", "sparse tensor", "NetworkX", "igraph"],
)
def test_each_kind_of_graph_has_the_eigenpairs_of_its_matrix(graph):
    scale = np.maximum(MATRIX.sum(1), 1) ** -0.5
    laplacian = np.eye(4) - scale[:, None] * MATRIX * scale
    values, vectors, _ = eigenpairs(graph, "all")
    np.testing.assert_allclose(vectors * values @ vectors.T, laplacian, atol=1e-5)


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-5, 40), max_size=30), min_size=1, max_size=3))
def test_integer_ids_get_their_ranks(columns):
    numbers, ids = number_integers([np.array(column, np.int64) for column in columns])
    assert ids.tolist() == sorted({value for column in columns for value in column})
    assert [ids[part].tolist() for part in numbers] == columns
