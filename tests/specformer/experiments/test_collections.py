"""Collections of any graphs: the three formats hold the same data, and a model learns from each kind of input."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from pipeline import spectra, write_collection
from pipeline.common.errors import InputError
from pipeline.graph_collections.collection_files import CollectionFiles
from pipeline.readers.options import ReadOptions
from pipeline.store.collection_store import CollectionStore
from specformer import predict, report, train, train_run
from tests.support.graphs import assert_collection_verifies

TABLES = ["data.graph=edges.csv", "data.nodes=nodes.csv", "data.graph_labels=labels.csv", "data.edge_label=kind"]
SMALL_MODEL = {
    "model.width": 16,
    "model.layers": 1,
    "train.epochs": 8,
    "train.warmup": 1,
    "train.lr": 0.02,
    "train.batch": 8,
}


def create_graphs(signal, count=48):
    """Return paths and cycles with random inputs, of which only `signal` tells the class."""
    rng, graphs = np.random.default_rng(0), []
    for number in range(count):
        label, n = number % 2, int(rng.integers(4, 8))
        is_cycle = label if signal == "edges" else rng.integers(2)
        sources = np.arange(n - 1 + is_cycle)
        x = rng.standard_normal((n, 1)).round(2) + 4 * label * (signal == "x")
        kinds = np.full(len(sources), label if signal == "kind" else rng.integers(2))
        edge_index = torch.tensor(np.array([sources, (sources + 1) % n]))
        graphs.append(
            SimpleNamespace(edge_index=edge_index, num_nodes=n, x=x, edge_attr=kinds, y=torch.tensor([label]))
        )
    return graphs


def write_tables(graphs):
    edges = [
        (g, *pair, kind)
        for g, graph in enumerate(graphs)
        for pair, kind in zip(graph.edge_index.T.tolist(), graph.edge_attr, strict=True)
    ]
    nodes = [(g, node, x) for g, graph in enumerate(graphs) for node, x in enumerate(graph.x[:, 0])]
    labels = [(g, graph.y.item()) for g, graph in enumerate(graphs)]
    for name, rows, columns in (
        ("edges", edges, "source target kind"),
        ("nodes", nodes, "id x"),
        ("labels", labels, "label"),
    ):
        frame = pd.DataFrame(rows, columns=["Graph ID", *columns.split()])
        frame.sample(frac=1, random_state=0).to_csv(f"{name}.csv", index=False)


def write_tu_directory(graphs):
    (raw := Path("TOY/raw")).mkdir(parents=True)
    offsets = np.cumsum([1] + [graph.num_nodes for graph in graphs])
    edges = np.vstack([graph.edge_index.numpy().T + offset for graph, offset in zip(graphs, offsets, strict=False)])
    parts = {
        "A": np.vstack([edges, edges[:, ::-1]]),
        "edge_labels": np.tile(np.concatenate([graph.edge_attr for graph in graphs]), 2),
        "graph_indicator": np.repeat(np.arange(len(graphs)) + 1, np.diff(offsets)),
        "node_attributes": np.vstack([graph.x for graph in graphs]),
        "graph_labels": [2 * graph.y.item() - 1 for graph in graphs],
    }
    for name, values in parts.items():
        np.savetxt(raw / f"TOY_{name}.txt", values, "%g", ", ")


def test_the_three_formats_give_the_same_inputs_and_spectra():
    write_tables(graphs := create_graphs("x"))
    write_tu_directory(graphs)
    write_collection(graphs, "batch.npz")
    sources = [
        CollectionFiles(Path("edges.csv"), ReadOptions(), Path("nodes.csv"), Path("labels.csv"), "kind"),
        CollectionFiles(Path("TOY"), ReadOptions()),
        CollectionFiles(Path("batch.npz"), ReadOptions()),
    ]
    data = [files.read_data(has_labels=True) for files in sources]
    first, *others = (part.encode_graphs(part.fit_schema(np.arange(20))) for part in data)
    for other in others:
        assert other.graphs.fingerprint == first.graphs.fingerprint
        np.testing.assert_array_equal(other.bonds, first.bonds)
        np.testing.assert_allclose(other.features.toarray(), first.features.toarray())
        np.testing.assert_array_equal(other.labels.values, np.arange(48) % 2)
    for arguments in ["TOY"], ["batch.npz"], ["edges.csv", "--graph-id", "graph_id"]:
        spectra.main(["--graph", *arguments, "--out", "store"])
    assert_collection_verifies(store := CollectionStore("store"))
    number = next(number for number, graph in enumerate(graphs) if graph.edge_index.shape[1] == graph.num_nodes)
    n, start = graphs[number].num_nodes, first.graphs.node_starts[number]
    expected = np.sort(1 + 2 * np.cos(2 * np.pi * np.arange(n) / n)) / 3
    np.testing.assert_allclose(store.spectra.eigenvalues[start : start + n], expected, atol=1e-9)


@pytest.mark.parametrize("signal", ["edges", "x", "kind"])
def test_a_model_learns_from_each_input(signal):
    assert train_run(create_graphs(signal), out="run", settings=SMALL_MODEL).result["test_mean"] > 0.9


def test_a_run_predicts_for_new_graphs_without_labels():
    write_tables(create_graphs("x"))
    train.main(["own-graphs", *TABLES, *(f"{key}={value}" for key, value in SMALL_MODEL.items()), "--out", "run"])
    predict.main(["run", "--out", "old.csv"])
    report.main(["run"])
    write_tables(create_graphs("x", 60))
    Path("labels.csv").unlink()
    predict.main(["run", "data.graph=edges.csv", "--out", "new.csv"])
    old, new = pd.read_csv("old.csv"), pd.read_csv("new.csv")
    np.testing.assert_allclose(new.p_1[:48], old.p_1, atol=1e-5)
    assert new["class"][48:].tolist() == [0, 1] * 6
    assert json.loads(Path("run/result.json").read_text())["graph"] == "edges"


def test_other_graphs_do_not_shape_the_encoding_of_the_training_graphs():
    graphs, encodings = create_graphs("x"), []
    for change in (0, 100):
        graphs[-1].x, graphs[-1].edge_attr = graphs[-1].x + change, graphs[-1].edge_attr + change
        write_collection(graphs, "batch.npz")
        encodings.append(CollectionFiles(Path("batch.npz"), ReadOptions()).read_data(True).fit_schema(np.arange(47)))
    assert encodings[0] == encodings[1]


def test_a_table_of_many_graphs_is_not_read_as_one():
    write_tables(create_graphs("x"))
    with pytest.raises(InputError, match="could list many graphs"):
        spectra.main(["--graph", "edges.csv", "--k", "2"])


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("labels.csv", "99,1", "the graph 99 has no edge or node"),
        ("labels.csv", "3,1", "the graph 3 has a row already"),
        ("nodes.csv", "0,0,1.5", "this node has a row already"),
        ("edges.csv", "0,0,77,1", "1 nodes that have edges have no row"),
        ("edges.csv", "0,0,NaN,1", "'NaN' is not an integer"),
        ("edges.csv", "0,0,,1", "'target' is empty"),
    ],
)
def test_tables_that_disagree_are_refused(name, line, message):
    write_tables(create_graphs("x"))
    Path(name).write_text(f"{Path(name).read_text()}{line}\n")
    with pytest.raises(InputError, match=message):
        train.main(["own-graphs", *TABLES])
