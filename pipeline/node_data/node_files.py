"""Reading a user's node table or arrays, and assigning a role to each column."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import Graph
from pipeline.node_data import version_1
from pipeline.node_data.columns import ID_NAMES, LABEL_NAMES, ROW_NUMBER_COLUMNS, ColumnSettings
from pipeline.node_data.datatypes import Split
from pipeline.node_data.encoders import CategoryEncoder, Matrix
from pipeline.node_data.id_join import join_by_id
from pipeline.node_data.label_columns import find_label_columns, read_labels
from pipeline.node_data.labels import Labels
from pipeline.node_data.node_arrays import NodeFile, read_feature_file, read_node_arrays
from pipeline.node_data.schema import RawNodeData, Roles, Schema
from pipeline.node_data.split_columns import read_splits
from pipeline.node_data.split_sources import create_time_split
from pipeline.tables.compression import get_content_suffix
from pipeline.tables.opening import is_array_file, translate_read_errors
from pipeline.tables.sparse_features import SPARSE_FEATURE_SUFFIXES, read_sparse_features
from pipeline.tables.table import Table, read_table

log = logging.getLogger(__name__)

_FILE_PREFIX = "feature file "


def read_nodes(
    source: Path | Table, graph: Graph, columns: ColumnSettings, schema: Schema | None = None
) -> tuple[Graph, RawNodeData]:
    """Return `graph`, and the node data of `source` read with `columns`. Nodes that only the file lists are added.

    With the `schema` of a trained model, only its features are read from a table, and no labels or splits.
    """
    path = source.path if isinstance(source, Table) else source
    if columns.is_version_1:
        graph, columns = version_1.migrate_graph(graph), version_1.migrate_feature_settings(path, columns)
    feature_files = [Path(name) for name in columns.features or [] if _is_feature_file(name)]
    for file_path in (path, *feature_files):
        if not file_path.exists():
            raise InputError(
                f"There is no file {file_path}. Correct ", Parameter("nodes" if file_path is path else "features"), "."
            )
    if columns.features is not None:
        columns = replace(columns, features=[name for name in columns.features if not _is_feature_file(name)])
    with translate_read_errors(str(path), "It should be a table (text or Parquet), or arrays (.npz, .npy or .mat)."):
        if is_array_file(path) and columns.split_time:
            raise InputError(
                Parameter("split_time"), f" names a table's column, but {path} holds arrays. Save a table."
            )
        if is_array_file(path):
            file = read_node_arrays(path, columns, graph)
        else:
            file = _read_schema_columns(source, schema) if schema else _read_node_table(source, columns, graph)
    categorical = [] if schema else [file.table.get_column(name, "categorical") for name in columns.categorical]
    if unused := [name for name in categorical if name not in file.roles.features and not columns.is_version_1]:
        raise InputError(f"The column {unused[0]!r} is not a feature. Remove it from ", Parameter("categorical"), ".")
    graph, nodes = join_by_id(file.table, file.roles.id, graph)
    # Files are named by number, so that a stored schema still applies after they have moved.
    file_features = {
        f"{_FILE_PREFIX}{number}": _read_joined_features(file_path, path, graph, nodes)
        for number, file_path in enumerate(feature_files, 1)
    }
    file_matrices = {name: matrix for name, (matrix, _) in file_features.items()}
    node_rows = np.full(graph.n, -1)
    node_rows[nodes] = np.arange(len(nodes))
    return graph, RawNodeData(
        file.table,
        file.matrices | file_matrices,
        replace(file.roles, features=[*file.roles.features, *file_matrices]),
        replace(columns, categorical=categorical),
        file.labels.scatter_rows(nodes, graph.n),
        [Split(*(nodes[part] for part in split)) for split in file.splits],
        node_rows,
        graph.node_ids[node_rows < 0].tolist(),
        {name: column_names for name, (_, column_names) in file_features.items() if column_names},
    )


def _is_feature_file(name: str) -> bool:
    """Return whether the feature `name` is a file. A config has made the paths of existing files absolute."""
    return is_array_file(path := Path(name)) or (
        path.is_absolute() and get_content_suffix(path) in SPARSE_FEATURE_SUFFIXES
    )


def _read_schema_columns(source: Path | Table, schema: Schema) -> NodeFile:
    """Return the ids in `source`, and the columns that `schema` encodes, under the schema's names."""
    names = [encoder.name for encoder in schema.encoders if not encoder.name.startswith(_FILE_PREFIX)]
    text_columns = [encoder.name for encoder in schema.encoders if isinstance(encoder, CategoryEncoder)]
    id_name = schema.roles.id
    keys = [id_name] if id_name not in ROW_NUMBER_COLUMNS else [*names, *schema.roles.labels]
    table = source if isinstance(source, Table) else read_table(source, keys, [id_name, *text_columns])
    for name in id_name, *names:
        if table.find_column([name]) is None:
            raise InputError(f"{table.path} has no column {name!r}, which the model was trained with. Add it.")
    frame = pd.DataFrame({name: table.frame[table.find_column([name])] for name in (id_name, *names)})
    no_labels = Labels("regression", np.zeros((len(frame), 0)), [])
    return NodeFile(replace(table, frame=frame), {}, Roles(id_name, [], [], names), no_labels, [])


