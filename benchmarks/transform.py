"""The PyG transform beside PyG's own."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch_geometric import transforms
from torch_geometric.data import Data

from benchmarks.harness import print_header, print_row
from pipeline.datasets.loading import load_graph
from pipeline.pyg import AddLaplacianEigenvectorPE


def time_call(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_transform(directory: Path, name: str = "PubMed", k: int = 256) -> None:
    adjacency = load_graph(name).adjacency
    data = Data(edge_index=torch.tensor(np.array(adjacency.nonzero())).long(), num_nodes=adjacency.shape[0])
    times = []
    for stores in ("a", "b", "b"):
        os.environ["SPECFORMER_STORES"] = str(directory / stores)
        times.append(time_call(lambda: AddLaplacianEigenvectorPE(k)(data)))
    # `is_undirected` is its faster setting.
    theirs = time_call(lambda: transforms.AddLaplacianEigenvectorPE(k, is_undirected=True)(data))
    print_header("Graph", "k", "PyG, seconds", "Ours, a process's first call", "A later call", "Cached")
    print_row([name, k, theirs, *(f"{ours:.3g} ({theirs / ours:.1f} times)" for ours in times)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_transform(Path(scratch))
