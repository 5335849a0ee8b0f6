"""The filter-learning task, on a small grid of generated images."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
import torch

from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from specformer import report, train
from specformer.experiments.registry import create_experiment
from specformer.settings.schema import load_config
from tests.support import graphs as g

SIDE = 12
LINE = g.create_path(SIDE)[0]
GRID = sp.csr_array(sp.kronsum(LINE, LINE))
INSIDE = np.pad(np.ones((SIDE - 2, SIDE - 2), bool), 1).ravel()
IMAGES = np.random.default_rng(0).integers(20, size=(SIDE**2, 3)) / 19


@pytest.fixture(autouse=True)
def images(monkeypatch):
    Path("data/2dgrid/raw").mkdir(parents=True)
    scipy.io.savemat("data/2dgrid/raw/2Dgrid.mat", {"A": GRID.toarray(), "F": IMAGES, "mask": INSIDE[:, None]})
    monkeypatch.setenv("SPECFORMER_DATA", "data")


@pytest.mark.parametrize("overrides", [[], ["model.attention=exact"], ["model.layers=2", "model.heads=2"]])
def test_the_models_together_have_the_errors_and_gradients_of_each_alone(overrides):
    task = create_experiment(load_config("filters/low-pass", overrides), Resources(device="cpu")).create_task(0)
    with torch.no_grad():
        task.model.weights += 0.2 * torch.randn_like(task.model.weights)
        task.model.best_weights.copy_(task.model.weights)
    (errors := task.compute_errors()).sum().backward()
    laplacian = g.build_laplacian(GRID).toarray()
    targets = torch.tensor(scipy.linalg.expm(-10 * laplacian @ laplacian) @ IMAGES).float()
    for image in range(3):
        model = task.load_best_model(image)
        error = (model(task.signals[:, [image]], task.eigenvectors)[:, 0] - targets[:, image])[INSIDE].square().sum()
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(error, list(model.parameters()))])
        assert errors[image].item() == pytest.approx(error.item(), 1e-3)
        assert (task.model.weights.grad[image] - gradient).abs().max() < 2e-3 * gradient.abs().max()


@pytest.mark.slow
def test_a_filter_is_learned_and_drawn():
    train.main(["tuned/filters/band-pass", "--epochs", "400", "--device", "cpu", "--out", "run"])
    (run,) = json.loads(Path("run/result.json").read_text())["runs"]
    assert run["r2"] > 0.99
    assert run["test"] == pytest.approx(np.mean(run["errors"]))
    assert run["test"] == pytest.approx(run["valid"], 0.02)
    report.main(["run"])
    assert Path("run/report/filters.png").exists()


def test_settings_that_the_task_would_ignore_are_refused():
    with pytest.raises(InputError, match=r"With data\.filter, model\.p_feat has no effect"):
        load_config("filters/comb", ["model.p_feat=0.1"])
