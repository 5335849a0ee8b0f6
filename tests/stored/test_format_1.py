"""What format version 1 wrote must keep opening. The fixtures beside this file never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from jobs import run as run_job_file
from jobs import status
from pipeline import open_spectrum
from pipeline.common.resources import Resources
from pipeline.common.storage import StorageDirectory
from pipeline.compute import tasks
from pipeline.compute.spectrum_job import SpectrumJob
from pipeline.datasets.generated import generate_demo
from pipeline.graphs.canonical import create_graph_from_matrix
from pipeline.solver.datatypes.request import Request
from pipeline.store import records
from pipeline.store.collection_store import CollectionStore
from pipeline.store.format import StoreAttributes, encode_attributes
from pipeline.store.parity import open_and_repair_store
from pipeline.store.staging import decode_slice_result, encode_slice_result
from specformer import predict, report, train
from specformer.prediction.runs import load_run
from specformer.results.seed_directory import SeedDirectory
from specformer.training.loop import decode_progress, encode_progress
from specformer.training.objective import decode_objective, encode_objective
from tests.support import graphs as g

STORED = Path(__file__).parent
WEIGHTED_RING = g.attach_eigenvalues(
    g.create_adjacency(np.arange(60), (np.arange(60) + 1) % 60, 60, 1.0 + np.arange(60) % 7)
)


def copy_fixture(name):
    return Path(shutil.copytree(STORED / name, name))


def read_json(path):
    return json.loads(Path(path).read_text())


def test_a_spectrum_store_opens():
    spectrum = open_spectrum(STORED / "cycle-format-1.zarr")
    g.assert_valid_spectrum(g.create_cycle(20), spectrum)
    g.assert_verifies(spectrum.store)


def test_a_weighted_store_opens_and_its_parity_rebuilds_a_chunk():
    store = copy_fixture("weighted-format-1.zarr")
    (store / "eigenvectors/c.2.0").unlink()
    spectrum = open_and_repair_store(StorageDirectory(store)).select_all()
    g.assert_valid_spectrum(WEIGHTED_RING, spectrum)
    g.assert_verifies(spectrum.store)
    assert spectrum.store.node_ids.tolist() == [f"n{node:02}" for node in range(60)]


def test_a_collection_store_opens():
    store = CollectionStore(STORED / "collection-format-1.zarr")
    assert store.read_collection().sizes.tolist() == [3, 6]
    g.assert_collection_verifies(store)


def test_an_unfinished_store_keeps_its_slice_result_and_resumes_from_its_checkpoint(monkeypatch, caplog):
    caplog.set_level("INFO")
    store, torus, progress = copy_fixture("unfinished-format-1.zarr"), g.create_torus(16), []
    solve_slice = tasks.solve_slice
    monkeypatch.setattr(
        tasks,
        "solve_slice",
        lambda *arguments, **options: solve_slice(*arguments, **options | {"report_progress": progress.append}),
    )
    spectrum = SpectrumJob(
        create_graph_from_matrix(torus[0]), Request(13, 9), Resources(device="cpu", allow_dense=False), store
    ).run()
    assert "Resuming: 1 finished" in caplog.text
    # The checkpoint holds three blocks of 16 vectors.
    assert progress[0] == 48
    g.assert_valid_spectrum(torus, spectrum)


def test_a_node_level_run_resumes_and_predicts():
    run = copy_fixture("run-format-1")
    saved_epochs = pd.read_csv(run / "seed-1/metrics.csv")
    settings = "spectrum.k=60", "model.width=8", "--epochs", "6", "--seeds", "2", "--device", "cpu"
    train.main(["demo", *settings, "--out", str(run)])
    assert [seed["epochs"] for seed in read_json(run / "result.json")["runs"]] == [6, 6]
    pd.testing.assert_frame_equal(pd.read_csv(run / "seed-1/metrics.csv")[:3], saved_epochs)
    assert torch.load(run / "seed-0/best.pt", weights_only=True)["input.weight"].shape == (8, 32)
    predict.main([str(run), "--seed", "0"])
    test = pd.read_csv(run / "predictions.csv").query("split == 'test'")
    expected = read_json(STORED / "run-format-1/seed-0/result.json")["test"]
    assert (test["class"] == generate_demo()[1].labels.values[test.id]).mean() == pytest.approx(expected, abs=2e-3)


def test_a_molecule_run_gives_its_stored_predictions_with_and_without_its_data():
    fixture = copy_fixture("molecule-run-format-1")
    expected = pd.read_csv(fixture / "run/predictions.csv")
    predict.main([f"{fixture}/run", f"data.graph={fixture}/chains.csv", "--out", "again.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), expected, rtol=1e-4)
    predict.main([f"{fixture}/run", "--smiles", f"{fixture}/chains.csv", "--out", "new.csv"])
    np.testing.assert_allclose(pd.read_csv("new.csv").predicted_oxygen, expected.predicted_oxygen, rtol=1e-4)


def test_a_molecule_run_resumes_from_its_checkpoint():
    fixture = copy_fixture("molecule-run-format-1")
    saved_epochs = pd.read_csv(fixture / "run/seed-1/metrics.csv")
    # A run resumes only with its data at the recorded path, so the copy records the path of the copied data.
    settings = read_json(fixture / "run/settings.json")
    settings["data"]["graph"] = str(fixture.absolute() / "chains.csv")
    (fixture / "run/settings.json").write_text(json.dumps(settings))
    config = {section: settings[section] for section in ("data", "spectrum", "model", "train")}
    Path("config.yaml").write_text(json.dumps(config))
    train.main(["config.yaml", "--seeds", "2", "--device", "cpu", "--out", f"{fixture}/run"])
    epochs = pd.read_csv(fixture / "run/seed-1/metrics.csv")
    assert len(epochs) == 4
    pd.testing.assert_frame_equal(epochs[:2], saved_epochs)


def test_a_filter_run_has_its_stored_errors_and_gets_a_report():
    fixture = copy_fixture("filter-run-format-1")
    loaded = load_run(fixture / "run", resources=Resources(device="cpu"), data_root=fixture / "data")
    expected = read_json(fixture / "run/seed-0/result.json")["errors"]
    assert loaded.task.evaluate("test").details["errors"] == pytest.approx(expected, rel=1e-3)
    report.main([f"{fixture}/run", "--data-root", f"{fixture}/data"])
    assert "Test squared_error: 0.0951" in (fixture / "run/report.html").read_text()


def test_a_job_directory_shows_its_status_and_trains_nothing_again(capsys):
    fixture = copy_fixture("job-format-1")
    assert status.main([f"{fixture}/job.yaml"]) == 0
    assert "done     training  demo model.width=8" in capsys.readouterr().out
    assert run_job_file.main([f"{fixture}/job.yaml"]) == 0
    assert "test accuracy 18.73 ± 2.41% over 2 seeds" in capsys.readouterr().out
    assert [path.name for path in fixture.glob("out/demo-*")] == ["demo-bd33f044"]
    for name in ("status.json", "results.json"):
        new, old = (read_json(root / "out" / name) for root in (fixture, STORED / "job-format-1"))
        assert list((new["record"] if name == "status.json" else new)[-1]) == list(
            (old["record"] if name == "status.json" else old)[-1]
        )


def test_decoding_and_encoding_reproduces_each_stored_record():
    staging = StorageDirectory(STORED / "unfinished-format-1.zarr/.staging")
    plan = staging.read_record("plan.json")
    assert records.encode_request(records.decode_request(plan["request"])) == plan["request"]
    assert [records.encode_slice(records.decode_slice(record)) for record in plan["slices"]] == plan["slices"]
    result = staging.read_record(f"pieces/{plan['names'][1]}.json")
    assert encode_slice_result(decode_slice_result(result, staging)) == result
    state = staging.read_record(f"checkpoints/{plan['names'][0]}/state.json")["state"]
    arrays = [np.zeros((1, 0)), np.zeros((0, 16)), np.zeros((0, 16))]
    assert records.encode_lanczos_state(records.decode_lanczos_state(state, arrays))[0] == state
    attributes = read_json(STORED / "weighted-format-1.zarr/zarr.json")["attributes"]
    del attributes["attributes_checksum"]
    assert encode_attributes(StoreAttributes.read(StorageDirectory(STORED / "weighted-format-1.zarr"))) == attributes
    objective = read_json(STORED / "molecule-run-format-1/run/seed-0/result.json")["objective"]
    assert encode_objective(decode_objective(objective)) == objective
    progress = SeedDirectory(STORED / "run-format-1/seed-1").load_checkpoint()["progress"]
    assert encode_progress(decode_progress(progress)) == progress
