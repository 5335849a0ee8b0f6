"""Searches for settings, and comparisons of runs."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import yaml

from jobs import run as job_command
from pipeline.common.errors import StoreError
from specformer import compare, train, tune
from specformer.settings.schema import load_config
from specformer.tasks.node import NodeTask
from tests.support.commands import run_subprocess
from tests.support.node_tables import SIGNAL, write_nodes

DATA = ["own", "data.graph=ring.txt", "data.nodes=nodes.csv", "spectrum.k=21", "model.width=8", "train.epochs=3"]


def test_an_interrupted_search_resumes_and_tests_only_its_best_config(monkeypatch, stores, caplog):
    write_nodes(x=SIGNAL)
    caplog.set_level("INFO")
    evaluate, parts = NodeTask.evaluate, []

    def record_part(task, part):
        parts.append(part)
        if len(parts) == 8:
            raise KeyboardInterrupt
        return evaluate(task, part)

    monkeypatch.setattr(NodeTask, "evaluate", record_part)
    command = [*DATA, "--trials", "4", "--seeds", "2", "--out", "search"]
    with pytest.raises(KeyboardInterrupt):
        tune.main(command)
    tune.main(command)
    # Four trials of three epochs, two epochs of the lost one, and two new seeds.
    assert parts == ["valid"] * 14 + (["valid"] * 3 + ["test"]) * 2
    (run,) = Path("search").glob("best-*")
    result, config = json.loads((run / "result.json").read_text()), load_config("search/best.yaml")
    assert (config.model.width, config.data.graph) == (8, str(Path("ring.txt").absolute()))
    assert [seed["seed"] for seed in result["runs"]] == [1, 2]
    assert len({seed["split_crc32c"] for seed in result["runs"]}) == len(list(stores.iterdir())) == 1
    with pytest.raises(StoreError, match="other settings"):
        tune.main([*command, "model.layers=2"])


def test_a_comparison_is_ordered_by_validation_and_paired_where_splits_are_shared():
    write_nodes(x=SIGNAL)
    settings = {
        "slow": ["train.lr=0.0001"],
        "fast": ["train.lr=0.1"],
        "other": ["train.lr=0.0001", "data.split_seed=7"],
    }
    for name, overrides in settings.items():
        train.main([*DATA, "search=null", "spectrum.k=0", "--epochs", "8", *overrides, "--seeds", "3", "--out", name])
    compare.main(list(settings))
    table = pd.read_csv("comparison.csv", index_col="run")
    slow, fast = (
        [run["test"] for run in json.loads(Path(name, "result.json").read_text())["runs"]] for name in ("slow", "fast")
    )
    low, high = scipy.stats.ttest_rel(slow, fast).confidence_interval()
    assert table.index[0] == "fast"
    assert table.loc["slow", ["difference", "difference_ci95"]].tolist() == pytest.approx(
        [(low + high) / 2, (high - low) / 2]
    )
    assert np.isnan(table.difference["other"])


@pytest.mark.slow
def test_a_job_runs_a_search_on_its_workers_and_then_needs_none():
    write_nodes(x=SIGNAL)
    overrides = {key: yaml.safe_load(value) for key, value in (text.split("=") for text in DATA[1:])}
    search = {"config": "own", "trials": 3, "seeds": 2, "overrides": overrides}
    Path("job.yaml").write_text(yaml.safe_dump({"out": "out", "searches": [search]}))
    assert "Trial 2: " in run_subprocess("jobs.run", "job.yaml")
    spectrum, row = json.loads(Path("out/results.json").read_text())
    result = json.loads(Path(row["location"], "result.json").read_text())
    assert (spectrum["state"], row["test_mean"], len(result["runs"])) == ("done", result["test_mean"], 2)
    with mock.patch("jobs.execution.runner.open_cluster", side_effect=AssertionError):
        assert job_command.main(["job.yaml"]) == 0


@pytest.mark.extended
def test_workers_share_the_trials():
    write_nodes(x=SIGNAL)
    output = run_subprocess("specformer.tune", *DATA, "--trials", 4, "--seeds", 1, "--workers", 2, "--out", "search")
    assert all(f"Trial {number}: " in output for number in range(4))
    assert Path("search/best.yaml").exists()
