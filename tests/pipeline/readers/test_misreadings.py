"""Files that could be read as another graph than the one that they hold."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipeline.common.errors import InputError
from pipeline.datasets.loading import load_graph

PATH_EDGES = "".join(f"{node},{node + 1}\n" for node in range(50))


def read_text_graph(text):
    Path("edges.csv").write_text(text)
    return load_graph("edges.csv")


@pytest.mark.parametrize(
    ("text", "edge_count", "first_ids", "node_count"),
    [
        ("source,target\nA17,5\nB2,6\n" + PATH_EDGES, 52, ["0", "1"], 53),
        ("source,target\n007,12\n7,13\n0007,14\n12,13\n", 4, ["0007", "007", "7"], 6),
        (PATH_EDGES * 50 + "007,8\n", 51, ["0", "1"], 52),
        ('"from","to"\n99998,99999\n99999,1e+05\n1e+05,100001\n100001,99998\n', 4, [99998, 99999, 100000], 4),
        ("```csv\nsource,target\na,b\nb,c\n```\n", 2, ["a", "b", "c"], 3),
        ("from,to\nann,bob\nbob,cy\n" + PATH_EDGES, 52, ["0", "1"], 54),
    ],
    ids=["names first", "leading zeros", "a late leading zero", "R's exponent", "a Markdown fence", "words first"],
)
def test_no_edge_is_skipped_and_no_ids_are_merged(text, edge_count, first_ids, node_count):
    graph = read_text_graph(text)
    assert (graph.n, graph.edge_count, graph.node_ids[: len(first_ids)].tolist()) == (node_count, edge_count, first_ids)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source\ttarget\nann\tbob\n"Heroes\tbob\ncy\tann\ndan\tcy\n12"\tann\nbob\tcy\n', "line 3: a quotation mark"),
        ("A17,5\nB2,6\n" + PATH_EDGES, "line 1: 'A17' is not an integer"),
        ("ann,bob\nbob,cy\n" + PATH_EDGES * 9, "line 1: 'ann' is not an integer"),
        (PATH_EDGES + "7," + "9" * 200_000 + "x\n", "field limit"),
        (PATH_EDGES * 50 + "7," + "x" * 200_000 + "\n", "line 2501: a cell has more than 131,072"),
        (PATH_EDGES + "x" * (18 << 20), "a line of more than 16,777,216 bytes"),
    ],
    ids=[
        "stray quotes",
        "names without a header",
        "words without a header",
        "a long cell",
        "a late long cell",
        "a long line",
    ],
)
def test_a_file_that_would_lose_rows_or_is_past_a_limit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_text_graph(text)


def test_an_archive_must_hold_one_file():
    with zipfile.ZipFile("edges.zip", "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "\0")
        archive.writestr("a.csv", PATH_EDGES)
    assert load_graph("edges.zip").edge_count == 50
    with zipfile.ZipFile("edges.zip", "a") as archive:
        archive.writestr("b.csv", "70,71\n")
    with pytest.raises(InputError, match=r"holds 2 files \(a.csv, b.csv\)"):
        load_graph("edges.zip")


def test_ogbs_node_count_adds_isolated_nodes():
    np.savez("graph.npz", edge_index=[[0, 1, 2], [1, 2, 3]], num_nodes_list=[6])
    assert load_graph("graph.npz").n == 6


def test_the_numbered_header_of_pandas_is_not_taken_for_an_edge():
    sources = np.random.default_rng(0).permutation(50)
    pd.DataFrame({0: sources, 1: (sources + 7) % 50}).to_csv("edges.csv", index=False)
    with pytest.raises(InputError, match="a header or an edge"):
        load_graph("edges.csv")
    assert load_graph("edges.csv", header=True).edge_count == 50
    pd.DataFrame({0: range(50), 1: range(1, 51)}).to_csv("path.csv", index=False, header=False)
    assert load_graph("path.csv").edge_count == 50
