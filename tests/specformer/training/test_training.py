"""Configs, placement and whole runs."""

import csv
import json
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from pipeline.common.errors import InputError, SpectraError, StoreError
from pipeline.common.resources import Resources, measure_resident_bytes
from pipeline.compute.spectrum_job import ensure_spectrum
from pipeline.datasets.loading import load_graph
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.request import Request
from specformer.experiments.registry import create_experiment
from specformer.ops import streamed
from specformer.settings.loading import BUILTIN_CONFIG_DIRECTORY
from specformer.settings.schema import load_config
from specformer.spectral.spectrum_lookup import drop_partial_eigenspaces
from specformer.train import main
from specformer.training import loop, placement, spilling
from specformer.training.estimates import Sizes
from specformer.training.optimiser import Optimiser
from specformer.training.placement import choose_placement
from tests.support import graphs as g
from tests.support.commands import start_command, wait_for_exit, wait_until

DEMO = [str(BUILTIN_CONFIG_DIRECTORY / "demo.yaml"), "spectrum.k=60", "model.width=48"]


def train_demo(*arguments, out="run"):
    main([*DEMO, "--device", "cpu", "--out", out, *map(str, arguments)])
    return json.loads(Path(out, "result.json").read_text())


def read_metrics(run, seed=0):
    with Path(run, f"seed-{seed}/metrics.csv").open() as file:
        return [
            [float(row[name]) for name in ("epoch", "train_loss", "valid_loss", "valid_metric")]
            for row in csv.DictReader(file)
        ]


@pytest.mark.slow
def test_the_demo_learns_from_the_graph_and_computes_its_store_once(torch_device, stores):
    result = train_demo("spectrum.k=200", "--epochs", 60, "--seeds", 2, "--device", torch_device.type)
    assert result["metric"] == "accuracy"
    # The features alone give about a quarter.
    assert result["test_mean"] > 0.9
    assert result["test_ci95"] == pytest.approx(
        12.706 * abs(result["runs"][0]["test"] - result["runs"][1]["test"]) / 2, 1e-3
    )
    assert result["seconds_per_epoch"] > 0
    assert result["runs"][0]["valid"] == max(row[3] for row in read_metrics("run"))
    assert train_demo("--epochs", 1, out="smaller")["store"] == result["store"]
    assert len(list(stores.iterdir())) == 1


