"""Files whose layout is ambiguous, wrong or past a limit."""

import gzip
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pipeline.cli import format_flag
from pipeline.datasets.loading import load_graph
from tests.support.commands import raises_user_error

BANNER = "%%MatrixMarket matrix coordinate pattern symmetric\n"
# A triangle with a tail.
EDGES = [(1, 2), (1, 3), (2, 3), (3, 4)]
LINES = "".join(f"{source} {target}\n" for source, target in EDGES)
MATRIX = [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]]


def format_edges(template, header=""):
    rows = (template.format(s, t, number=i + 901, odd=i % 2) for i, (s, t) in enumerate(EDGES))
    return header + "\n".join(rows) + "\n"


def read_text(text, name="edges.txt", **options):
    Path(name).write_text(text)
    return load_graph(name, **options)


@pytest.mark.parametrize(
    ("text", "name", "message", "options"),
    [
        ("\n".join(",".join(map(str, row)) for row in MATRIX), "a.csv", "--format matrix", {"format": "matrix"}),
        (",a,b,c,d\na,0,1,1,0\nb,1,0,1,0\nc,1,1,0,1\nd,0,0,1,0\n", "a.csv", "--format matrix", {"format": "matrix"}),
        ("1 1 2 3\n2 3 3 4\n", "a.txt", "--format edge-index", {"format": "edge-index"}),
        ("[[1, 1, 2, 3], [2, 3, 3, 4]]", "a.json", "--format edge-index", {"format": "edge-index"}),
        ("4 4\n" + LINES, "a.txt", "--format counted", {"format": "counted"}),
        ("4\n" + LINES, "a.txt", "--format counted", {"format": "counted"}),
        ("4 4 4\n" + LINES, "a.txt", "--format counted", {"format": "counted"}),
        ("4 4 4\n" + LINES, "a.mtx", "--format counted", {"format": "counted"}),
        (BANNER + "% 4 4 4\n" + LINES, "a.mtx", "--format counted", {"format": "counted"}),
        ("4 4\n2 3\n1 3\n1 2 4\n3\n", "a.txt", "--format metis", {"format": "metis"}),
        ("1 2 3\n2 3\n3 4\n4\n", "a.txt", "--format adjlist", {"format": "adjlist"}),
        ("1\t2,3\n2\t1,3\n3\t1,2,4\n4\t3\n", "a.txt", "--format adjlist", {"format": "adjlist"}),
        (str(MATRIX), "a.json", "--format matrix", {"format": "matrix"}),
        (format_edges("1{},1{}", "0,1\n"), "a.csv", "--header", {"header": True}),
        (LINES, "a.graph", "METIS.*--format", {"format": "edgelist"}),
        (format_edges("n{}\tr{odd}\tn{}"), "a.tsv", "no id in common", {"source": "1", "target": "3"}),
        (format_edges("n{} -> n{}"), "a.txt", "no id in common", {"source": "1", "target": "3"}),
        (format_edges("{number},{},{}", "key,a,b\n"), "a.csv", "counts upwards", {"source": "a", "target": "b"}),
        (
            format_edges("x,y,z,{},{}", "p,q,r,s,t\n"),
            "a.csv",
            r"5 \(t\), with --source",
            {"source": "s", "target": "t"},
        ),
    ],
)
def test_an_undeclared_layout_is_refused_with_an_option_that_gives_the_right_graph(text, name, message, options):
    with raises_user_error(message, format_flag):
        read_text(text, name)
    assert read_text(text, name, **options).adjacency.toarray().tolist() == MATRIX


@pytest.mark.parametrize(
    "text",
    [
        format_edges('"{number}" "n{}" "n{}"', '"from" "to"\n'),
        format_edges('"{number}" {} {}', '"paper" "cited"\n'),
        format_edges("{},{},x,y,z{odd}", "gene1,gene2,p,q,r\n"),
        format_edges("({}, {}),"),
        format_edges("(n{}, n{})"),
        format_edges("(np.int64({}), np.int64({}))"),
        format_edges("(0, {})\t(0, {})"),
        format_edges("{number},{},{}", ",0,1\n"),
        format_edges(",,{},{},NEAR", "_id,name,_start,_end,_type\n1,a,,,\n2,b,,,\n3,c,,,\n4,d,,,\n"),
        "\ufeff" + BANNER + "4 4 4\n" + LINES.strip() + " ",
    ],
)
def test_a_declared_layout_needs_no_option(text):
    assert read_text(text).adjacency.toarray().tolist() == MATRIX


@pytest.mark.parametrize(
    ("header", "options", "isolated_count"),
    [("% bip unweighted\n% 3 2 3\n", {}, 1), (":START_ID(A) :END_ID(B)\n", {}, 0), ("", {"bipartite": True}, 0)],
)
def test_two_id_spaces_stay_apart(header, options, isolated_count):
    expected = np.pad([[0, 0, 1, 1], [0, 0, 0, 1], [1, 0, 0, 0], [1, 1, 0, 0]], (0, isolated_count))
    assert read_text(header + "1 1\n1 2\n2 2\n", **options).adjacency.toarray().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c"><!ENTITY d "&b;&b;">]><graphml>&d;</graphml>', "entities"),
        ("<graphml><graph></graph><graph></graph></graphml>", "several or nested"),
        ("<gexf><graph><nodes>", "Could not read .* gexf"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "Could not read .* gml"),
        ("*Vertices 1900000000\n*Edges\n1 2\n", "limit"),
        (BANNER + "1900000000 1900000000 1\n1 2\n", "limit"),
        (BANNER + "9 9 90000000000\n1 2\n", "more than it can hold"),
        ("p sp 1900000000 1\na 1 2 3\n", "limit"),
        ("p sp 4 3\na 1 2 3\n", "declares 3 edges"),
        ("% sym unweighted\n% 1 1900000000 1900000000\n1 2\n", "limit"),
        ("digraph G {\na -> b\n}\n", "DOT"),
        ('{"nodes": [1, 2], "links": []}', "JSON object"),
    ],
)
def test_a_wrong_or_impossible_file_is_refused(text, message):
    with raises_user_error(message, format_flag):
        read_text(text)


def test_matrix_parts_that_point_outside_the_matrix_are_refused():
    np.savez("a.npz", adj_data=[1.0], adj_indices=[2**30], adj_indptr=[0, 1, 1], adj_shape=[2, 2])
    with raises_user_error("Could not read", format_flag):
        load_graph("a.npz")


def test_archives_have_a_choice_of_member_and_a_limit(monkeypatch):
    monkeypatch.setattr("pipeline.tables.compression.EXPANSION_ALLOWANCE_BYTES", 1 << 20)
    Path("large.txt").write_text("1 2\n" * 2_000_000)
    Path("a.txt.gz").write_bytes(gzip.compress(Path("large.txt").read_bytes()))
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add("large.txt")
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("large.txt")
        archive.writestr("../small.txt", LINES)
    for name, member in ("a.txt.gz", None), ("a.tgz", None), ("a.zip", "large.txt"):
        with raises_user_error("expands to more than", format_flag):
            load_graph(name, member=member)
    with raises_user_error("holds 2 files.*--member", format_flag):
        load_graph("a.zip")
    assert load_graph("a.zip", member="small.txt").adjacency.toarray().tolist() == MATRIX
