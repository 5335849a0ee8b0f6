"""Generated graphs, and data sets in the layout of OGB's files."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from pipeline.graphs.canonical import create_graph_from_edges

OGB_SPLITS = {"products": "sales_ranking", "proteins": "species", "papers100M": "time"}


def generate_communities(n: int, edges_per_node: float = 6.6, min_size: int = 20) -> tuple[sp.csr_array, np.ndarray]:
    """Return a graph of `n` nodes with skewed degrees, and each node's community, which has at least `min_size`.

    Each node gets one edge, and on average `edges_per_node` more. Repeated edges are dropped.
    """
    rng = np.random.default_rng(0)
    sizes = np.minimum(min_size * (1 + rng.pareto(1.2, n // 20)), n / 20).astype(int)
    community = np.repeat(np.arange(len(sizes)), sizes)[:n]
    first, sizes = np.searchsorted(community, community), np.bincount(community)[community]
    sources = np.concatenate([np.arange(n), rng.integers(n, size=int(edges_per_node * n))])
    inside = first[sources] + (sizes[sources] * rng.random(len(sources)) ** 2.5).astype(int)
    leaves = rng.random(len(sources)) < rng.uniform(0.02, 0.5, len(sizes))[community[sources]]
    targets = np.where(leaves, inside[rng.integers(len(sources), size=len(sources))], inside)
    shuffled, kept = rng.permutation(n), sources != targets
    adjacency = create_graph_from_edges(shuffled[sources[kept]], shuffled[targets[kept]], n).adjacency
    return adjacency, community[np.argsort(shuffled)]


def generate_graph(n: int) -> sp.csr_array:
    """Return a graph of `n` nodes like a citation graph: 7 edges a node, skewed degrees, and varied communities."""
    return generate_communities(n)[0]


def generate_nested_blocks(n: int) -> sp.csr_array:
    """Return a nested block model of `n` nodes and 7 edges a node. An edge leaves each level with probability 0.4."""
    rng = np.random.default_rng(0)
    sources = np.tile(np.arange(n), 7)
    sizes = np.minimum(32 * 4 ** np.minimum(rng.geometric(0.6, len(sources)) - 1, 15), n)
    firsts = sources // sizes * sizes
    targets = firsts + (np.minimum(sizes, n - firsts) * rng.random(len(sources))).astype(int)
    shuffled, kept = rng.permutation(n), sources != targets
    return create_graph_from_edges(shuffled[sources[kept]], shuffled[targets[kept]], n).adjacency


GENERATORS = {"generated": generate_graph, "nested": generate_nested_blocks}


def write_ogb_data_set(
    root: Path, name: str, adjacency: sp.csr_array, features: np.ndarray, labels: np.ndarray
) -> None:
    """Write `adjacency`, `features` and `labels` under `root`, in the files of ogbn-`name`, with a random split."""
    directory, n, edges = root / f"ogbn_{name}", len(labels), np.stack(sp.triu(adjacency, format="coo").coords, 1)
    parts = np.split(np.random.default_rng(0).permutation(n), [n * 8 // 100, n // 10])
    tables = {
        f"split/{OGB_SPLITS[name]}/{part}": nodes for part, nodes in zip(("train", "valid", "test"), parts, strict=True)
    }
    (directory / "raw").mkdir(parents=True)
    (directory / "RELEASE_v1.txt").touch()
    if name == "papers100M":
        counts = {"num_nodes_list": np.array([n]), "num_edges_list": np.array([len(edges)])}
        np.savez(
            directory / "raw/data.npz", edge_index=edges.T, node_feat=features, node_year=np.ones((n, 1)), **counts
        )
        np.savez(directory / "raw/node-label.npz", node_label=labels.reshape(n, 1))
    else:
        tables |= {"raw/edge": edges, "raw/node-label": labels}
        tables |= {"raw/num-node-list": np.array([n]), "raw/num-edge-list": np.array([len(edges)])}
        protein_tables = {"raw/edge-feat": np.broadcast_to(0.5, (len(edges), 8)), "raw/node_species": np.ones(n, int)}
        tables |= protein_tables if name == "proteins" else {"raw/node-feat": features}
    for path, values in tables.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table({str(index): column for index, column in enumerate(values.reshape(len(values), -1).T)})
        with gzip.open(directory / f"{path}.csv.gz", "wb", compresslevel=1) as file:
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False, batch_size=1 << 16))
