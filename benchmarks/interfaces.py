"""Time each feature through the command, a Python script and a job file, on a small and a large graph.

Every figure is a whole process. Features that only a command has are in `benchmarks.workflow`.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import yaml

from benchmarks.harness import print_header, print_row, run_module
from pipeline.common.defaults import LAPLACIAN_NAMES
from pipeline.common.locations import get_data_root

_EPOCHS, _TRIALS = 20, 2


def time_process(module: str, *arguments: object, stores: str = "fresh") -> float:
    """Return the seconds of `module` with `arguments` and the stores root `stores`, after deleting earlier results."""
    for directory in ("fresh", "out", "out-data"):
        shutil.rmtree(directory, ignore_errors=True)
    return run_module(module, *arguments, SPECFORMER_STORES=stores).seconds


def time_script(script: str, stores: str = "fresh") -> float:
    Path("script.py").write_text(script)
    return time_process("script", stores=stores)


def time_job(stores: str = "fresh", **items: object) -> float:
    Path("job.yaml").write_text(yaml.safe_dump({"out": "out", **items}))
    return time_process("jobs.run", "job.yaml", stores=stores)


def time_graph(graph: str, k: int) -> None:
    load_graph = f"from pipeline.datasets.loading import load_graph; graph = load_graph({graph!r}).adjacency"
    for operator in LAPLACIAN_NAMES:
        flags = "--graph", graph, "--k", k, "--operator", operator
        command = time_process("pipeline.spectra", *flags)
        script = time_script(f"{load_graph}; import pipeline; pipeline.eigenpairs(graph, {k}, operator={operator!r})")
        job = time_job(spectra=[{"graph": graph, "k": k, "operator": operator}])
        print_row([graph, f"{k} pairs, {operator}", command, script, job])

    flags = "--graph", graph, "--k", k, "--out", (store := f"kept/{graph}.zarr")
    time_process("pipeline.spectra", *flags)
    command = time_process("pipeline.spectra", *flags)
    script = time_script(f"import pipeline; pipeline.open_spectrum({store!r}).eigenvectors()")
    print_row([graph, "stored pairs", command, script, time_job("kept", spectra=[{"graph": graph, "k": k}])])

    settings = {"data.graph": graph, "spectrum.k": k, "train.epochs": _EPOCHS, "model.propagate": "residual"}
    overrides = [f"{key}={value}" for key, value in settings.items()]
    command = time_process("specformer.train", "demo", *overrides, "--out", (run := f"run-{graph}"), stores="kept")
    job = time_job("kept", trainings=[{"config": "demo", "seeds": 1, "overrides": settings}])
    print_row([graph, f"training, {_EPOCHS} epochs", command, "", job])
    command = time_process("specformer.predict", run, stores="kept")
    print_row(
        [graph, "predictions", command, time_script(f"import specformer; specformer.load_run({run!r})", "kept"), ""]
    )
    flags = "--trials", _TRIALS, "--seeds", 1, "--out", "out"
    command = time_process("specformer.tune", "demo", *overrides, *flags, stores="kept")
    job = time_job("kept", searches=[{"config": "demo", "trials": _TRIALS, "seeds": 1, "overrides": settings}])
    print_row([graph, f"search, {_TRIALS} trials", command, "", job])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["Reed98:32", "Minesweeper:300"], metavar="GRAPH:K")
    cases = parser.parse_args().cases
    os.environ["SPECFORMER_DATA"] = str(get_data_root().absolute())
    print_header("Graph", "Feature", "Command", "Python", "Job file")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for graph, k in (case.split(":") for case in cases):
            time_graph(graph, int(k))


if __name__ == "__main__":
    main()
