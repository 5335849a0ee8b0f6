"""Graphs from files as people save them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.cli import format_flag
from pipeline.common.errors import InputError
from pipeline.datasets.loading import load_graph
from tests.support.commands import raises_user_error

PATH = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
WEIGHTED = [[0, 0.5, 0], [0.5, 0, 2], [0, 2, 0]]


def read_text_graph(text, name="edges.txt", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_graph(name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "2 10\n10 30\n",
        "2\t10\r\n10\t30",
        "  2   10 \n\n10\t30\n\n",
        "2,10\n30,10\n10,2\n",
        "\ufeffSource;Target\n2;10\n;\n10;30\n",
        '"from","to"\n"2","10"\n"10","30"\n',
        "# Directed graph\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n2\t10\n# a remark, with more words\n10\t30\n",
        "% sym unweighted\n% 2 3 3\n2 10 1 1262304000\n10 30 1 1262304001\n",
        "Citations of 2020\n\npaper,cited\n2,10\n10,30\n",
        "Citations,,\n,,\nu,v,\n2,10,\n10,30,\n",
        ",source,target\n0,2,10\n1,10,30\n",
        "Source,Target,Type,Id,Weight\n2,10,Undirected,0,1\n10,30,Undirected,1,1\n",
        "2 10 {}\n10 30 {}\n",
        "2.0, 10.0\n10.0, 30.0\n",
        "2.000000000000000000e+00 1.000000000000000000e+01\n1.000000000000000000e+01 3.000000000000000000e+01\n",
        "2|10|cites\n10|30|reviews\n",
    ],
)
def test_every_spelling_of_an_edge_list_gives_the_same_graph(text):
    graph = read_text_graph(text)
    assert graph.node_ids.tolist() == [2, 10, 30]
    assert graph.adjacency.toarray().tolist() == PATH
    assert graph.fingerprint == read_text_graph("2 10\n10 30\n").fingerprint


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1 2 0.5\n2 3 2.0\n2 1 0.25\n", {}),
        ("source,WEIGHT,target\n1,0.5,2\n2,2,3\n", {}),
        ("u;v;weight\n1;2;0,5\n2;3;2\n", {}),
        ("1 2 {'weight': 0.5}\n2 3 {'colour': 'red', 'weight': 2}\n", {}),
        ("a,b,time,cost\n1,2,17,0.5\n2,3,18,2\n", {"weights": "Cost"}),
        ("1 2 17 0.5\n2 3 18 2\n", {"weights": "4"}),
        ("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 0.5\n3 2 2\n", {}),
    ],
)
def test_weights_are_taken_where_the_file_or_the_user_marks_them(text, options):
    assert read_text_graph(text, **options).adjacency.toarray().tolist() == WEIGHTED


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("ann bob\nbob cy\n", ["ann", "bob", "cy"]),
        ('Source,Target\nC#,"Doe, J"\n"Doe, J",NA\n', ["C#", "Doe, J", "NA"]),
        ("Los Angeles\tNew York\nNew York\tSan José\n", ["Los Angeles", "New York", "San José"]),
        ("a,e\u0301\n\u00e9,\u00fc\n", ["a", "é", "ü"]),
        ("#ai,#ml\n#ml,#nlp\n", ["#ai", "#ml", "#nlp"]),
        (f"1,{2**53 + 1}\n,\n{2**53 + 1},{2**53 + 2}\n", [1, 2**53 + 1, 2**53 + 2]),
        (f"9 {10**30}\n{10**30} {10**31}\n", ["9", str(10**30), str(10**31)]),
    ],
)
def test_names_and_huge_ids_are_kept(text, ids):
    graph = read_text_graph(text)
    assert (graph.node_ids.tolist(), graph.adjacency.toarray().tolist()) == (ids, PATH)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line with two columns"),
        ("source,target\n", "no edges"),
        ("SMILES,logp\nCCO,0.5\nCO,0.7\n", "table of molecules"),
        ("1 2 1262304000\n2 3 1262304055\n", "--weights 3 or --weights none"),
        ("a,b,year\n1,2,2019\n2,3,2020\n", "'year'"),
        ("1 2\n2 3\n3\n4 5\n", "line 3: an edge needs two nodes"),
        ("1 2\n2 3\n3 4 5 6\n4 5\n", "line 3"),
        ("1 2\n2 3\n3 four\n4 5\n", "line 3: 'four'"),
        ("1 2 0.5\n2 3 -1.5\n", "line 2: the weight is -1.5"),
        ("1 2 0.5\n2 3 nan\n", "line 2: the weight is"),
        ("u;v;weight\n1;2;1,234\n", "ambiguous"),
        ("author,paper\nann,x\nbob,x\n", "--header or --no-header"),
        ("1 2\n2 3\n".encode("utf-16"), "UTF-8"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 4 1\n1 2\n", "square"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 5\n1 2\n", "Could not read"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(text, message):
    with raises_user_error(message, format_flag):
        read_text_graph(text)


def test_options_resolve_ambiguous_files():
    assert read_text_graph("1 2 2019\n2 3 2020\n", weights="none").adjacency.toarray().tolist() == PATH
    assert read_text_graph("author,paper\nann,x\nbob,x\n", header=True).n == 3
    assert read_text_graph("author,paper\nann,x\nbob,x\n", header=False).n == 5


def test_parquet_and_numpy_edges_are_read_and_pickles_are_not():
    edges, weights = np.array([[2, 10, 10], [10, 30, 2]]), np.array([0.5, 2, 0.25])
    frame = pd.DataFrame({"weight": weights, "src": edges[0], "dst": edges[1]})
    frame.to_parquet("a.parquet")
    np.savez("a.npz", edge_index=edges, edge_weight=weights)
    for name in ("a.parquet", "a.npz"):
        assert (load_graph(name).node_ids.tolist(), load_graph(name).adjacency.toarray().tolist()) == (
            [2, 10, 30],
            WEIGHTED,
        )
    np.save("a.npy", edges.T)
    pd.DataFrame({"from": ["a", "b"], "to": ["b", "c"]}).to_parquet("names.parquet")
    assert (
        load_graph("a.npy").adjacency.toarray().tolist()
        == load_graph("names.parquet").adjacency.toarray().tolist()
        == PATH
    )
    frame[["src", "dst"]].assign(time=[1e9 + 0.5, 2e9, 3e9]).to_parquet("times.parquet")
    np.savez("objects.npz", edges=np.array([{}], object))
    for name, message in ("times.parquet", "could hold weights"), ("objects.npz", "Could not read"):
        with pytest.raises(InputError, match=message):
            load_graph(name)


def test_merged_edges_are_reported(caplog):
    caplog.set_level("INFO")
    read_text_graph("1 2\n2 1\n1 2\n3 3\n2 3\n")
    assert "5 edges listed, 2 repeated or reverse edges merged, 1 self-loops kept" in caplog.text


def test_compressed_matlab_and_scipy_files_are_read():
    matrix = sp.csr_array(np.triu(WEIGHTED))
    scipy.io.savemat("a.mat", {"A": matrix, "info": np.ones((3, 7))})
    scipy.io.savemat("problem.mat", {"Problem": {"A": matrix, "name": "path"}})
    sp.save_npz("a.npz", matrix)
    scipy.io.mmwrite("a.mtx", matrix)
    Path("a.mtx.gz").write_bytes(gzip.compress(Path("a.mtx").read_bytes()))
    Path("a.csv.gz").write_bytes(gzip.compress(b"0,1,0.5\n1,2,2\n"))
    for name in ("a.mat", "problem.mat", "a.npz", "a.mtx", "a.mtx.gz", "a.csv.gz"):
        assert load_graph(name).adjacency.toarray().tolist() == WEIGHTED
    for name in ("bad.mat", "bad.npz", "bad.csv.gz"):
        with pytest.raises(InputError, match="Could not read"):
            read_text_graph("not that format", name)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    edges=st.lists(st.tuples(st.integers(-5, 30), st.integers(-5, 30), st.integers(1, 9)), min_size=1, max_size=40),
    separator=st.sampled_from([" ", "\t", ",", ";", ", "]),
)
def test_any_edge_list_matches_the_convention_applied_by_hand(edges, separator):
    ids = sorted({node for source, target, _ in edges for node in (source, target)})
    expected = np.zeros((len(ids), len(ids)))
    for source, target, weight in edges:
        i, j = ids.index(source), ids.index(target)
        expected[i, j] = expected[j, i] = max(expected[i, j], weight)
    graph = read_text_graph("".join(separator.join(map(str, edge)) + "\n" for edge in edges), weights="3")
    assert (graph.node_ids.tolist(), graph.adjacency.toarray().tolist()) == (ids, expected.tolist())


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [("email-Enron.txt.gz", 36_692, 183_831), ("Berkeley13.mat", 22_937, 852_444), ("usroads.mtx", 129_164, 165_435)],
)
def test_public_files_have_their_published_sizes(data_root, name, nodes, edges):
    graph = load_graph(str(data_root / "files" / name))
    assert (graph.n, graph.edge_count) == (nodes, edges)
