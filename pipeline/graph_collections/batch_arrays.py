"""Collections as the concatenated arrays of a PyG batch, in an .npz file."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError
from pipeline.common.output_file import OutputFile
from pipeline.graph_collections.listed import ListedCollection
from pipeline.graphs.collection import compute_offsets
from pipeline.node_data.columns import ColumnSettings
from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels
from pipeline.node_data.node_arrays import read_array_labels, read_array_splits, validate_features
from pipeline.tables.opening import read_arrays, translate_read_errors
from pipeline.tables.table import Table

_REMEDY = "Save the graphs with pipeline.write_collection."


def write_collection(graphs: Iterable[Any], path: str | Path) -> None:
    """Save `graphs`, a PyG data set or a list of its `Data`, as the .npz file `path`, which the commands read.

    It keeps `edge_index` and `num_nodes`, and any `x`, `edge_attr` and `y`.

    >>> from types import SimpleNamespace
    >>> paths = [SimpleNamespace(edge_index=[range(n - 1), range(1, n)], num_nodes=n) for n in (2, 3)]
    >>> write_collection(paths, "paths.npz")
    >>> np.load("paths.npz")["batch"].tolist()
    [0, 0, 1, 1, 1]
    """
    if Path(path).suffix != ".npz":
        raise InputError(f"{path} must end in .npz.")
    OutputFile(Path(path)).write_content(serialise_collection(graphs))


def serialise_collection(graphs: Iterable[Any]) -> bytes:
    """Return the content of the file that `write_collection` writes for `graphs`."""
    if not (graphs := list(graphs)) or any(getattr(graph, "edge_index", None) is None for graph in graphs):
        raise InputError("A collection needs at least one graph, and each needs an edge_index.")
    sizes = np.array([graph.num_nodes for graph in graphs])
    edges = [_convert_array(graph.edge_index).astype(np.int64) for graph in graphs]
    arrays: dict[str, Any] = {
        "batch": np.repeat(np.arange(len(graphs)), sizes),
        "edge_index": np.hstack([pairs + offset for pairs, offset in zip(edges, compute_offsets(sizes), strict=False)]),
    }
    for name in ("x", "edge_attr", "y"):
        parts = [_convert_array(value) for graph in graphs if (value := getattr(graph, name, None)) is not None]
        if 0 < len(parts) < len(graphs):
            raise InputError(
                f"Only {len(parts):,} of the {len(graphs):,} graphs have `{name}`. Give it to all, or none."
            )
        if parts:
            with translate_read_errors(f"`{name}` of these graphs", "Give all the same columns."):
                arrays[name] = np.stack([part.ravel() for part in parts]) if name == "y" else np.concatenate(parts)
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def _convert_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().to_dense() if hasattr(values, "detach") else values)


def read_array_collection(path: Path) -> ListedCollection:
    """Return the graphs in `path`. Integers in `x` and `edge_attr` are categories, and so is a one-hot `edge_attr`."""
    with translate_read_errors(str(path), _REMEDY):
        arrays = read_arrays(path)
        ids, graph_numbers = np.unique(arrays["batch"].ravel(), return_inverse=True)
        ends = arrays["edge_index"].astype(np.int64, casting="same_kind")
        if ends.ndim != 2 or len(ends) != 2:
            raise ValueError(f"edge_index has the shape {ends.shape}, not two rows")
        nodes, matrices, edge_labels = pd.DataFrame(index=range(len(graph_numbers))), {}, None
        if (features := arrays.get("x")) is not None and features.dtype.kind in "iu":
            nodes = pd.DataFrame(features).add_prefix("x_")
        elif features is not None:
            matrices["x"] = validate_features(path, features, len(graph_numbers))
        if (attributes := arrays.get("edge_attr")) is not None and not (attributes % 1).any():
            kinds, codes = np.unique(attributes.astype(np.int64), axis=0, return_inverse=True)
            edge_labels = np.array([" ".join(map(str, np.ravel(kind))) for kind in kinds], str)[codes.ravel()]
    description = "a PyG batch" + "; edge_attr has fractions, and is not used" * (
        attributes is not None and edge_labels is None
    )
    table = Table(path, nodes, has_lines=False)
    return ListedCollection(
        path.name.split(".")[0], ids, graph_numbers, ends.T, table, description, matrices, list(nodes), edge_labels
    )


def read_array_targets(path: Path, columns: ColumnSettings) -> tuple[Labels, list[Split]]:
    """Return the labels `y` in `path`, read with `columns`, and any splits of its graphs."""
    with translate_read_errors(str(path), _REMEDY):
        if "y" not in (arrays := read_arrays(path)):
            raise InputError(f"{path} has no array `y`. Give each graph its label in `y`.")
        labels = read_array_labels(path, [arrays["y"]], columns)
        return labels, read_array_splits(path, arrays, len(labels))[0]