def _read_node_table(source: Path | Table, columns: ColumnSettings, graph: Graph) -> NodeFile:
    text_columns = [columns.id or "", *ID_NAMES, *columns.categorical]
    table = source if isinstance(source, Table) else read_table(source, columns.label or LABEL_NAMES, text_columns)
    labels = find_label_columns(table, columns)
    others = [name for name in table.frame.columns if name not in labels]
    if not others:
        raise InputError(f"{table.path} has no column of node ids. Add one, called id.")
    id_column = table.get_column(columns.id, "id") if columns.id else _find_id_column(table, others, graph)
    others = [name for name in others if name not in (id_column, *ROW_NUMBER_COLUMNS)]
    features = [table.get_column(name, "features") for name in columns.features or []]
    if leaked := set(features) & set(labels):
        raise InputError(
            f"The column {leaked.pop()!r} is both a label and a feature. Remove it from ", Parameter("features"), "."
        )
    splits, split_columns = read_splits(
        table, [name for name in others if name not in features or columns.is_version_1], not columns.is_version_1
    )
    label_values = read_labels(table, labels, version_1.migrate_label_settings(table, labels, columns))
    if columns.split_time:
        split_columns.append(time_column := table.get_column(columns.split_time, "split_time"))
        splits = [create_time_split(table, time_column, label_values, columns.ratios)]
    if columns.features is None:
        features = [name for name in others if name not in split_columns]
    return NodeFile(table, {}, Roles(id_column, labels, split_columns, features), label_values, splits)


def _find_id_column(table: Table, others: list[str], graph: Graph) -> str:
    if (default_column := table.find_column(ID_NAMES)) in others:
        return default_column
    # After a column of row numbers, the next is the ids if it names the graph's nodes.
    if others[0] in ROW_NUMBER_COLUMNS and len(others) > 1:
        cells = table.read_text(others[1], ())
        if cells.is_unique and cells.isin(graph.node_ids.astype(str)).mean() > 0.5:
            return others[1]
    return others[0]


def _read_joined_features(path: Path, nodes_path: Path, graph: Graph, nodes: np.ndarray) -> tuple[Matrix, list[str]]:
    """Return the features in `path` for the `nodes` of `graph`, which are the rows of `nodes_path`, and any names."""
    if not is_array_file(path):
        with translate_read_errors(str(path), "It should be JSON, or a table with the columns id, feature and value."):
            listed_ids, matrix, names = read_sparse_features(path, ID_NAMES)
        # A node that is not listed has no features, and the file may also describe nodes of a larger graph.
        rows = pd.Index(listed_ids).get_indexer(graph.node_ids[nodes].astype(str))
        if 2 * (rows < 0).sum() > len(rows):
            raise InputError(f"Most ids of {nodes_path} are not in {path}. Check that the files belong together.")
        return sp.vstack([matrix, sp.csr_array((1, len(names)))], format="csr")[rows], names
    with translate_read_errors(str(path), "It should be a .npy, .npz or .mat file."):
        ids, features = read_feature_file(path, len(nodes))
    if ids is None:
        log.info("%s has no array `ids`, so its rows are matched in order to those of %s.", path.name, nodes_path.name)
        return features, []
    joined_graph, feature_nodes = join_by_id(Table(path, pd.DataFrame({"ids": ids})), "ids", graph)
    if joined_graph.n > graph.n or (rows := pd.Index(feature_nodes).get_indexer(nodes)).min() < 0:
        raise InputError(f"The ids in {path} are not those in {nodes_path}. Give features for exactly those nodes.")
    return features[rows], []
