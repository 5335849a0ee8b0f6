"""Runs of the residual model, and searches among candidates."""

import copy
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.store.reader import Spectrum
from specformer import predict, report, train
from specformer.experiments.registry import create_experiment
from specformer.settings.schema import TrainConfig, load_config
from specformer.tasks.residual import ResidualTask
from specformer.training import loop
from specformer.training.optimiser import Optimiser
from tests.support.node_tables import CLASSES, IDS, PARTS, SIGNAL, write_nodes

FILES = ["own", "data.graph=ring.txt", "data.nodes=nodes.csv", "spectrum.k=21", "model.width=8", "train.epochs=4"]
ALL_INPUTS = [
    "search=null", "model.propagate=residual", "model.polynomial=0", "model.label_inputs=0.5", "model.smoothing=0.5",
    "model.eigenvector_inputs=true",
]  # fmt: skip


def run_training(out, *overrides):
    train.main([*FILES, *overrides, "--out", out, "--device", "cpu"])
    return json.loads(Path(out, "result.json").read_text())["runs"][0]


def read_predictions(run):
    predict.main([run, "--device", "cpu"])
    return pd.read_csv(f"{run}/predictions.csv").filter(regex="^p(redicted)?_").to_numpy()


def change_labels(labels, part):
    return np.where(part == PARTS, np.roll(labels, 4), labels)


@pytest.mark.slow
def test_test_labels_change_no_prediction_of_a_search(capsys):
    predictions = []
    for run, labels in enumerate([CLASSES, change_labels(CLASSES, "test")]):
        write_nodes(label=labels, x=SIGNAL, split=PARTS)
        result = run_training(f"run{run}")
        predictions.append(read_predictions(f"run{run}"))
    np.testing.assert_array_equal(*predictions)
    assert set(result["candidates"]) == set(load_config("own", FILES[1:]).search.candidates) - {"shifted"}
    assert result["valid"] == max(candidate["valid"] for candidate in result["candidates"].values())
    assert result["test"] == np.mean((predictions[1].argmax(1) == labels)[PARTS == "test"])
    assert set(result["baselines"]) == {"mlp", "label_propagation", "without_spectrum"}
    assert f"Chosen on validation: {result['candidate']}." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("labels", "overrides"),
    [
        (CLASSES, []),
        (CLASSES, ["model.label_propagation=0.5"]),
        (SIGNAL, ["model.label_propagation=0.5"]),
        (np.array(["a;b", "a", "b;c", "c"])[CLASSES], []),
    ],
    ids=["classes", "propagated classes", "regression", "several labels"],
)
def test_only_the_other_training_labels_reach_a_nodes_outputs(labels, overrides, torch_device):
    outputs = []
    for changed_labels in labels, change_labels(change_labels(labels, "valid"), "test"):
        write_nodes(label=changed_labels, x=np.sin(IDS), split=PARTS)
        config = load_config("own", [*FILES[1:], *ALL_INPUTS, *overrides])
        task = create_experiment(config, Resources(device=torch_device.type)).create_task(0)
        optimiser = Optimiser(task.model, config.train)
        for _ in range(3):
            task.train_epoch(optimiser)
            task.evaluate("valid")
        outputs.append(task.compute_outputs(IDS))
    torch.testing.assert_close(*outputs)
    # Node 0 is a training node, and takes another one's label.
    other = int((task._expanded_targets != task._expanded_targets[0]).any(1).int().argmax())
    for known in task._expanded_targets, task._targets:
        known[0] = known[other]
    changed_outputs = task.compute_outputs(IDS)
    torch.testing.assert_close(changed_outputs[0], outputs[1][0], atol=1e-3, rtol=0)
    assert not torch.allclose(changed_outputs[:4], outputs[1][:4], atol=1e-2)


def test_eigenvector_weights_carry_over_to_another_basis(monkeypatch):
    write_nodes(x=SIGNAL)
    run_training("run", *ALL_INPUTS)
    expected = read_predictions("run")
    # A ring's eigenvalues come in pairs, so another solve may exchange the two vectors, and flip signs.
    read_chunk, columns = Spectrum.read_chunk, [0, *np.arange(1, 21).reshape(-1, 2)[:, ::-1].ravel()]
    monkeypatch.setattr(Spectrum, "read_chunk", lambda *arguments: -read_chunk(*arguments)[:, columns])
    np.testing.assert_allclose(read_predictions("run"), expected, atol=1e-5)


def test_an_interrupted_search_resumes_to_the_same_result(monkeypatch):
    write_nodes(x=SIGNAL)
    candidates = (
        "search.candidates={a: {model.propagate: residual}, b: {model.propagate: residual, model.label_inputs: 0.5}}"
    )
    expected, train_epoch, calls = run_training("whole", candidates), ResidualTask.train_epoch, []

    def count_epochs(task, optimiser):
        calls.append(None)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return train_epoch(task, optimiser)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(ResidualTask, "train_epoch", count_epochs)
    with pytest.raises(KeyboardInterrupt):
        run_training("run", candidates)
    result = run_training("run", candidates)
    assert result | {"seconds_per_epoch": 0} == expected | {"seconds_per_epoch": 0}
    # Two candidates and two baselines of four epochs each, and the interrupted one.
    assert len(calls) == 17
    assert {path.name for path in Path("run/seed-0").iterdir()} == {
        "best.pt",
        "nodes.npz",
        "metrics.csv",
        "result.json",
        "schema.json",
    }


