"""Random graphs, written by other libraries in each format, are read back unchanged."""

import gzip
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.datasets.loading import load_graph

NAMES = ["ann", "bob", "cy", "dan", "eve", "fay", "gus", "hal", "zoë"]


def write_lines(path, rows, separator=" "):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def list_edges(matrix, first_id=0):
    return [(i + first_id, j + first_id, matrix[i, j]) for i, j in np.argwhere(np.triu(matrix)).tolist()]


def create_networkx_graph(matrix):
    graph = nx.Graph()
    graph.add_nodes_from(NAMES[: len(matrix)])
    # Whole weights become integers, for which GraphML gets a second declaration.
    graph.add_weighted_edges_from((NAMES[i], NAMES[j], float(w) if w % 1 else int(w)) for i, j, w in list_edges(matrix))
    return graph


def create_igraph_graph(matrix):
    graph = igraph.Graph.Weighted_Adjacency(matrix.tolist(), mode="undirected")
    graph.vs["name"] = NAMES[: len(matrix)]
    return graph


def create_named_frame(matrix):
    return pd.DataFrame(matrix, NAMES[: len(matrix)], NAMES[: len(matrix)])


def write_metis(matrix, path):
    rows = [[cell for j in np.flatnonzero(row) for cell in (j + 1, row[j])] for row in matrix]
    write_lines(path, [["% a comment"], [len(matrix), len(list_edges(matrix)), "001"], *rows])


def write_csr_parts(matrix, path):
    csr = sp.csr_array(matrix)
    np.savez(path, adj_data=csr.data, adj_indices=csr.indices, adj_indptr=csr.indptr, adj_shape=csr.shape, y=[1])


def write_parquet_parts(matrix, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    frame = pd.DataFrame(list_edges(matrix), columns=["src", "dst", "weight"])
    for part in range(2):
        frame[part::2].to_parquet(path / f"part-{part}.parquet", index=False)


def write_archive(matrix, path):
    nx.write_gexf(create_networkx_graph(matrix), member := path.with_name("inner.gexf"))
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(member, "data/inner.gexf")
    else:
        with tarfile.open(path, "w:gz") as archive:
            archive.add(member, "data/inner.gexf")


def write_compressed_gml(matrix, path):
    path.write_bytes(gzip.compress("\n".join(nx.generate_gml(create_networkx_graph(matrix))).encode()))


# A file name with any format after "=", and its writer. "+" marks formats that drop nodes without edges, "!" weights.
WRITERS = {
    "networkx.graphml": lambda m, path: nx.write_graphml(create_networkx_graph(m), path),
    "networkx.xml": lambda m, path: nx.write_gexf(create_networkx_graph(m), path),
    "networkx.gml.gz": write_compressed_gml,
    "networkx.net": lambda m, path: nx.write_pajek(create_networkx_graph(m), path),
    "!networkx.adjlist": lambda m, path: nx.write_adjlist(create_networkx_graph(m), path),
    "+networkx.txt": lambda m, path: nx.write_edgelist(create_networkx_graph(m), path),
    "igraph.graphml": lambda m, path: create_igraph_graph(m).write_graphml(str(path)),
    "igraph.gml": lambda m, path: igraph.Graph.Weighted_Adjacency(m.tolist(), "undirected").write_gml(str(path)),
    "igraph.paj": lambda m, path: create_igraph_graph(m).write_pajek(str(path)),
    "scipy.mtx": lambda m, path: scipy.io.mmwrite(path, sp.coo_array(m)),
    "dense.mtx": lambda m, path: scipy.io.mmwrite(path, m),
    "parts.npz": write_csr_parts,
    "numpy.txt=matrix": lambda m, path: np.savetxt(path, m),
    "pandas.csv=matrix": lambda m, path: create_named_frame(m).iloc[:, ::-1].to_csv(path),
    "numbered.csv=matrix": lambda m, path: pd.DataFrame(m).to_csv(path),
    "header.tsv=matrix": lambda m, path: create_named_frame(m).to_csv(path, sep="\t", index=False),
    "+!index.txt=edge-index": lambda m, path: np.savetxt(path, np.nonzero(m)),
    "+!index.json=edge-index": lambda m, path: path.write_text(json.dumps(np.array(np.nonzero(m)).tolist(), indent=1)),
    "+!tuples.txt": lambda m, path: path.write_text("\n".join(map(str, create_networkx_graph(m).edges))),
    "+!list.json": lambda m, path: path.write_text(json.dumps(np.argwhere(m).tolist())),
    "+parts": write_parquet_parts,
    "a.graph": write_metis,
    "a.txt": lambda m, path: write_lines(
        path, [["c roads"], ["p sp", len(m), len(list_edges(m))], *(["a", *edge] for edge in list_edges(m, 1))]
    ),
    "!a.sif": lambda m, path: write_lines(
        path, [[NAMES[i], *["pp"] * bool(row.any()), *np.array(NAMES)[row.nonzero()]] for i, row in enumerate(m)], "\t"
    ),
    "out.a": lambda m, path: write_lines(
        path, [["% sym posweighted"], ["%", len(list_edges(m)), len(m), len(m)], *list_edges(m, 1)]
    ),
    "!counts.txt=counted": lambda m, path: write_lines(
        path, [[len(m), len(list_edges(m))], *(edge[:2] for edge in list_edges(m, 1))]
    ),
    "a.zip": write_archive,
    "a.tar.gz": write_archive,
}


@pytest.mark.parametrize("key", WRITERS)
@settings(max_examples=6)
@given(n=st.integers(4, len(NAMES)), seed=st.integers(0, 2**32))
def test_a_written_graph_is_read_back(key, n, seed):
    weights = np.random.default_rng(seed).choice([0, 0, 0, 0, 0.5, 1, 3], (n, n))
    weights[0, 1:3] = 2.5
    matrix = np.triu(weights, 1) + np.triu(weights, 1).T
    file_name, _, format_name = key.lstrip("+!").partition("=")
    with tempfile.TemporaryDirectory() as directory:
        WRITERS[key](matrix, path := Path(directory, file_name))
        graph = load_graph(str(path), format=format_name or None)
    kept = np.flatnonzero(matrix.any(1) | ("+" not in key))
    expected = (matrix != 0 if "!" in key else matrix)[np.ix_(kept, kept)]
    assert graph.adjacency.toarray().tolist() == expected.tolist()
    assert graph.node_ids.tolist() in ([NAMES[i] for i in kept], kept.tolist(), (kept + 1).tolist())
