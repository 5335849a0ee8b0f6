"""Time the solver beside its peers at equal accuracy, as a whole command and as a warm library call."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.harness import print_header, print_row, run_module
from pipeline import eigenpairs, open_spectrum
from pipeline.common.locations import get_data_root
from pipeline.datasets.loading import load_graph
from pipeline.solver.operators.components import find_components
from pipeline.solver.operators.normalisation import normalise_adjacency

FILES = ("cit-HepPh.txt.gz", "email-Enron.txt.gz", "Berkeley13.mat", "usroads.mtx", "cnr-2000.txt.gz")
GRAPHS = ("Cora", "PubMed", "Cornell5", *(file.split(".")[0] for file in FILES))
CASES = [f"{graph}:{end}{k}" for graph in GRAPHS for k in (16, 256) for end in ("", "top")]
CASES += ["Cora:1000", "PubMed:2000", "Cornell5:top1350", "cit-HepPh-largest:1000"]
# Tridiagonalising takes at least this many seconds per n³ on any CPU, so larger matrices need not be tried.
_DENSE_FLOOR = 5e-12


@dataclass
class Outcome:
    text: str
    call: float = np.inf
    process: float = np.inf


def resolve_source(name: str, scratch: Path) -> str:
    """Return the data set or file `name`. NAME-largest is the largest component of NAME, written to `scratch`."""
    if name.endswith("-largest"):
        adjacency = load_graph(resolve_source(name.removesuffix("-largest"), scratch)).adjacency
        components = find_components(adjacency)
        nodes = np.flatnonzero(components.labels == components.sizes.argmax())
        np.savetxt(scratch / f"{name}.txt", np.transpose(sp.triu(adjacency[nodes][:, nodes]).nonzero()), "%d")
        return str(scratch / f"{name}.txt")
    return next((str(get_data_root() / "files" / file) for file in FILES if file.startswith(f"{name}.")), name)


def run_peer(
    peer: str, matrix: Path, expected_values: np.ndarray, top: bool, tol: float, cap: float
) -> tuple[Outcome, str]:
    started = time.time()
    command = [
        sys.executable,
        "-m",
        "benchmarks.baselines.peers",
        *map(str, (peer, matrix, len(expected_values), top, tol, cap)),
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    output = process.stdout.partition("started\n")[2]
    if process.returncode:
        return Outcome(f"over {cap:.2g}" if process.returncode == -signal.SIGALRM else "fails"), output
    result = json.loads(output.splitlines()[-1])
    # The peers get five times our residual and ten times our overlap before they count as wrong.
    is_correct = (
        len(result["values"]) == len(expected_values) and abs(result["values"] - expected_values).max() <= 3 * tol
    )
    if not (is_correct and result["residual"] <= 5 * tol and result["overlap"] <= 1e-3):
        return Outcome(f"wrong ({result['seconds']:.2g})"), output
    return Outcome(f"{result['seconds']:.3g}", result["seconds"], result["ended"] - started), output


def run_case(case: str, options: argparse.Namespace, scratch: Path, unfactorised: dict[str, float]) -> list[object]:
    name, request = case.rsplit(":", 1)
    top, k = request.startswith("top"), int(request.removeprefix("top"))
    source, counts = resolve_source(name, scratch), (0, k) if top else (k, 0)
    adjacency = load_graph(source).adjacency
    flags = "--k", counts[0], "--k-top", counts[1], "--device", options.device, "--overwrite"
    command = run_module("pipeline.spectra", "--graph", source, *flags, SPECFORMER_STORES=str(scratch / case))
    spectrum = open_spectrum(command.output.rpartition("Store: ")[2])
    calls: list[float] = []
    while sum(calls) < 0.5 and len(calls) < 5:
        started = time.perf_counter()
        eigenpairs(adjacency, *counts, device=options.device)
        calls.append(time.perf_counter() - started)
    call = float(np.median(calls))

    sp.save_npz(scratch / "matrix.npz", normalise_adjacency(adjacency), compressed=False)
    cap, outcomes = options.cap if k >= 256 else min(options.cap, max(1.0, 2 * call)), []
    for peer in options.peers:
        # Only the best peer matters, so none runs for longer than one that was right.
        limit = min([cap, *(outcome.call for outcome in outcomes)])
        n = adjacency.shape[0]
        if "dense" in peer and (n > 45_000 or (peer == "dense" and _DENSE_FLOOR * n**3 > limit)):
            outcomes.append(Outcome("too large"))
        elif peer == "shift_invert" and unfactorised.get(name, 0) >= limit:
            outcomes.append(Outcome(f"over {unfactorised[name]:.2g}"))
        else:
            tol = spectrum.store.attributes.tol
            outcome, output = run_peer(peer, scratch / "matrix.npz", spectrum.eigenvalues, top, tol, limit)
            outcomes.append(outcome)
            if peer == "shift_invert" and "factorised" not in output:
                unfactorised[name] = limit
    best = min(outcomes, key=lambda outcome: outcome.call)
    if best.call < np.inf:
        ratios = [f"{best.process / command.seconds:.1f}", f"{best.call / call:.1f}"]
    else:
        ratios = [f"over {cap / command.seconds:.1f}", f"over {cap / call:.1f}"]
    return [name, f"{'top ' * top}{k:,}", command.seconds, call, *(outcome.text for outcome in outcomes), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="GRAPH:[top]K")
    parser.add_argument("--cap", type=float, default=300, help="seconds for each peer (default: %(default)s)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--peers", nargs="+")
    parser.add_argument("--warm-up", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    on_cpu = ["eigsh", *["primme"] * bool(find_spec("primme")), "shift_invert", "dense"]
    options.peers = options.peers or (["cupy_eigsh", "cupy_dense"] if options.device == "cuda" else on_cpu)
    # Compiles the kernels, or loads them from the cache.
    for k, tol in ((16, 1e-5), (500, 1e-5), (16, 1e-8)) if options.warm_up else ():
        eigenpairs(load_graph("demo").adjacency, k, tol=tol, device=options.device)
    print_header("Graph", "k", "Command", "Call", *options.peers, "Gain, command", "Gain, call")
    unfactorised: dict[str, float] = {}
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            print_row(run_case(case, options, Path(scratch), unfactorised))


if __name__ == "__main__":
    main()
