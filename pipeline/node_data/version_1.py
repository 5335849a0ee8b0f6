"""The tables of stored runs of format version 1. Such a run's weights fit only the inputs that it was trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from pipeline.graphs.canonical import Graph, create_graph_from_edges
from pipeline.node_data.columns import ColumnSettings, merge_spellings, normalise_text
from pipeline.node_data.encoders import Matrix
from pipeline.node_data.label_columns import NUMBER_PATTERN, UNLABELLED_VALUES, split_tags
from pipeline.node_data.schema import RawNodeData
from pipeline.tables.opening import ARRAY_SUFFIXES, is_array_file
from pipeline.tables.table import Table


def migrate_graph(graph: Graph) -> Graph:
    """Return `graph` with its zero-padded ids read as integers."""
    if graph.node_ids.dtype.kind == "i" or not all(str(name).isdigit() for name in graph.node_ids):
        return graph
    ids, indices = np.unique(np.array(list(map(int, graph.node_ids)), object), return_inverse=True)
    ids, entries = ids.astype(np.int64) if ids[-1] < 2**63 else ids.astype(str).astype(object), graph.adjacency.tocoo()
    return create_graph_from_edges(indices[entries.row], indices[entries.col], len(ids), entries.data, graph.name, ids)


def migrate_feature_settings(path: Path, columns: ColumnSettings) -> ColumnSettings:
    """Return `columns` without the features that version 1 ignored for the node file `path`."""
    if files := [name for name in columns.features or [] if name.lower().endswith(ARRAY_SUFFIXES)]:
        return replace(columns, features=files[:1], categorical=[])
    if is_array_file(path):
        return replace(columns, features=None, categorical=[])
    if columns.features is None:
        return columns
    listed = {name.casefold() for name in columns.features}
    return replace(columns, categorical=[name for name in columns.categorical if name.casefold() in listed])


def migrate_label_settings(table: Table, names: list[str], columns: ColumnSettings) -> ColumnSettings:
    """Return `columns` with, for a version 1 run, the choices that it inferred for the labels `names` of `table`."""
    if not columns.is_version_1:
        return columns
    unlabelled = sorted(UNLABELLED_VALUES) if columns.unlabelled is None else columns.unlabelled
    columns = replace(columns, unlabelled=unlabelled, spelling="merge")
    if columns.task or len(names) > 1:
        return columns
    distinct = normalise_text(table.read_text(names[0], [text.casefold() for text in unlabelled])).drop_duplicates()
    if (is_number := distinct.str.fullmatch(NUMBER_PATTERN)).mean() > 0.5:
        return replace(
            columns, task="classes" if distinct[is_number].str.fullmatch(r"[+-]?\d+").all() else "regression"
        )
    lists = distinct[distinct.str.contains(r"[;,|]")]
    is_multilabel = len(lists) and split_tags(lists).isin(distinct).mean() > 0.5 and lists.iloc[0][0] != "["
    return replace(columns, task="multilabel" if is_multilabel else "classes")


def encode_features(data: RawNodeData) -> Matrix:
    """Return the features of `data`: unscaled arrays, or numbers followed by categories, fitted on all rows."""
    table, numeric, categorical = data.table, list[Matrix](), list[Matrix]()
    for name in data.roles.features:
        is_listed = name in data.settings.categorical
        if name in data.matrices:
            numeric.append(data.matrices[name].astype(np.float32))
        elif not is_listed and (numbers := table.read_numbers(name)) is not None:
            numeric += [_scale_column(numbers.to_numpy())] if numbers.notna().any() else []
        else:
            codes, values = merge_spellings(text := table.read_text(name))
            is_constant = not values or (len(values) == 1 and len(text) == len(table.frame))
            if not is_constant and (is_listed or data.settings.features is not None or 2 * len(values) <= len(text)):
                entries = np.ones(len(codes), np.float32), (table.frame.index.get_indexer(text.index), codes)
                categorical.append(sp.csr_array(entries, shape=(len(table.frame), len(values))))
    return data.join_blocks(numeric + categorical)


def _scale_column(values: np.ndarray) -> np.ndarray:
    """Return `values` standardised, and a column that marks any missing ones. Mostly zero columns are not centred."""
    missing = np.isnan(values)
    known = values[~missing]
    if 2 * np.count_nonzero(known) < len(known):
        scaled = values / (np.sqrt(np.mean(known[known != 0] ** 2)) if known.any() else 1)
    else:
        scaled = (values - known.mean()) / (known.std() if np.ptp(known) else np.inf)
    return np.column_stack([np.nan_to_num(scaled), *[missing] * bool(missing.any())]).astype(np.float32)
