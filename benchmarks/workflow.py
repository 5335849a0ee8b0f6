"""Time the commands around a training as whole processes, and the spectra of other operators and of collections."""

import argparse
import json
import os
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks.harness import print_header, print_row, run_module
from pipeline import write_collection
from pipeline.common.defaults import LAPLACIAN_NAMES
from pipeline.common.locations import get_data_root


def time_command(description: str, module: str, *arguments: object, **environment: str) -> None:
    result = run_module(module, *arguments, **environment)
    print_row([description, result.seconds, result.gigabytes])


def read_result(run: str | Path) -> dict:
    return json.loads(Path(run, "result.json").read_text())


def time_facebook_pages(data_root: Path) -> None:
    """Follow the tutorial, and score the restored tenth of the nodes beside a model of the whole graph."""
    directory = data_root / "files/facebook_pages"
    edges, nodes = (pd.read_csv(directory / f"facebook_{name}.csv") for name in ("edges", "target"))
    whole = [f"data.graph={directory}/facebook_edges.csv", f"data.nodes={directory}/facebook_target.csv"]
    data = [
        *whole,
        f"data.features={directory}/facebook.json",
        "data.label=page_type",
        "data.split=stable",
        "data.split_seed=0",
    ]
    time_command("Facebook: train own", "specformer.train", "own", *data, "--out", "own")
    time_command(
        "Facebook: tune, 10 trials and a seed",
        "specformer.tune",
        "own",
        *data,
        "--trials",
        10,
        "--seeds",
        1,
        "--out",
        "search",
    )
    (best,) = Path("search").glob("best-*")
    time_command("Facebook: compare", "specformer.compare", "own", best)
    time_command("Facebook: report", "specformer.report", "own")
    time_command("Facebook: predict", "specformer.predict", best, "--out", "whole.csv")
    is_removed = nodes.index % 10 == 0
    nodes[~is_removed].to_csv("nodes.csv", index=False)
    edges[~edges.isin(set(nodes.id[is_removed])).any(axis=1)].to_csv("edges.csv", index=False)
    reduced = ["data.graph=edges.csv", "data.nodes=nodes.csv"]
    time_command(
        "Facebook: train best.yaml on nine tenths", "specformer.train", "search/best.yaml", *reduced, "--out", "old"
    )
    time_command("Facebook: predict on the whole graph", "specformer.predict", "old", *whole, "--out", "grown.csv")
    init = ["train.init=old", "--epochs", 10, "--out", "next"]
    time_command("Facebook: ten epochs from train.init", "specformer.train", "search/best.yaml", *init)
    # The model of the whole graph has seen the labels of its other restored nodes.
    restored = pd.read_csv("whole.csv").merge(nodes[is_removed]).query("split == 'test'")
    grown = pd.read_csv("grown.csv").merge(restored[["id", "page_type"]])
    accuracies = [f"{(table['class'] == table.page_type).mean():.2%}" for table in (grown, restored)]
    print_row(
        [f"Accuracy on {len(grown)} restored nodes: {accuracies[0]}; of the whole graph's model: {accuracies[1]}"]
    )
    print_row([f"Test accuracy of {run}: {read_result(run)['test_mean']:.2%}" for run in ("own", best)])


def time_cora(_: Path) -> None:
    run_module("pipeline.spectra", "--graph", "Cora", "--k", "all")
    time_command("Cora: train", "specformer.train", "cora", "--out", "run")
    time_command("Cora: tune, 30 trials and a seed", "specformer.tune", "cora", "--seeds", 1, "--out", "search")
    time_command("Cora: compare", "specformer.compare", "run", *Path("search").glob("best-*"))
    for command in "predict", "report":
        time_command(f"Cora: {command}", f"specformer.{command}", "run")


def time_arxiv(_: Path) -> None:
    run_module("specformer.train", "arxiv", "--epochs", 2, "--out", "run")
    time_command("ogbn-arxiv: raise --epochs by one", "specformer.train", "arxiv", "--epochs", 3, "--out", "run")
    print_row(["ogbn-arxiv: an epoch", read_result("run")["seconds_per_epoch"]])
    for command in "predict", "report":
        time_command(f"ogbn-arxiv: {command}", f"specformer.{command}", "run")


def time_operators(_: Path) -> None:
    for graph, k in ("Cora", 100), ("PubMed", 500):
        for operator in LAPLACIAN_NAMES:
            flags = "--graph", graph, "--k", k, "--operator", operator, "--overwrite"
            time_command(f"{graph}: {k} pairs, {operator}", "pipeline.spectra", *flags, SPECFORMER_STORES="stores")


def time_collections(_: Path) -> None:
    rng = np.random.default_rng(0)
    for count in 200, 10_000:
        graphs = [
            SimpleNamespace(edge_index=rng.integers(n, size=(2, 2 * n)), num_nodes=n, x=rng.random((n, 8)), y=n % 2)
            for n in rng.integers(10, 40, count)
        ]
        write_collection(graphs, path := f"{count}.npz")
        time_command(
            f"{count:,} generated graphs: spectra", "pipeline.spectra", "--graph", path, SPECFORMER_STORES="stores"
        )
        arguments = "own-graphs", f"data.graph={path}", "--epochs", 1, "--out", f"run-{count}"
        time_command(
            f"{count:,} generated graphs: one epoch", "specformer.train", *arguments, SPECFORMER_STORES="stores"
        )


PARTS = {
    "facebook": time_facebook_pages,
    "cora": time_cora,
    "arxiv": time_arxiv,
    "operators": time_operators,
    "collections": time_collections,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parts, data_root = parser.parse_args().parts, get_data_root().absolute()
    os.environ["SPECFORMER_DATA"] = str(data_root)
    print_header("Command", "Seconds", "Peak GB")
    for name in parts:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            PARTS[name](data_root)


if __name__ == "__main__":
    main()
