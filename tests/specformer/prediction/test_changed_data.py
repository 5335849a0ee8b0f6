"""Runs in moved projects, and predictions on graphs that have changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipeline.common.errors import InputError
from specformer import load_run, predict, report, train, train_run

RNG = np.random.default_rng(0)
N = 300
SOURCES = RNG.integers(N, size=8 * N)
EDGES = pd.DataFrame(
    {"source": SOURCES, "target": (SOURCES + 3 * RNG.integers(N, size=8 * N) + (RNG.random(8 * N) < 0.05)) % N}
)
NODES = pd.DataFrame({"id": range(N), "label": np.array(["a", "b", "c"])[np.arange(N) % 3]})
NODES["x"] = np.arange(N) % 3 + 1.5 * RNG.standard_normal(N)
COMMON = {"search": None, "spectrum.k": 20, "model.width": 16, "train.lr": 0.03, "train.epochs": 40}
RESIDUAL = {"model.propagate": "residual", "model.polynomial": 0, "model.p_feat": 0}
MODELS = {
    "neighbours as features": {"data.features": []},
    "neighbours": RESIDUAL | {"model.neighbour_inputs": True, "model.spectral_layers": 0},
    "eigenvectors": RESIDUAL | {"model.eigenvector_inputs": True, "model.spectral_layers": 0},
    "labels": RESIDUAL | {"model.label_inputs": 0.5, "model.label_propagation": 0.5, "model.smoothing": 0.3},
}


def predict_on(edges, nodes):
    edges.to_csv("new_edges.csv", index=False)
    nodes.to_csv("new_nodes.csv", index=False)
    return load_run("run", {"data.graph": "new_edges.csv", "data.nodes": "new_nodes.csv"}).predictions.set_index("id")


@pytest.mark.parametrize("model", MODELS)
def test_nodes_that_were_removed_for_training_are_predicted_without_any_new_label(model):
    is_kept = NODES.id % 10 > 0
    kept_edges = EDGES[(EDGES % 10 > 0).all(axis=1)]
    before = train_run(kept_edges, NODES[is_kept], out="run", settings=COMMON | MODELS[model]).predictions.set_index(
        "id"
    )
    # Reordered rows without labels are the same data.
    pd.testing.assert_frame_equal(predict_on(kept_edges, NODES[is_kept][::-1].drop(columns="label")), before, atol=1e-4)
    after = predict_on(EDGES, NODES.assign(label="wrong"))
    assert after.split.tolist() == before.split.reindex(range(N), fill_value="").tolist()
    assert (after["class"] == NODES.label)[~is_kept].mean() > 0.8


def test_another_graph_needs_a_model_without_weights_for_nodes():
    order = RNG.permutation(N)
    edges, nodes = EDGES.map(order.__getitem__), NODES.assign(id=order)
    train_run(EDGES, NODES, out="run", settings=COMMON | MODELS["neighbours"] | {"train.epochs": 1})
    with pytest.raises(InputError, match=r"only 0 of these.*model\.neighbour_inputs=false"):
        predict_on(edges, nodes)
    settings = COMMON | RESIDUAL | {"train.epochs": 5}
    before = train_run(EDGES, NODES, out="run", settings=settings, overwrite=True).predictions
    np.testing.assert_allclose(predict_on(edges, nodes).p_a[order], before.p_a, atol=1e-4)
    with pytest.raises(InputError, match="has no column 'x'"):
        predict_on(edges, nodes.drop(columns="x"))


def test_a_moved_project_predicts_reports_and_takes_more_seeds(monkeypatch):
    monkeypatch.delenv("SPECFORMER_STORES")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    EDGES.to_csv("edges.csv", index=False)
    NODES.to_csv("nodes.csv", index=False)
    command = ["own", "search=null", "data.graph=edges.csv", "data.nodes=nodes.csv", "spectrum.k=20", "--epochs", "2"]
    train.main(command)
    expected = load_run("runs/own").predictions
    monkeypatch.chdir("..")
    shutil.move("project", "moved")
    predict.main(["moved/runs/own", "--out", "out.parquet"])
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_dtype=False)
    assert not Path("spectra").exists()
    monkeypatch.chdir("moved")
    report.main(["runs/own"])
    train.main([*command, "--seeds", "2"])
    assert [path.name for path in Path("runs").iterdir()] == ["own"]
    assert len(json.loads(Path("runs/own/result.json").read_text())["runs"]) == 2
