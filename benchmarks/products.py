"""Take a generated data set of ogbn-products' size from its files to verified pairs, five epochs and predictions."""

import argparse
import json
import os
from pathlib import Path

import numpy as np

from benchmarks.generated import generate_communities, write_ogb_data_set
from benchmarks.harness import print_header, print_row, run_module

_NODE_COUNT, _FEATURE_COUNT, _CLASS_COUNT = 2_449_029, 100, 47


def write_data_set(root: Path, node_count: int) -> None:
    """Write a graph of `node_count` nodes under `root`. Each community has a class, which the features show faintly."""
    adjacency, communities = generate_communities(node_count, 27, min_size=100)
    rng, labels = np.random.default_rng(0), communities % _CLASS_COUNT
    features = rng.standard_normal((node_count, _FEATURE_COUNT), np.float32)
    features += 0.2 * rng.standard_normal((_CLASS_COUNT, _FEATURE_COUNT), np.float32)[labels]
    write_ogb_data_set(root, "products", adjacency, features.round(2), labels)
    print(f"Generated: {node_count:,} nodes, {adjacency.nnz // 2:,} edges")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the data, which is reused, and the results")
    parser.add_argument("--nodes", type=int, default=_NODE_COUNT)
    parser.add_argument("--memory", default="12GB")
    options = parser.parse_args()
    data, store, run = (options.directory / name for name in ("data", "stores/products.zarr", "run"))
    os.environ.update(SPECFORMER_DATA=str(data), SPECFORMER_STORES=str(store.parent))
    if not data.exists():
        write_data_set(data, options.nodes)
    commands = {
        "pipeline.spectra": ["--graph", "ogbn-products", "--k", 500, "--out", store, "--overwrite"],
        "pipeline.verify": [store],
        "specformer.train": ["products", "--epochs", 5, "--out", run, "--overwrite"],
        "specformer.predict": [run],
    }
    print_header("Command", "Seconds", "Peak GB")
    for module, arguments in commands.items():
        process = run_module(module, *arguments, "--memory", options.memory)
        print_row([module, process.seconds, process.gigabytes])
    result = json.loads((run / "result.json").read_text())
    print(f"{result['seconds_per_epoch']:.0f} s an epoch, on {result['placement']}. Test: {result['test_mean']:.1%}")


if __name__ == "__main__":
    main()
