"""Runs on a user's table give their stored predictions, in every format version. The fixtures never change."""

import json
from pathlib import Path

import pandas as pd
import pytest

from pipeline.common.errors import StoreError
from pipeline.node_data.schema import RawNodeData
from specformer import predict, train
from tests.stored.test_format_1 import STORED, copy_fixture


def predict_fixture(fixture):
    predict.main([f"{fixture}/run", f"data.graph={fixture}/edges.csv", f"data.nodes={fixture}/nodes.csv"])
    actual, expected = (
        pd.read_csv(root / "run/predictions.csv", dtype={"id": str}) for root in (fixture, STORED / fixture)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_keeps_its_own_split_and_encoding(version):
    fixture = copy_fixture(f"table-run-format-{version}")
    assert json.loads((fixture / "run/settings.json").read_text())["format_version"] == version
    predict_fixture(fixture)


def test_the_saved_schema_is_used_even_if_fitting_changes(monkeypatch):
    fit_schema = RawNodeData.fit_schema
    monkeypatch.setattr(RawNodeData, "fit_schema", lambda data, train, _: fit_schema(data, train[::2]))
    predict_fixture(copy_fixture("table-run-format-2"))


def test_altered_weights_of_version_1_are_refused():
    weights = Path(fixture := copy_fixture("table-run-format-1"), "run/seed-0/best.pt")
    content = weights.read_bytes()
    start = content.index(b"data/0") + 80
    weights.write_bytes(content[:start] + bytes(value ^ 1 for value in content[start:][:4]) + content[start + 4 :])
    with pytest.raises(StoreError, match="corrupt"):
        predict_fixture(fixture)


def test_the_command_of_a_run_without_a_search_still_continues_it():
    fixture = copy_fixture("table-run-format-2")
    settings = json.loads((path := fixture / "run/settings.json").read_text())
    settings["data"] |= {"graph": f"{fixture}/edges.csv", "nodes": f"{fixture}/nodes.csv"}
    overrides = [
        f"{name}.{key}={json.dumps(value)}"
        for name in ("data", "model", "train")
        for key, value in settings[name].items()
    ]
    train.main(["own", *overrides, "--out", str(fixture / "run"), "--seeds", "2"])
    assert json.loads(path.read_text())["format_version"] == 2
    assert [run["seed"] for run in json.loads((fixture / "run/result.json").read_text())["runs"]] == [0, 1]


def test_a_run_on_a_collection_predicts_and_continues():
    fixture = copy_fixture("collection-run-format-3")
    predict.main([f"{fixture}/run", "--out", "out.csv"])
    expected = pd.read_csv(STORED / fixture / "run/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, atol=1e-4)
    data = [
        f"data.{key}={fixture}/{name}.csv"
        for key, name in (("graph", "edges"), ("nodes", "nodes"), ("graph_labels", "labels"))
    ]
    settings = json.loads((fixture / "run/settings.json").read_text())
    overrides = [
        f"{name}.{key}={json.dumps(value)}" for name in ("model", "train") for key, value in settings[name].items()
    ]
    train.main(["own-graphs", *data, "data.edge_label=kind", *overrides, "--epochs", "3", "--out", f"{fixture}/run"])
    old, new = (pd.read_csv(root / "run/seed-0/metrics.csv") for root in (STORED / fixture, fixture))
    assert (len(new), new.seconds[:2].tolist()) == (3, old.seconds.tolist())