def test_a_small_budget_leaves_the_first_candidate_and_no_spectrum_needs_no_store(stores):
    write_nodes(x=SIGNAL)
    result = run_training("run", "search.budget=0.000001", "spectrum.k=0")
    assert list(result["candidates"]) == ["specformer"]
    assert result["baselines"]["without_spectrum"]["test"] == result["test"]
    report.main(["run"])
    assert "Chosen on validation" in Path("run/report.html").read_text()
    assert not stores.exists()


def test_a_candidate_that_diverges_is_skipped_in_a_regression():
    write_nodes(label=SIGNAL, x=CLASSES + np.sin(IDS))
    result = run_training("run", "search.candidates={a: {train.lr: 1.0e+30}, b: {}, c: {model.smoothing: 0.9}}")
    assert list(result["candidates"]) == ["b", "c"]
    assert result["valid"] == min(candidate["valid"] for candidate in result["candidates"].values())


def test_label_propagation_finds_the_classes_of_arcs():
    write_nodes(label=IDS // 50, x=np.sin(IDS), split=PARTS)
    baselines = run_training("run", "search.budget=0.000001", "spectrum.k=0")["baselines"]
    # Only the last node of an arc is nearer to a training node of another class.
    assert baselines["label_propagation"]["test"] >= 46 / 50 > baselines["mlp"]["test"]


def test_overrides_reach_every_candidate_and_wrong_keys_are_refused():
    config = load_config("own", ["data.graph=demo", "model.layers=3", "model.label_inputs=0"])
    models = [config.create_candidate(name).model for name in config.search.candidates]
    assert {(model.layers, model.label_inputs) for model in models} == {(3, 0)}
    for override, message in [
        ("search.candidates={a: {model.layer: 1}}", "Did you mean model.layers"),
        ("search.candidates={a: {data.split: random}}", "all candidates share"),
        ("model.convolution=sage", "has no effect"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config("cora", [override])


@pytest.mark.parametrize(("pair_count", "column_count"), [(400, 900), (4000, 500)])
def test_the_automatic_spectrum_does_not_grow_with_the_number_of_components(pair_count, column_count):
    n = 3000 + 2 * pair_count
    sources = np.concatenate([np.arange(2999), np.arange(3000, n, 2)])
    sp.save_npz("graph.npz", sp.coo_array((np.ones(len(sources)), (sources, sources + 1)), (n, n)))
    np.savez("nodes.npz", y=np.arange(n) % 2)
    experiment = create_experiment(load_config("own", ["data.graph=graph.npz", "data.nodes=nodes.npz"]), Resources())
    assert experiment.get_spectrum_request()[1].k == column_count


def test_node_attributes_of_a_graph_file_are_labels_and_features():
    graph = nx.relabel_nodes(nx.cycle_graph(len(IDS)), "n{:03}".format)
    for node, values in enumerate(graph.nodes.values()):
        values.update(club="abcd"[CLASSES[node]], x=SIGNAL[node], label=f"Member {node}")
    for write, name in (nx.write_graphml, "a.graphml"), (nx.write_gexf, "a.gexf"):
        write(graph, name)
        with pytest.raises(InputError, match=r"differs in every row.*Which column"):
            create_experiment(load_config("own", [f"data.graph={name}"]), Resources())
        overrides = [f"data.graph={name}", "data.label=club", "data.features=x"]
        data = create_experiment(load_config("own", overrides), Resources()).get_data(0)
        assert data.labels.values.tolist() == CLASSES.tolist()
        assert np.corrcoef(data.features[:, 0], SIGNAL)[0, 1] > 0.999


@pytest.mark.parametrize(("name", "reference"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_optimiser_steps_as_pytorchs_does_and_continues_from_its_state(name, reference):
    models = [torch.nn.Linear(3, 2) for _ in range(2)]
    ours = Optimiser(models[0], TrainConfig(lr=0.1, weight_decay=0.2, beta2=0.9, optimiser=name))
    theirs = reference(models[1].parameters(), 0.1, (0.9, 0.9), weight_decay=0.2)
    for step in range(5):
        if step == 2:
            models[0].load_state_dict(models[1].state_dict())
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        for model, optimiser in zip(models, (ours, theirs), strict=True):
            optimiser.zero_grad()
            model(torch.eye(3)).sin().sum().backward()
            optimiser.step()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


@pytest.mark.parametrize(("split", "is_tried"), [("random", False), ("balanced", True)])
def test_the_correction_for_label_shift_is_tried_only_if_there_is_one(split, is_tried):
    write_nodes(x=SIGNAL, label=CLASSES > 0)
    train.main(
        ["own", "data.graph=ring.txt", "data.nodes=nodes.csv", f"data.split={split}", "spectrum.k=0", "--epochs", "1"]
    )
    (seed,) = json.loads(Path("runs/own/result.json").read_text())["runs"]
    assert ("shifted" in seed["candidates"]) == is_tried
