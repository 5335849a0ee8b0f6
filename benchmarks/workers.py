"""A spectrum through `jobs.run` on workers of one core each: measured on one and two, and simulated on more."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import yaml

from benchmarks.harness import print_header, print_row, run_module
from benchmarks.replay import measure_transfer_cost, replay_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="ogbn-arxiv")
    parser.add_argument("--k", type=int, default=5000)
    parser.add_argument("--workers", type=int, nargs="*", default=[2, 8, 32], help="the clusters to simulate")
    parser.add_argument("--resume", action="store_true", help="also time two workers after a kill at 70%%")
    options = parser.parse_args()
    os.environ["DASK_DISTRIBUTED__WORKER__PRELOAD"] = "['benchmarks.tracing']"
    with tempfile.TemporaryDirectory() as directory:
        job, store = Path(directory, "job.yaml"), Path(directory, "store")
        spectrum = {"graph": options.graph, "k": options.k, "out": "store"}
        cluster = {"workers": 2, "cores": 1, "memory": "7GB", "device": "cpu"}
        job.write_text(yaml.safe_dump({"out": "out", "stores": "none", "cluster": cluster, "spectra": [spectrum]}))
        print(transfer := measure_transfer_cost())
        measured = {2: run_module("jobs.run", job).seconds}
        print(run_module("pipeline.verify", store).output)
        print_header("Workers", "Measured, seconds", "Simulated, a store with one link", "With a link for each worker")
        for count in (1, *options.workers):
            shutil.rmtree(store)
            trace = Path(directory, f"trace-{count}.jsonl")
            environment = {"TRACE_FILE": str(trace), "TRACE_WORKERS": str(count)}
            seconds = run_module("benchmarks.tracing", job, f"cluster.workers={count}", **environment).seconds
            measured.setdefault(1, seconds)
            tasks = list(map(json.loads, trace.read_text().splitlines()))
            simulated = (replay_run(tasks, seconds, count, link_count, transfer) for link_count in (1, count))
            print_row([count, measured.get(count, "-"), *simulated])
        if options.resume:
            shutil.rmtree(store)
            with suppress(subprocess.TimeoutExpired):
                subprocess.run([sys.executable, "-m", "jobs.run", job], capture_output=True, timeout=0.7 * measured[2])
            print(f"After the kill: {run_module('jobs.run', job).seconds:.0f} s")
            print(run_module("pipeline.verify", store).output)


if __name__ == "__main__":
    main()
