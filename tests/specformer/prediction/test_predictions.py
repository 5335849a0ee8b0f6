"""Tasks on users' files, with their scores, predictions and reports."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from pipeline.common.errors import InputError, SpectraError, StoreError
from specformer import predict, report, train
from specformer.prediction import predictions

N, RNG = 240, np.random.default_rng(0)
GROUP = np.arange(N) % 3
UNSAFE_TEXT = "=<script>$x^$"
NODES = pd.DataFrame(
    {
        "id": [f"n{i}" for i in range(N - 1)] + ["@last"],
        "kind": np.array(["one", "two", UNSAFE_TEXT])[GROUP],
        "first": GROUP == 0,
        "last": np.where(RNG.random(N) < 0.2, np.nan, GROUP == 2),
        "amount": 1000.5 + 100 * GROUP,
    }
)


def train_on_groups(*settings):
    """Train with `settings` on a graph without features, whose edges stay mostly within three groups."""
    rng = np.random.default_rng(0)
    sources = rng.integers(N, size=8 * N)
    targets = np.where(
        rng.random(8 * N) < 0.9, (sources + 3 * rng.integers(N, size=8 * N)) % N, rng.permutation(sources)
    )
    pd.DataFrame({"source": NODES.id.values[sources], "target": NODES.id.values[targets]}).to_csv(
        "edges.csv", index=False
    )
    NODES.to_csv("nodes.csv", index=False)
    files = "data.graph=edges.csv", "data.nodes=nodes.csv", "data.features=[]"
    train.main(
        ["own", "search=null", *files, "train.lr=0.02", "--epochs", "50", "--device", "cpu", "--out", "run", *settings]
    )
    return json.loads(Path("run/result.json").read_text())


def read_predictions(*arguments):
    predict.main(["run", "--out", "out.parquet", *arguments])
    return pd.read_parquet("out.parquet").merge(NODES, on="id")


def read_report_table():
    """Write the report, and return the rows of its tables by their first cell."""
    report.main(["run"])
    rows = (re.findall("<td>(.*?)</td>", line) for line in Path("run/report.html").read_text().splitlines())
    return {row[0]: row[1:] for row in rows if row}


@pytest.mark.slow
def test_classes_are_predicted_by_the_seed_that_is_best_on_validation_and_names_stay_text():
    best = max(
        train_on_groups("data.label=kind", "--seeds", "2", "spectrum.k=20")["runs"], key=lambda run: run["valid"]
    )
    table = read_predictions("--embeddings")
    test = table.query("split == 'test'")
    assert (test["class"] == test.kind).mean() == best["test"] > 0.9
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1, 1e-5)
    assert table.filter(like="embedding_").shape == (N, 64)
    predict.main(["run"])
    text = Path("run/predictions.csv").read_text()
    assert '"\'@last"' in text
    assert f'"{UNSAFE_TEXT}' not in text
    assert read_report_table()["one"][2] == f"{100 * (test.query("kind == 'one'")['class'] == 'one').mean():.2f}%"
    page = Path("run/report.html").read_text()
    assert "=&lt;script&gt;" in page
    assert "<script" not in page
    assert "http" not in page.replace("base64,", "\0").split("\0")[0]
    figure_names = {path.stem for path in Path("run/report").glob("*.png")}
    # All 20 eigenvalues are low, so the attention between thirds would say nothing.
    assert figure_names >= {"curves", "filters", "responses", "density", "roc", "precision", "map"}
    assert "attention" not in figure_names


@pytest.mark.slow
def test_many_labels_with_gaps_are_scored_by_roc_auc():
    result, test = train_on_groups("data.label=[first,last]"), read_predictions().query("split == 'test'")
    known = test.dropna()
    expected = (sk.roc_auc_score(test["first"], test.p_first) + sk.roc_auc_score(known["last"], known.p_last)) / 2
    assert (result["metric"], result["test_mean"]) == ("roc_auc", pytest.approx(expected, abs=1e-3))
    assert expected > 0.95
    table = read_report_table()
    assert table["first"] == [str(len(test)), f"{100 * sk.roc_auc_score(test['first'], test.p_first):.2f}%"]
    assert table["last"][0] == str(len(known))


@pytest.mark.slow
def test_regression_is_scored_by_mae_in_the_targets_units():
    result, test = train_on_groups("data.label=amount"), read_predictions().query("split == 'test'")
    assert (result["metric"], result["test_mean"]) == (
        "mae",
        pytest.approx((test.amount - test.predicted_amount).abs().mean(), 1e-4),
    )
    assert result["test_mean"] < 30
    assert result["valid_mean"] == pd.read_csv("run/seed-0/metrics.csv").valid_metric.min()
    assert read_report_table()["amount"] == [str(len(test)), f"{result['test_mean']:.4g}"]
    assert not Path("run/report/roc.png").exists()


def test_predicting_survives_moved_files_and_refuses_changed_ones_and_overwrites_nothing(stores):
    train_on_groups("data.label=kind", "--epochs", "5")
    before = read_predictions()
    shutil.rmtree(stores)
    Path("nodes.csv").rename("moved.csv")
    with pytest.raises(InputError, match="If it has moved"):
        read_predictions()
    np.testing.assert_allclose(read_predictions("data.nodes=moved.csv").p_one, before.p_one, 1e-3)
    with pytest.raises(InputError, match="not written by this command"):
        predict.main(["run", "--out", "moved.csv"])
    NODES.assign(kind=NODES.kind.values[::-1]).to_csv("nodes.csv", index=False)
    with pytest.raises(InputError, match="has changed"):
        read_predictions()
    with pytest.raises(StoreError, match="These are runs: run"):
        predict.main(["."])


def test_a_diverging_run_that_is_scored_by_roc_auc_stops_with_a_message():
    with pytest.raises(SpectraError, match=r"Lower train\.lr"):
        train_on_groups("data.label=[first,last]", "train.lr=1e30")


@pytest.mark.slow
def test_predictions_that_are_written_in_blocks_equal_those_written_at_once(monkeypatch):
    train_on_groups("data.label=kind", "--epochs", "2")
    for suffix, read_table in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        for name, block_entries in (("whole", 10**9), ("blocks", 1000)):
            monkeypatch.setattr(predictions, "_BLOCK_ENTRIES", block_entries)
            predict.main(["run", "--embeddings", "--out", f"{name}.{suffix}"])
        pd.testing.assert_frame_equal(read_table(f"blocks.{suffix}"), read_table(f"whole.{suffix}"))
        assert len(read_table(f"blocks.{suffix}")) == N