@pytest.mark.slow
def test_cora_reaches_86_percent(data_root):
    main([str(BUILTIN_CONFIG_DIRECTORY / "cora.yaml"), "--seeds", "3"])
    result = json.loads(Path("runs/cora/result.json").read_text())
    # A seed has 542 test nodes, so rounding alone moves its score by a point.
    assert result["test_mean"] >= 0.86
    losses = [row[2] for row in read_metrics("runs/cora")]
    assert len(losses) == np.argmin(losses) + 1 + 200


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 143), pytest.param(signal.SIGKILL, -9, marks=pytest.mark.extended)]
)
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_result_of_an_uninterrupted_one(number, code):
    flags = "--epochs", 20, "--seeds", 2
    uninterrupted = train_demo(*flags, out="unbroken")
    process = start_command("specformer.train", *DEMO, *flags, "--device", "cpu", "--out", "run")
    metrics = Path("run/seed-1/metrics.csv")
    wait_until(lambda: metrics.exists() and len(metrics.read_text().splitlines()) > 5, process)
    process.send_signal(number)
    wait_for_exit(process, code)
    assert Path("run/seed-1/checkpoint").exists() == (number == signal.SIGTERM)
    finished = Path("run/seed-0/best.pt").stat().st_mtime_ns
    assert train_demo(*flags)["test_mean"] == uninterrupted["test_mean"]
    assert Path("run/seed-0/best.pt").stat().st_mtime_ns == finished
    assert read_metrics("run", 1) == read_metrics("unbroken", 1)
    ours, theirs = (torch.load(f"{run}/seed-1/best.pt", weights_only=True) for run in ("run", "unbroken"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.slow
def test_a_crash_goes_back_to_the_last_checkpoint_and_a_corrupt_one_is_refused(monkeypatch):
    train_demo("--epochs", 6, out="unbroken")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch:
        seed_torch = loop.seed_torch
        patch.setattr(loop, "seed_torch", lambda seed, epoch: seed_torch(seed, epoch) if epoch < 4 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_demo("--epochs", 6)
    checkpoint = Path("run/seed-0/checkpoint")
    content = checkpoint.read_bytes()
    checkpoint.write_bytes(content[:5000] + b"xx" + content[5002:])
    with pytest.raises(StoreError, match="corrupt"):
        train_demo("--epochs", 6)
    checkpoint.write_bytes(content)
    train_demo("--epochs", 6)
    assert read_metrics("run") == read_metrics("unbroken")


@pytest.mark.slow
def test_a_run_is_never_overwritten_silently():
    first = train_demo("--epochs", 2)
    with pytest.raises(StoreError, match=r"another train\.lr"):
        train_demo("--epochs", 2, "train.lr=0.1")
    assert train_demo("--epochs", 2, "--seeds", 2)["runs"][0] == first["runs"][0]
    assert len(train_demo("--epochs", 2, "train.lr=0.1", "--overwrite")["runs"]) == 1
    with pytest.raises(StoreError, match="is not a run"):
        train_demo("--overwrite", out="spectra")
    for epochs in "121":
        main([*DEMO, "--epochs", epochs])
    assert len(list(Path("runs").iterdir())) == 2


def test_the_rate_warms_up_linearly_and_falls_along_a_cosine():
    config = load_config("zinc", ["train.epochs=14", "train.warmup=4", "train.lr=1"]).train
    rates = [loop.compute_learning_rate(config, epoch) for epoch in range(14)]
    assert rates[:5] == [0.25, 0.5, 0.75, 1, 1]
    assert (rates[9], rates[13]) == pytest.approx((0.5, 0.02447), 1e-3)


def test_a_diverging_run_stops_with_a_message():
    with pytest.raises(SpectraError, match=r"became (nan|inf) in epoch \d+\. Lower train\.lr"):
        train_demo("train.lr=1e30")


def test_metrics_go_to_tensorboard_on_request():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_demo("--epochs", 3, "train.tensorboard=true")
    events = EventAccumulator("run/seed-0").Reload().Scalars("train_loss")
    assert [event.value for event in events] == pytest.approx([row[1] for row in read_metrics("run")])


def test_a_store_is_found_whatever_its_seed():
    store = ensure_spectrum(load_graph("demo"), Request(70, seed=5), Resources()).store
    assert train_demo("--epochs", 1)["store"] == store.directory.url


def test_a_store_of_another_graph_is_refused():
    ensure_spectrum(create_graph_from_matrix(g.create_cycle(20_000)[0], "ring"), Request(1), Resources(), "ring.zarr")
    with pytest.raises(StoreError, match=r"made from another graph \(ring"):
        train_demo("spectrum.store=ring.zarr")


def test_a_partial_eigenspace_is_dropped_and_an_empty_remainder_is_refused(caplog):
    caplog.set_level("INFO")
    store = ensure_spectrum(
        create_graph_from_matrix(g.create_union(*[g.create_cycle(30)] * 3)[0]), Request(11, 5), Resources()
    ).store
    kept = drop_partial_eigenspaces(store.select_all())
    assert (kept.k, kept.k_top) == (9, 3)
    assert "Its 2 copies are left out" in caplog.text
    with pytest.raises(InputError, match=r"Raise spectrum\.k"):
        drop_partial_eigenspaces(store.select_pairs(2, 0))


def test_the_memory_limit_determines_the_residence_of_the_eigenvectors(monkeypatch):
    config, sizes = (
        load_config(BUILTIN_CONFIG_DIRECTORY / "arxiv.yaml", ["train.precision=float32"]),
        Sizes(169_343, 5000, 40, 128, 1e8),
    )
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert choose_placement(config, sizes, cpu, "8GB").residence == "device"
    assert choose_placement(config, sizes, cpu, "2GB").residence == "streamed"
    with pytest.raises(InputError, match=r"needs about 1\.\d+ GB"):
        choose_placement(config, sizes, cpu, "700MB")
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    for free, memory, residence in (80e9, "16GB", "device"), (3e9, "16GB", "host"), (3e9, "3GB", "streamed"):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, free))
        assert choose_placement(config, sizes, gpu, memory).residence == residence


def test_the_memory_limit_counts_what_the_process_already_holds():
    limit, ballast = measure_resident_bytes() + 400e6, []
    config = load_config("demo", ["model.width=8", "spectrum.k=60"])
    assert create_experiment(config, Resources(limit, "cpu")).choose_placement(config).residence == "device"
    ballast.append(np.ones(int(limit - measure_resident_bytes()), np.uint8))
    with pytest.raises(InputError, match="needs about"):
        create_experiment(config, Resources(limit, "cpu")).prepare_spectrum()


@pytest.mark.slow
@pytest.mark.parametrize("propagate", ["hidden", "residual"])
def test_spilled_activations_give_the_same_training_in_memory_that_depth_does_not_raise(
    propagate, torch_device, monkeypatch
):
    settings = [
        f"model.propagate={propagate}",
        "model.layers=3",
        "model.width=8",
        "--epochs",
        2,
        "--device",
        torch_device.type,
    ]
    train_demo(*settings, out="resident")
    estimate_bytes, open_file = placement.estimate_working_bytes, mock.Mock(wraps=spilling.tempfile.TemporaryFile)
    monkeypatch.setattr(placement, "estimate_working_bytes", lambda *arguments: 0 if any(arguments[3:]) else np.inf)
    monkeypatch.setattr(spilling.tempfile, "TemporaryFile", open_file)
    monkeypatch.setattr(streamed, "BLOCK_ENTRIES", 1 << 12)
    assert "features and activations on the disk" in train_demo(*settings, out="spilled")["placement"]
    assert open_file.call_count >= 6
    np.testing.assert_allclose(read_metrics("spilled"), read_metrics("resident"), rtol=1e-4)

    sizes, configs = (
        Sizes(10**6, 500, 47, 100, 4e8),
        (load_config("demo", [settings[0], f"model.layers={count}"]) for count in (3, 30)),
    )
    shallow, deep = (estimate_bytes(config, sizes, torch_device, True) for config in configs)
    assert deep < 1.02 * shallow


@pytest.mark.slow
def test_an_epoch_waits_for_the_device_three_times():
    experiment = create_experiment(config := load_config(DEMO[0], DEMO[1:]), Resources(device="cpu"))
    task, waits = experiment.create_task(0), []

    class WaitCounter(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            waits.extend({function.__name__} & {"item", "cpu", "tolist", "__float__", "__bool__"})
            return function(*arguments, **(options or {}))

    optimiser = Optimiser(task.model, config.train)
    task.train_epoch(optimiser)
    with WaitCounter():
        task.train_epoch(optimiser), task.evaluate("valid")
    assert sorted(waits) == ["__float__", "cpu", "item"]
