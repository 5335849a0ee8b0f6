"""Run the GPU tests and timings, and write one report. It needs no download, and runs on after a failed step."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.generated import generate_graph
from pipeline.cli import run_command
from pipeline.common.locations import get_data_root
from pipeline.common.output_file import OutputFile
from pipeline.datasets.loading import load_graph

ROOT = Path(__file__).parent.parent
_ARXIV_NODE_COUNT, _FEATURE_COUNT, _CLASS_COUNT = 169_343, 128, 40
_LIBRARIES = ("torch", "cupy", "numpy", "scipy", "numba", "zarr", "dask")
_PRINT_PROFILE = "import pstats, sys; pstats.Stats(sys.argv[1]).strip_dirs().sort_stats('tottime').print_stats(25)"
_MAX_OUTPUT_LINES = 80


class Step(NamedTuple):
    """The interpreter's `arguments`, which may run for `timeout` seconds."""

    title: str
    timeout: int
    arguments: list[object]


def write_inputs(directory: Path, node_count: int | None) -> str:
    """Write graph.npz and nodes.npz to `directory`, and describe them. The graph is ogbn-arxiv's, if that is on disk.

    With a `node_count`, it is generated at that size.
    """
    is_real = node_count is None and (get_data_root() / "ogbn_arxiv/raw/edge.csv.gz").is_file()
    adjacency = load_graph("ogbn-arxiv").adjacency if is_real else generate_graph(node_count or _ARXIV_NODE_COUNT)
    sp.save_npz(directory / "graph.npz", adjacency, compressed=False)
    rng, n = np.random.default_rng(0), adjacency.shape[0]
    np.savez(
        directory / "nodes.npz",
        x=rng.standard_normal((n, _FEATURE_COUNT), np.float32),
        y=rng.integers(_CLASS_COUNT, size=n),
    )
    name = "The graph of ogbn-arxiv" if is_real else "A generated graph"
    return f"{name}, {n:,} nodes, with generated features and labels"


def list_steps(directory: Path, options: argparse.Namespace) -> list[Step]:
    """Return the steps for the inputs in `directory` and the flags `options`. Their timeouts add up to 465 seconds."""
    graph, profile, device = directory / "graph.npz", directory / "profile", ["--device", options.device]
    spectrum = ["-m", "pipeline.spectra", "--graph", graph, "--k", options.k, "--overwrite", *device]
    data = [
        f"data.graph={graph}",
        f"data.nodes={directory / 'nodes.npz'}",
        "data.split=random",
        f"spectrum.k={options.k}",
    ]
    peer = "cupy_eigsh" if options.device == "cuda" else "eigsh"
    return [
        Step(
            "Tests",
            130,
            [
                "-m",
                "pytest",
                "-q",
                "--tb=short",
                "-m",
                "gpu" if options.device == "cuda" else "not gpu",
                *options.tests,
            ],
        ),
        Step("Spectrum, with the profiler and the first compilation", 70, ["-m", "cProfile", "-o", profile, *spectrum]),
        Step("Its profile", 5, ["-c", _PRINT_PROFILE, profile]),
        Step("Epochs of the arxiv config", 50, ["-m", "benchmarks.epochs", "arxiv", *data, *device]),
        Step(
            f"Spectrum beside {peer}",
            210,
            ["-m", "benchmarks.solver", f"{graph}:{options.k}", "--peers", peer, "--cap", 130, "--no-warm-up", *device],
        ),
    ]


def run_step(step: Step, stores: Path) -> tuple[bool, str]:
    """Run `step` with the stores root `stores`. Return whether it passed, and its part of the report."""
    environment = os.environ | {"SPECFORMER_STORES": str(stores), "PYTHONUNBUFFERED": "1"}
    command, started = [sys.executable, *map(str, step.arguments)], time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=step.timeout)
            outcome = f"failed with exit code {process.returncode}" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            # Its children would keep the GPU's memory.
            os.killpg(process.pid, signal.SIGKILL)
            output, outcome = process.communicate()[0], "timed out"
    lines = "\n".join(output.strip().splitlines()[-_MAX_OUTPUT_LINES:])
    return (
        outcome == "passed",
        f"## {step.title}: {outcome}, {time.perf_counter() - started:.1f} s\n\n```\n{lines}\n```\n",
    )


def describe_machine(device: str) -> str:
    """Return the name of the card or, if `device` is "cpu", the processor's kind; and the versions of the libraries."""
    query = "nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader"
    hardware = subprocess.getoutput(query) if device == "cuda" else f"No GPU: {platform.machine()}"
    names = {
        f"{entry.name} {entry.version}"
        for entry in distributions()
        if entry.name.lower().split("-cuda")[0] in _LIBRARIES
    }
    return f"{hardware}. {os.cpu_count()} cores. Python {platform.python_version()}, {', '.join(sorted(names))}."


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--nodes", type=int, help="the size of a generated graph (default: that of ogbn-arxiv)")
    parser.add_argument("--k", type=int, default=5000)
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.md"), help="default: %(default)s")
    options, has_passed = parser.parse_args(argv), True
    with tempfile.TemporaryDirectory() as directory:
        report = (
            f"# GPU check\n\n{describe_machine(options.device)}\n\n{write_inputs(Path(directory), options.nodes)}.\n"
        )
        for step in list_steps(Path(directory), options):
            is_passed, text = run_step(step, Path(directory, "stores"))
            print(text, flush=True)
            report, has_passed = f"{report}\n{text}", has_passed and is_passed
            OutputFile(options.out).write_content(report.encode())
    print(f"Report: {options.out}")
    return int(not has_passed)


if __name__ == "__main__":
    run_command(main)
