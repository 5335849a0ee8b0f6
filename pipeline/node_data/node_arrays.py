"""Node data from NumPy and MATLAB files, under the array names that PyG and similar libraries use."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import Graph
from pipeline.node_data.columns import ID_NAMES, LABEL_NAMES, ColumnSettings
from pipeline.node_data.datatypes import SPLIT_NAMES, Split
from pipeline.node_data.encoders import Matrix
from pipeline.node_data.label_columns import read_labels
from pipeline.node_data.labels import Labels
from pipeline.node_data.schema import Roles
from pipeline.node_data.split_columns import PART_NAMES
from pipeline.node_data.version_1 import migrate_label_settings
from pipeline.tables.opening import find_array, find_array_name, read_arrays
from pipeline.tables.table import Table, create_missing_column_error

_FEATURE_NAMES = ("x", "features", "feature", "feat", "nodefeatures", "nodefeat", "attributes")
_ID_ARRAY_NAMES = [f"{name}{ending}" for name in ID_NAMES for ending in ("s", "")]
_PART_NAME_FORMS = ("{}", "{}mask", "{}masks", "{}idx", "{}index", "idx{}", "is{}")


class NodeFile(NamedTuple):
    """The content of a table or an array file, in file order. `table` has the ids, and any feature columns."""

    table: Table
    matrices: dict[str, Matrix]
    roles: Roles
    labels: Labels
    splits: list[Split]


def read_node_arrays(path: Path, columns: ColumnSettings, graph: Graph) -> NodeFile:
    """Return the node data of `graph` in the array file `path`, read with the settings `columns`."""
    arrays = read_arrays(path)

    def get_name(candidates: list[str], parameter_name: str) -> str:
        if (name := find_array_name(arrays, candidates)) is None:
            raise create_missing_column_error(path, candidates[0], list(arrays), parameter_name, "array")
        return name

    label_names = [get_name([name], "label") for name in columns.label]
    label_names = label_names or [get_name([*LABEL_NAMES, "nodelabels", "array"], "label")]
    labels = read_array_labels(path, [arrays[name] for name in label_names], columns)
    if columns.features is None:
        feature_names = list(filter(None, [find_array_name(arrays, _FEATURE_NAMES)]))
    else:
        feature_names = [get_name([name], "features") for name in columns.features]
    if leaked := set(feature_names) & set(label_names):
        raise InputError(
            f"The array {leaked.pop()!r} is both a label and a feature. Remove it from ", Parameter("features"), "."
        )
    matrices = {name: validate_features(path, arrays[name], len(labels)) for name in feature_names}
    id_name = get_name([columns.id], "id") if columns.id else find_array_name(arrays, _ID_ARRAY_NAMES)
    ids = arrays[id_name].ravel() if id_name else _infer_row_ids(path, graph, len(labels))
    if len(ids) != len(labels):
        raise InputError(f"{path} has {len(ids):,} ids but {len(labels):,} labels. Give one of each for every node.")
    splits, split_names = read_array_splits(path, arrays, len(labels))
    roles = Roles(id_name or "the order of the rows", label_names, split_names, feature_names)
    return NodeFile(Table(path, pd.DataFrame({roles.id: ids})), matrices, roles, labels, splits)


def read_array_labels(path: Path, arrays: list[Any], columns: ColumnSettings) -> Labels:
    """Return the labels in `arrays` of `path`, side by side, read with `columns`."""
    arrays = [array.toarray() if sp.issparse(array) else np.asarray(array) for array in arrays]
    frame = pd.DataFrame(np.hstack([array.reshape(len(array), -1) for array in arrays])).rename(columns=str)
    if frame.shape[1] == 1 and columns.task in (None, "classes") and columns.unlabelled is None:
        # In arrays of class numbers, −1 means unlabelled by convention.
        frame = frame.mask(frame == -1) if (frame == 0).any(axis=None) and (frame % 1 == 0).all(axis=None) else frame
    table, names = Table(path, frame), list(frame.columns)
    return read_labels(table, names, migrate_label_settings(table, names, columns))


def _infer_row_ids(path: Path, graph: Graph, count: int) -> np.ndarray:
    ids = graph.node_ids
    if count == graph.n and ids.dtype.kind == "i":
        return ids
    # Row 0 without an edge would look the same as ids that count from 1.
    if ids.dtype.kind == "i" and ids[0] == 0 and ids[-1] < count:
        return np.arange(count)
    raise InputError(
        f"{path} has {count:,} rows, and the graph {graph.n:,} nodes, from {ids[0]} to {ids[-1]}. "
        "Add an array `ids` that says which node each row belongs to."
    )


def read_feature_file(path: Path, row_count: int) -> tuple[np.ndarray | None, Matrix]:
    """Return the ids in `path`, or None, and its features. Without ids, there must be `row_count` rows."""
    arrays = read_arrays(path)
    ids = arrays.pop(name).ravel() if (name := find_array_name(arrays, _ID_ARRAY_NAMES)) else None
    if (features := next(iter(arrays.values())) if len(arrays) == 1 else find_array(arrays, _FEATURE_NAMES)) is None:
        raise InputError(f"{path} holds {len(arrays)} arrays. Call the features `x`.")
    return ids, validate_features(path, features, row_count if ids is None else len(ids))


def validate_features(path: Path, features: Any, row_count: int) -> Matrix:
    """Return `features` from `path` as a floating-point matrix, if they have `row_count` rows and no infinity."""
    if features.shape[0] != row_count:
        raise InputError(
            f"{path} has features for {features.shape[0]:,} nodes, not {row_count:,}. Give a row for each node."
        )
    dtype = np.float32 if np.can_cast(features.dtype, np.float32) else np.float64
    if sp.issparse(features):
        features = sp.csr_array(features, dtype=dtype)
    else:
        features = features.reshape(row_count, -1).astype(dtype, copy=False)
    if (~np.isfinite(features.data) if sp.issparse(features) else np.isinf(features)).any():
        raise InputError(f"{path} has features that are infinite, or NaN in a sparse matrix. Replace those.")
    return features


def read_array_splits(path: Path, arrays: dict[str, Any], n: int) -> tuple[list[Split], list[str]]:
    """Return the splits of `n` rows among the `arrays` of `path`, and the names of their arrays."""
    array_names = [
        find_array_name(arrays, [form.format(name) for name in names for form in _PART_NAME_FORMS])
        for names in PART_NAMES
    ]
    if not any(array_names):
        return [], []
    parts = []
    for name, array_name in zip(SPLIT_NAMES, array_names, strict=True):
        part = arrays[array_name] if array_name else np.zeros(0, int)
        if n in part.shape and np.isin(part, (0, 1)).all():
            parts.append(list(map(np.flatnonzero, np.atleast_2d(part if part.shape[-1] == n else part.T))))
        elif part.dtype.kind in "iu" and ((part >= 0) & (part < n)).all():
            parts.append(list(np.atleast_2d(part)))
        else:
            raise InputError(f"{path}: the {name} array should be a mask of {n:,} nodes, or row numbers from 0.")
    # Some data sets, such as WikiCS, have one test set for all their splits.
    splits = [Split(*(part[i % len(part)] for part in parts)) for i in range(max(map(len, parts)))]
    return splits, list(filter(None, array_names))
