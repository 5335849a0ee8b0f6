"""What a seed records of the graph that it was trained on, so that it can predict on a changed one."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.errors import StoreError
from pipeline.common.storage import StorageDirectory
from pipeline.graphs.canonical import Graph
from pipeline.node_data.datatypes import SPLIT_NAMES, Split, encode_split

NODES_FILE = "nodes.npz"
_EDGE_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class TrainedNodes:
    """`labels` are those of `split.train`, and `objective` is an encoded `Objective`.

    `sampled_edges` tells a changed graph from another one whose nodes happen to have the same `ids`.
    """

    ids: np.ndarray
    split: Split
    labels: np.ndarray
    objective: dict[str, Any]
    edge_count: int
    sampled_edges: np.ndarray


def write_trained_nodes(
    directory: Path, graph: Graph, split: Split, labels: np.ndarray, objective: dict[str, Any]
) -> None:
    """Record `graph`, `split`, the training rows of `labels` and the encoded `objective` in a seed's `directory`."""
    adjacency = graph.adjacency
    entries = np.unique(
        np.linspace(0, adjacency.nnz, _EDGE_SAMPLE_SIZE * bool(adjacency.nnz), endpoint=False).astype(int)
    )
    edges = np.stack([np.searchsorted(adjacency.indptr, entries, "right") - 1, adjacency.indices[entries]]).T
    record = {"ids": graph.node_ids.tolist(), "objective": objective, "edge_count": graph.edge_count}
    arrays: dict[str, Any] = {"labels": labels[split.train], "sampled_edges": edges, **encode_split(split)}
    np.savez_compressed(content := io.BytesIO(), record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)
    StorageDirectory(directory).write(NODES_FILE, content.getvalue())


def read_trained_nodes(directory: Path) -> TrainedNodes | None:
    """Return the record in a seed's `directory`, or None if it has none."""
    if not (path := directory / NODES_FILE).exists():
        return None
    try:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            record, split = json.loads(arrays["record"].tobytes()), Split(*(arrays[name] for name in SPLIT_NAMES))
            ids = np.array(record["ids"], object)
            return TrainedNodes(
                ids, split, arrays["labels"], record["objective"], record["edge_count"], arrays["sampled_edges"]
            )
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError) as error:
        raise StoreError(f"{path} is corrupt. Remove {directory} to train that seed again.") from error
