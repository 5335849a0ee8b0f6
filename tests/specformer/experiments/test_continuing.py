"""Raising a run's epochs, and starting from its weights."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from pipeline.common.errors import InputError, StoreError
from specformer import predict, train
from specformer.tasks.node import NodeTask
from tests.support.node_tables import CLASSES, SIGNAL, write_nodes

SEARCH = ["own", "data.graph=ring.txt", "data.nodes=nodes.csv", "spectrum.k=0", "model.width=8"]
MODEL = [*SEARCH, "search=null", "train.lr=0.05"]


def read_seeds(run):
    return json.loads(Path(run, "result.json").read_text())["runs"]


def read_losses(run, seed):
    return pd.read_csv(f"{run}/seed-{seed}/metrics.csv").valid_loss.tolist()


def test_raising_the_epochs_continues_every_seed_to_the_result_of_a_longer_run(monkeypatch):
    write_nodes(x=SIGNAL)
    train.main([*MODEL, "--epochs", "7", "--seeds", "2", "--out", "long"])
    train.main([*MODEL, "--epochs", "4", "--seeds", "2", "--out", "run"])
    predict.main(["run"])
    evaluate, parts = NodeTask.evaluate, []
    monkeypatch.setattr(NodeTask, "evaluate", lambda task, part: parts.append(part) or evaluate(task, part))
    train.main([*MODEL, "--epochs", "7", "--out", "run"])
    assert parts == (["valid"] * 3 + ["test"]) * 2
    assert [read_losses("run", seed) for seed in (0, 1)] == [read_losses("long", seed) for seed in (0, 1)]
    assert [seed["test"] for seed in read_seeds("run")] == [seed["test"] for seed in read_seeds("long")]
    assert not Path("run/predictions.csv").exists()
    for change in ["--epochs", "6"], ["--epochs", "9", "model.width=16"]:
        with pytest.raises(StoreError, match="holds a run with another"):
            train.main([*MODEL, *change, "--out", "run"])


def test_a_search_is_repeated_with_more_epochs_and_continued_from_its_chosen_model():
    write_nodes(x=SIGNAL)
    for epochs in "2", "3":
        train.main([*SEARCH, "--epochs", epochs, "--out", "run"])
    assert {candidate["epochs"] for candidate in read_seeds("run")[0]["candidates"].values()} == {3}
    train.main([*SEARCH, "train.init=run", "--epochs", "1", "--out", "next"])
    assert list(read_seeds("next")[0]["candidates"]) == [read_seeds("run")[0]["candidate"]]


def test_a_training_starts_from_the_weights_and_the_schema_of_a_run():
    write_nodes(x=SIGNAL, noise=SIGNAL[::-1])
    train.main([*MODEL, "--epochs", "30", "--out", "first"])
    write_nodes(noise=SIGNAL[::-1], x=SIGNAL)
    train.main([*MODEL, "train.init=first", "train.lr=1e-9", "--epochs", "1", "--out", "second"])
    (first,), (second,) = read_seeds("first"), read_seeds("second")
    assert second["test"] == first["test"] > 0.7
    with pytest.raises(InputError, match="do not fit this model"):
        train.main([*MODEL, "train.init=first", "model.width=16", "--out", "wide"])


def test_other_classes_get_new_output_weights():
    write_nodes(x=SIGNAL)
    train.main([*MODEL, "data.split=stable", "--epochs", "2", "--out", "first"])
    write_nodes(x=SIGNAL, label=np.where(CLASSES < 2, "low", "high"))
    train.main([*MODEL, "data.split=stable", "train.init=first", "train.lr=1e-9", "--epochs", "1", "--out", "second"])
    first, second = (torch.load(f"{run}/seed-0/best.pt") for run in ("first", "second"))
    torch.testing.assert_close(second["input.weight"], first["input.weight"])
    assert len(second["output.weight"]) == 2


def test_weights_that_have_seen_the_test_labels_are_refused():
    write_nodes(x=SIGNAL)
    train.main([*MODEL, "--epochs", "1", "--out", "first"])
    command = [*MODEL, "train.init=first", "--epochs", "1", "--seeds", "2", "--out", "second"]
    with pytest.raises(InputError, match=r"inflate the score.*data.split_seed=0"):
        train.main(command)
    assert not Path("second").exists()
    train.main([*command, "data.split_seed=0"])
    assert len(read_seeds("second")) == 2
