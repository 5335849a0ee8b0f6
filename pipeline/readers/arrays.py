"""Graphs in MATLAB, NumPy and SciPy array files."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import list_matrix_entries
from pipeline.readers.edges import ListedEdges
from pipeline.readers.options import ReadOptions
from pipeline.tables.opening import find_array, find_array_name, read_arrays


def read_array_graph(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges in `path`, stored as a square matrix or as pairs of nodes, read with `options`."""
    arrays = _assemble_sparse_parts(read_arrays(path))
    square = {key: value for key, value in arrays.items() if value.ndim == 2 and value.shape[0] == value.shape[1]}
    matrix_name = find_array_name(square, ["a", "adj", "adjacency", "adjmatrix", "network", "w"])
    edges_name = find_array_name(arrays, ["edgeindex", "edges"])
    if matrix_name is None and edges_name is None and len(square) == 1:
        (matrix_name,) = square
    if matrix_name is not None:
        entries = list_matrix_entries(square[matrix_name], str(path))
        return list_entries(entries, options, f"the matrix {matrix_name}")
    edges_name = next(iter(arrays)) if len(arrays) == 1 else edges_name
    edges = arrays.get(edges_name or "")
    if (
        not isinstance(edges, np.ndarray)
        or edges.ndim != 2
        or 2 not in edges.shape
        or not edges.size
        or (edges % 1).any()
    ):
        raise InputError(
            f"{path} holds {len(square)} square matrices, and no pairs of node numbers (it has {', '.join(arrays)}). "
            "Save the adjacency matrix under the name A, or the edges as edge_index."
        )
    is_transposed = edges.shape[0] == 2 and (edges.shape[1] != 2 or "edge_index" in arrays)
    edges = (edges.T if is_transposed else edges).astype(np.int64)
    weights, columns = _find_weights(path, arrays, options.weights, len(edges)), f"the array {edges_name}"
    if (n := find_array(arrays, ["numnodes", "numnodeslist", "nnodes"])) is not None:
        if n.size != 1:
            raise InputError(f"{path} declares the node counts of {n.size:,} graphs. Save one graph in each file.")
        return ListedEdges(edges, int(n.item()), weights, columns=columns)
    ids, indices = np.unique(edges, return_inverse=True)
    return ListedEdges(indices.reshape(-1, 2), len(ids), weights, ids, columns)


def list_entries(entries: sp.coo_array, options: ReadOptions, columns: str = "") -> ListedEdges:
    """Return the square matrix `entries` as edges, from the part `columns` of a file that is read with `options`."""
    weights = entries.data != 0 if options.weights == "none" else entries.data
    return ListedEdges(np.stack([entries.row, entries.col]).T, entries.shape[0], weights, columns=columns)


def _assemble_sparse_parts(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return `arrays` with matrices in place of CSR parts, such as adj_indptr, and of `row`, `col` and `shape`."""
    for prefix in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        indptr, indices = arrays.pop(f"{prefix}indptr"), arrays.pop(f"{prefix}indices")
        values = arrays.pop(f"{prefix}data", np.ones(len(indices)))
        shape = tuple(arrays.pop(f"{prefix}shape", (len(indptr) - 1,) * 2))
        arrays[prefix.rstrip("_.") or "A"] = sp.csr_array((values, indices, indptr), shape)
    if {"row", "col", "shape"} <= arrays.keys():
        values = arrays.pop("data", np.ones(len(arrays["row"])))
        arrays["A"] = sp.coo_array((values, (arrays.pop("row"), arrays.pop("col"))), tuple(arrays.pop("shape")))
    for matrix in arrays.values():
        # SciPy's compiled code trusts the indices.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    return arrays


def _find_weights(path: Path, arrays: dict[str, Any], choice: str | None, edge_count: int) -> np.ndarray | None:
    if choice == "none":
        return None
    weights = find_array(arrays, [choice] if choice else ["edgeweight", "edgeweights", "weights"])
    if choice if weights is None else weights.shape not in ((edge_count,), (edge_count, 1)):
        raise InputError(
            f"{path} has no array {choice or 'of weights'} with a number for each edge. Correct it, or use ",
            Parameter("weights", "none"),
            ".",
        )
    return None if weights is None else weights.ravel()
