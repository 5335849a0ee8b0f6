"""A run detects changes to its files and its data, and replaces only what it has written."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from pipeline import spectra
from pipeline.common.errors import InputError, StoreError
from pipeline.datasets.generated import generate_demo
from specformer import predict, train
from specformer.experiments.inputs import NodeInputs
from specformer.settings.schema import DataConfig
from tests.support.node_tables import CLASSES, IDS, PARTS, SIGNAL, write_nodes


def train_ring(*arguments, out="run"):
    data = "data.graph=ring.txt", "data.nodes=nodes.csv"
    train.main(
        ["own", "search=null", *data, "model.width=8", "--epochs", "2", "--device", "cpu", "--out", out, *arguments]
    )


@pytest.fixture
def run():
    write_nodes(signal=SIGNAL)
    train_ring()
    return Path("run")


def test_altered_weights_are_refused(run):
    content = (weights := run / "seed-0/best.pt").read_bytes()
    weights.write_bytes(content[: len(content) // 2] + b"\1\2\3\4" + content[len(content) // 2 + 4 :])
    with pytest.raises(StoreError, match=r"best\.pt is corrupt"):
        predict.main(["run"])


def test_predictions_replace_earlier_predictions_but_no_lookalike_and_no_edited_copy(run):
    for _ in range(2):
        predict.main(["run", "--out", "scores.csv"])
    edited = Path("scores.csv").read_text() + "200,1,test,0,1,0,0\n"
    for name in ("scores.csv", "lookalike.csv"):
        Path(name).write_text(edited)
        with pytest.raises(InputError, match="edited or not written by this command"):
            predict.main(["run", "--out", name])
        assert Path(name).read_text() == edited


def test_overwriting_removes_stale_outputs_and_keeps_the_users_files(run):
    predict.main(["run"])
    own_files = [run / name for name in ("seed-notes/result.json", "seed-0/notes.txt", "mine.csv")]
    for path in own_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    train_ring("train.lr=0.1", "--overwrite")
    assert [path.read_text() for path in own_files] == ["mine"] * 3
    assert not (run / "predictions.csv").exists()


def test_a_changed_test_feature_is_detected_and_a_reordered_file_is_not(run):
    pd.read_csv("nodes.csv", dtype=str)[::-1].to_csv("nodes.csv", index=False)
    predict.main(["run"])
    write_nodes(signal=np.where(IDS == 3, 0, SIGNAL))
    with pytest.raises(InputError, match="data has changed"):
        predict.main(["run"])


def test_the_digest_of_sparse_features_includes_their_rows_and_shape(monkeypatch):
    graph, data = generate_demo()
    digests = set()
    for row, width in ((0, 50), (1, 50), (0, 60)):
        changed = replace(data, features=sp.csr_array(([1.0], ([row], [3])), (graph.n, width)))
        monkeypatch.setattr("pipeline.datasets.registry.DataSet.load_node_data", lambda *_, data=changed: data)
        digests.add(NodeInputs(DataConfig(graph="demo"), None).compute_digest())
    assert len(digests) == 3


def test_a_model_that_predicts_one_class_and_an_untrained_class_are_reported(capsys):
    labels = np.where(IDS % 20 == 3, "rare", np.where(CLASSES, "common", "other"))
    write_nodes(label=labels, split=PARTS, noise=IDS % 3)
    train_ring("--epochs", "20", "train.lr=0.05")
    output, expected = capsys.readouterr().out, np.mean(labels[PARTS == "test"] == "common")
    assert f"majority class scores {100 * expected:.2f}%" in output
    assert "predicts one class" in output
    assert "no training row: rare" in output


def test_a_named_store_must_meet_the_requested_tolerance():
    write_nodes(signal=SIGNAL)
    spectra.main(["--graph", "ring.txt", "--k", "all", "--tol", "1e-3", "--out", "store"])
    with pytest.raises(StoreError, match=r"does not meet spectrum\.tol=1e-11"):
        train_ring("spectrum.store=store", "spectrum.tol=1e-11")


@pytest.mark.parametrize("name", ["a#b.zarr", "a?b.zarr", "a::b.zarr", "file:a", "[ab]"])
def test_a_local_store_path_is_never_a_url_or_a_pattern(name):
    write_nodes(signal=SIGNAL)
    spectra.main(["--graph", "ring.txt", "--k", "all", "--out", name])
    train_ring(f"spectrum.store={json.dumps(name)}")
    assert sorted(os.listdir()) == sorted([name, "nodes.csv", "ring.txt", "run"])
    assert not Path(name, ".staging").exists()
