"""Time the whole spectra command on large graphs, named or generated, and verify each store."""

import argparse
import tempfile
from pathlib import Path

import scipy.sparse as sp

from benchmarks.generated import GENERATORS
from benchmarks.harness import measure_g, print_header, print_row, run_module
from pipeline import open_spectrum

CASES = ["ogbn-arxiv:5000", "Penn94:3000+3000", *(f"ogbn-arxiv:{k}" for k in (50, 500))]
CASES += [f"{kind}-{n}:500" for kind in GENERATORS for n in (170_000, 1_700_000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="GRAPH:K[+TOP]")
    parser.add_argument("--memory", default="8GB")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--verify", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    resources = "--memory", options.memory, "--device", options.device
    print_header("Graph", "k", "Seconds", "In G", "Peak GB", "Worst residual", "Verify, seconds")
    for case in options.cases:
        name, counts = case.rsplit(":", 1)
        k, k_top = map(int, f"{counts}+0".split("+")[:2])
        with tempfile.TemporaryDirectory() as scratch:
            source, store = name, Path(scratch, "store")
            if generate := GENERATORS.get(name.split("-")[0]):
                source = f"{scratch}/graph.npz"
                sp.save_npz(source, generate(int(name.split("-")[1])), compressed=False)
            request = "--graph", source, "--k", k, "--k-top", k_top, "--out", store
            job = run_module("pipeline.spectra", *request, *resources, SPECFORMER_STORES=f"{scratch}/none")
            spectrum = open_spectrum(store)
            in_g = job.seconds / measure_g(spectrum.store.n, k + k_top)
            verify = run_module("pipeline.verify", store, *resources).seconds if options.verify else "-"
            print_row([name, counts, job.seconds, in_g, job.gigabytes, f"{spectrum.residuals.max():.1e}", verify])


if __name__ == "__main__":
    main()
