"""Whole runs on molecules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import average_precision_score

from pipeline import spectra
from pipeline.common.errors import InputError
from specformer import predict, report, train
from specformer.training import loop
from tests.support.commands import run_subprocess
from tests.support.molecules import create_random_molecules

SMALL = "model.width=16", "model.heads=2", "model.layers=2", "--device", "cpu"


@pytest.mark.slow
@pytest.mark.extended
def test_molpcbas_layout_with_128_tasks_and_missing_labels_runs_end_to_end(monkeypatch):
    rng = np.random.default_rng(0)
    molecules = create_random_molecules(rng.integers(3, 12, 160))
    graphs, labels = molecules.graphs, np.where(rng.random((160, 128)) < 0.4, np.nan, rng.random((160, 128)) < 0.1)
    files = {"edge": graphs.edges, "edge-feat": molecules.bonds, "node-feat": molecules.atoms, "graph-label": labels}
    files |= {"num-edge-list": graphs.edge_counts, "num-node-list": graphs.sizes}
    files = {f"raw/{name}": rows for name, rows in files.items()}
    files |= {
        f"split/scaffold/{name}": rows
        for name, rows in zip(("train", "valid", "test"), np.split(np.arange(160), [100, 130]), strict=True)
    }
    for name, rows in files.items():
        (path := Path(f"data/ogbg_molpcba/{name}.csv.gz")).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(path, header=False, index=False)
    monkeypatch.setenv("SPECFORMER_DATA", "data")
    spectra.main(["--graph", "ogbg-molpcba"])
    train.main(["molpcba", "model.width=16", "model.layers=2", "--epochs", "3", "--device", "cpu", "--out", "run"])
    predict.main(["run"])
    report.main(["run"])
    predictions, true = pd.read_csv("run/predictions.csv").filter(like="p_").to_numpy()[130:].T, labels[130:].T
    scores = [
        average_precision_score(y[~np.isnan(y)], p[~np.isnan(y)])
        for y, p in zip(true, predictions, strict=True)
        if np.nansum(y)
    ]
    result = json.loads(Path("run/result.json").read_text())
    assert (result["metric"], result["test_mean"]) == ("ap", pytest.approx(np.mean(scores), abs=1e-3))


def write_chains(path):
    """Write carbon and oxygen chains to `path`, whose target is the oxygen fraction. Return the training arguments."""
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("CCO"), rng.integers(1, 9))) for _ in range(160)]
    pd.DataFrame({"SMILES": texts, "oxygen": [100.5 * text.count("O") / len(text) for text in texts]}).to_csv(
        path, index=False
    )
    return "own-molecules", f"data.graph={path}", "train.lr=0.01", "train.batch=16", *SMALL


@pytest.mark.slow
def test_a_model_learns_from_smiles_and_predicts_for_new_ones_without_its_training_data():
    train.main([*write_chains("chains.csv"), "--epochs", "25", "--out", "run"])
    assert json.loads(Path("run/result.json").read_text())["test_mean"] < 8
    Path("chains.csv").unlink()
    Path("new.csv").write_text("smiles\nCCCC\nOCCO\n")
    predict.main(["run", "--smiles", "new.csv"])
    table = pd.read_csv("run/predictions-new.csv")
    assert table.id.tolist() == ["CCCC", "OCCO"]
    assert table.predicted_oxygen.tolist() == pytest.approx([0, 50], abs=15)


def test_a_stopped_run_on_molecules_resumes_to_the_same_weights(monkeypatch):
    arguments = [*write_chains("chains.csv"), "--epochs", "4", "--out"]
    train.main([*arguments, "unbroken"])
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch:
        rate = loop.compute_learning_rate
        patch.setattr(loop, "compute_learning_rate", lambda config, epoch: rate(config, epoch) / (epoch < 2))
        with pytest.raises(ZeroDivisionError):
            train.main([*arguments, "run"])
    train.main([*arguments, "run"])
    ours, theirs = (torch.load(f"{name}/seed-0/best.pt", weights_only=True) for name in ("run", "unbroken"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.slow
@pytest.mark.extended
def test_a_job_file_trains_on_molecules():
    write_chains("chains.csv")
    training = {"config": "own-molecules", "overrides": {"data.graph": "chains.csv", "train.epochs": 1}}
    Path("job.yaml").write_text(
        yaml.safe_dump({"spectra": [{"graph": "chains.csv", "smiles": "SMILES"}], "trainings": [training]})
    )
    assert "test mae" in run_subprocess("jobs.run", "job.yaml")
    assert len(list(Path("spectra").iterdir())) == 1


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("C1CC,1.5", [], "line 162: 'C1CC' is not a valid SMILES"),
        (",1.5", [], "line 162: '' is not a valid SMILES"),
        ("C" * 2001 + ",1.5", [], "line 162: the molecule has 2,001 atoms"),
        ("C" * 1500 + ",1.5", ["--memory", "1GB"], "has 1,500 nodes, with which this model needs about"),
    ],
    ids=range(4),
)
def test_a_bad_or_too_large_molecule_is_named(line, options, message, stores):
    arguments = write_chains("chains.csv")
    with Path("chains.csv").open("a") as file:
        print(line, file=file)
    with pytest.raises(InputError, match=message):
        train.main([*arguments, *options])
    assert not stores.exists()
