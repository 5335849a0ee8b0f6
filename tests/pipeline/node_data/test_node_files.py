"""Node tables and arrays as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.common.errors import InputError
from pipeline.node_data.splits import create_split
from pipeline.tables.table import read_table
from specformer.cli import format_setting
from specformer.experiments.inputs import NodeInputs
from specformer.settings.schema import DataConfig
from tests.support.commands import raises_user_error

CLEAN = "id,size,colour,label\n10,1.5,red,cat\n20,2.5,blue,dog\n30,3.5,red,\n40,4.5,blue,cat\n"
FEATURES = np.column_stack([[-3, -1, 1, 3], [0, 1, 0, 1], [1, 0, 1, 0]])


def load_node_table(text=None, name="nodes.csv", edges="10 20\n20 30\n30 40\n", **options):
    Path("edges.txt").write_text(edges)
    if text is not None:
        Path(name).write_bytes(text.encode())
    inputs = NodeInputs(DataConfig(graph="edges.txt", nodes=name, **options), None)
    return inputs.graph, inputs.get_data(np.arange(inputs.graph.n))


def assert_clean(graph, data, expected_features=FEATURES):
    assert graph.node_ids.tolist() == [10, 20, 30, 40]
    assert (data.labels.task, data.labels.names, data.labels.values.tolist()) == (
        "classes",
        ["cat", "dog"],
        [0, 1, -1, 0],
    )
    np.testing.assert_allclose(data.features, expected_features, 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ","),
        "My animals, 2024\n\n" + CLEAN.replace("\n20", "\n,,,\n\n20"),
        "# exported\n# " + CLEAN.replace("30,3.5,red,", "# a remark\n30,3.5,red,N/A"),
        "Label, Colour, Size, Node ID\ncat, blue, 4.5, 40\n, RED, 3.5, 30\ndog, blue, 2.5, 20.0\ncat , red, 1.5, 10\n",
        ",id,size,colour,label\n0,10,1.5,red,cat\n1,20,2.5,blue,dog\n2,30,3.5,red,\n3,40,4.5,blue,cat\n",
        CLEAN.replace(".5,", ".5 kg,"),
        "# an id and label file\nsize colour label\n10 1.5 red cat\n20 2.5 blue dog\n30 3.5 red n/a\n40 4.5 blue cat\n",
        "paper size colour class\n10 1.5 red cat\n20 2.5 blue dog\n30 3.5 red #N/A\n40 4.5 blue cat\n",
        "id,title,size,colour,label\n10,A,1.5,red,cat\n20,B,2.5,blue,dog\n30,C,3.5,red,\n40,D,4.5,blue,cat\n",
    ],
)
def test_every_spelling_of_a_table_gives_the_same_data(text):
    assert_clean(*load_node_table(text))


def test_parquet_arrays_and_a_table_without_a_header_give_the_same_data():
    assert_clean(*load_node_table(CLEAN.partition("\n")[2], label=4))
    load_node_table(CLEAN)
    pd.read_csv("nodes.csv").set_index("id").to_parquet("nodes.parquet")
    assert_clean(*load_node_table(name="nodes.parquet"))
    labels = np.array(["cat", "dog", "", "cat"])
    np.savez("nodes.npz", ids=[40, 30, 20, 10], x=FEATURES[::-1, :1], y=labels[::-1])
    assert_clean(*load_node_table(name="nodes.npz"), FEATURES[:, :1])
    sp.save_npz("x.npz", sp.csr_array(FEATURES[:, :1]))
    np.save("y.npy", labels)
    assert_clean(*load_node_table(name="y.npy", features="x.npz"), FEATURES[:, :1])
    scipy.io.savemat("nodes.mat", {"features": FEATURES, "labels": [0, 1, -1, 0]})
    assert load_node_table(name="nodes.mat")[1].labels.values.tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize(
    ("cells", "options", "task", "names", "values"),
    [
        (["2", "10", "NA", "2.0"], {"spelling": "merge"}, "classes", ["2", "10"], [0, 1, -1, 0]),
        (["-1", "1", "", "1"], {}, "classes", ["-1", "1"], [0, 1, -1, 1]),
        (["-1", "0", "1", "0"], {"unlabelled": -1}, "classes", ["0", "1"], [-1, 0, 1, 0]),
        (["NA", "EU", "", "EU"], {"unlabelled": []}, "classes", ["EU", "NA"], [1, 0, -1, 0]),
        (["0.5", "2", "", "-1"], {}, "regression", ["label"], [[0.5], [2], [np.nan], [-1]]),
        (["a|b", "a", "", "b"], {}, "multilabel", ["a", "b"], [[1, 1], [1, 0], [np.nan] * 2, [0, 1]]),
    ],
)
def test_the_task_follows_from_the_labels(cells, options, task, names, values):
    labels = load_node_table(
        "id,label\n" + "".join(f"{10 + 10 * i},{cell}\n" for i, cell in enumerate(cells)), **options
    )[1].labels
    assert (labels.task, labels.names) == (task, names)
    np.testing.assert_array_equal(labels.values, values)


def test_an_empty_row_does_not_change_how_true_and_false_are_read():
    text = "id,on,label\n10,true,a\n20,false,b\n30,true,a\n40,false,b\n"
    assert (
        load_node_table(text)[1].features.tolist()
        == load_node_table(text + "\n,,\n")[1].features.tolist()
        == [[1], [-1], [1], [-1]]
    )


def test_splits_are_found_by_their_content_and_are_never_features():
    rows = ["id,fold,split_2,train_mask,val_mask,test_mask,size,label"]
    rows += ["40,train,test,1,0,0,1,a", "30,Train,train,0,1,0,2,b", "20,val,train,0,0,1,3,a", "10,test,valid,1,0,0,4,b"]
    data = load_node_table("\n".join(rows))[1]
    assert data.features.shape == (4, 1)
    actual = [[part.tolist() for part in create_split(data.labels, data.splits, "given", seed)] for seed in range(3)]
    assert actual == [[[2, 3], [1], [0]], [[1, 2], [0], [3]], [[0, 3], [2], [1]]]
    np.savez("nodes.npz", y=[0, 1, 0, 1], train_idx=[0, 1], val_idx=[2], test_idx=[1, 3])
    data = load_node_table(name="nodes.npz")[1]
    with pytest.raises(InputError, match="in two parts"):
        create_split(data.labels, data.splits, "given", 0)


def test_nodes_without_edges_join_the_graph_and_a_table_of_labels_need_not_list_all_nodes():
    graph, data = load_node_table("id,label\nb,x\nzed,y\na,y\n", edges="source,target\na,b\nb,c\n")
    assert graph.node_ids.tolist() == ["a", "b", "c", "zed"]
    assert graph.adjacency.sum(axis=1).tolist() == [1, 2, 1, 0]
    assert data.labels.values.tolist() == [1, 0, -1, 1]
    assert data.features.shape == (4, 5)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"label": "lable"}, "Did you mean 'label'"),
        (CLEAN.replace("label", "kind"), {}, "Set data.label to one of id, size, colour, kind"),
        (CLEAN.replace("2.5", "2.5x"), {}, "line 3: '2.5x' in the column 'size' is not a number"),
        (CLEAN.replace("2.5", "inf"), {}, "line 3: the column 'size' is infinite"),
        (CLEAN + "20,1,red,cat\n", {}, "line 6: the id 20 has a row already"),
        (CLEAN + ",1,red,cat\n", {}, "line 6: the id"),
        (CLEAN + "50,1,red,cat,extra\n", {}, "line 6: more than"),
        (CLEAN.replace("40,4.5,blue,cat\n", ""), {}, "1 nodes of the graph have no row"),
        (CLEAN.replace("0,", "1,"), {}, "The ids do not match"),
        (CLEAN.replace("10,", "n10,"), {}, "line 2: the id 'n10' is not an integer"),
        (CLEAN.replace("dog", "unknown"), {}, "line 3: is 'unknown' a class"),
        (CLEAN, {"features": ["label"]}, "both a label and a feature"),
        ("id,label\n1,a\n2,b\n3,a\n", {"edges": "0 1\n1 2\n"}, "count from 1"),
        ("id,label\n1,a\n2,b\n3,a\n4,b\n", {"edges": "0 1\n1 2\n"}, "count from 1"),
        ("id,label\nAnn,a\nbob,b\n", {"edges": "u v\nann bob\n"}, "line 2: the id 'Ann' is 'ann' in the graph"),
        ("id,label\nann,a\nbob,b\nTotal,\n", {"edges": "u v\nann bob\n"}, "line 4: 'Total' is a summary"),
        (CLEAN.replace("dog", "dog; old"), {}, "could be names or lists"),
        ("id,split,label\n10,train,a\n20,tarin,b\n", {}, "line 3: 'tarin'"),
        (CLEAN, {"edges": "10 20 1999\n20 30 2001\n"}, "data.weights=3 or data.weights=none"),
        ("id,label\n10,(1.5)\n20,(2.5)\n30,1.5\n", {}, "line 2: '.1.5.' in the column 'label' is not a number"),
        ("id,flag,kind\n10,y,a\n20,n,b\n30,y,a\n40,n,b\n", {}, "Which column"),
        (CLEAN, {"label": 4}, "has no column '4'"),
        ("", {}, "is empty"),
        (None, {}, "There is no file"),
    ],
)
def test_an_ambiguous_or_broken_table_is_refused_with_its_cause(text, options, message):
    with raises_user_error(message, format_setting):
        load_node_table(text, **options)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.integers(-(2**70), 2**70), min_size=4, max_size=12, unique=True), st.randoms())
def test_each_row_is_joined_to_its_node_for_any_ids_in_any_order(ids, random):
    rows = [f"{node},{index + 0.5},{'ab'[index % 2]}\n" for index, node in enumerate(ids)]
    random.shuffle(rows)
    graph, data = load_node_table(
        "id,size,label\n" + "".join(rows), edges="".join(f"{ids[0]} {node}\n" for node in ids[1:-1])
    )
    indices = [ids.index(int(node)) for node in graph.node_ids]
    assert np.argsort(data.features[:, 0]).tolist() == np.argsort(indices).tolist()
    assert data.labels.values.tolist() == [index % 2 for index in indices]
    assert np.diff(graph.adjacency.indptr)[indices.index(0)] == len(ids) - 2


def test_zero_padded_ids_keep_their_spelling_and_match_a_table_without_the_zeros():
    graph, data = load_node_table("id,label\n10,a\n2,b\n1,a\n", edges="001 002\n002 010\n")
    assert (graph.node_ids.tolist(), data.labels.values.tolist()) == (["001", "002", "010"], [0, 1, 0])


def test_names_with_spaces_in_a_tab_separated_header_do_not_shift_the_columns():
    Path("nodes.tsv").write_text(
        "node id\tpage count\tlabel\n" + "".join(f"{i}\t{2 * i}\t{i % 2}\n" for i in range(30))
    )
    frame = read_table(Path("nodes.tsv"), ["label"]).frame
    assert list(frame) == ["node id", "page count", "label"]
    assert frame.label.tolist() == ["0", "1"] * 15
