"""Time an epoch (one step plus validation) of the trainer beside the literal implementation."""

import argparse
import json
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.baselines.literal import LiteralSpecformer
from benchmarks.harness import print_header, print_row, run_module, time_epochs
from pipeline.common.resources import Resources
from specformer.experiments.node import NodeExperiment
from specformer.models.node.model import Specformer
from specformer.settings.schema import load_config

CONFIGS = Path(__file__).parent.parent / "configs"


def time_literal_epoch(experiment: NodeExperiment, device: str) -> float:
    """Return the seconds of an epoch of the literal model of `experiment` on `device`."""
    config = experiment.config
    data, spectrum, split = experiment.get_data(0), experiment.ensure_spectrum(), experiment.get_split(0)
    features = data.features if isinstance(data.features, np.ndarray) else data.features.toarray()
    inputs = [
        torch.as_tensor(a, dtype=torch.float32, device=device)
        for a in (features, spectrum.eigenvalues, spectrum.eigenvectors())
    ]
    labels, shape = torch.tensor(data.labels.values, device=device), (features.shape[1], len(data.labels.names))
    model = LiteralSpecformer(*shape, config.model).to(device)
    model.copy_weights(Specformer(*shape, config.model))
    optimiser = torch.optim.Adam(model.parameters(), config.train.lr, weight_decay=config.train.weight_decay)

    def run_epoch() -> None:
        optimiser.zero_grad()
        functional.cross_entropy(model.train()(*inputs)[split.train], labels[split.train]).backward()
        optimiser.step()
        with torch.no_grad():
            float(functional.cross_entropy(model.eval()(*inputs)[split.valid], labels[split.valid]))

    return time_epochs(run_epoch)


def evict_until_stopped(store: Path, stop: threading.Event) -> None:
    """Drop `store` from the page cache until `stop` is set, as a machine with too little memory would."""
    while not stop.wait(0.25):
        for path in (store / "eigenvectors").iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_training(name: str, device: str, *flags: str) -> tuple[dict, float]:
    with tempfile.TemporaryDirectory() as run:
        epochs = 5 if name == "arxiv" and device == "cpu" else 15
        job = run_module(
            "specformer.train", CONFIGS / f"{name}.yaml", *flags, "--epochs", epochs, "--device", device, "--out", run
        )
        result = json.loads(Path(run, "result.json").read_text())
    return result, result["runs"][0].get("peak_gpu_bytes", job.gigabytes * 1e9) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["cora", "squirrel", "photo", "penn94", "arxiv"])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--literal", action="store_true", help="time only the baseline, in this process")
    options = parser.parse_args()
    if options.literal:
        experiment = NodeExperiment(
            load_config(CONFIGS / f"{options.configs[0]}.yaml"), Resources(device=options.device)
        )
        print(time_literal_epoch(experiment, options.device))
        return
    print_header("Config", "Setting", "Seconds an epoch", "Peak GB", "Gain")
    for name in options.configs:
        # The first run computes the store if need be, which is no part of what is measured.
        store = Path(run_training(name, options.device)[0]["store"])
        baseline = run_module("benchmarks.trainer", name, "--literal", "--device", options.device)
        print_row([name, "literal", literal := float(baseline.output), baseline.gigabytes, ""])
        settings: dict[str, list[str]] = {"default": []}
        if name in ("arxiv", "penn94"):
            settings["float32"] = ["train.precision=float32"]
        if name == "arxiv":
            settings["--memory 1.5GB"] = settings["--memory 1.5GB, cold cache"] = ["--memory", "1.5GB"]
        for setting, flags in settings.items():
            stop = threading.Event()
            if "cold" in setting:
                threading.Thread(target=evict_until_stopped, args=(store, stop), daemon=True).start()
            result, gigabytes = run_training(name, options.device, *flags)
            stop.set()
            print_row([name, setting, result["seconds_per_epoch"], gigabytes, literal / result["seconds_per_epoch"]])


if __name__ == "__main__":
    main()
