"""Collections as tables with a column of graph ids: one of edges, and optional ones of nodes and of labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.graph_collections.listed import ListedCollection
from pipeline.node_data.columns import ID_NAMES, LABEL_NAMES, ROW_NUMBER_COLUMNS, ColumnSettings
from pipeline.node_data.datatypes import Split
from pipeline.node_data.label_columns import find_label_columns, read_labels
from pipeline.node_data.labels import Labels
from pipeline.node_data.split_columns import read_splits
from pipeline.readers.edge_layout import END_OPTIONS, GRAPH_ID_NAMES, SOURCE_COLUMN, TARGET_COLUMN
from pipeline.readers.node_ids import number_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.ids import INTEGER_PATTERN
from pipeline.tables.opening import translate_read_errors
from pipeline.tables.table import Table, read_table
from pipeline.tables.text_table import normalise_column_name

_END_NAMES = ("source", "target", "src", "dst", "from", "to", "u", "v")
_MIN_INTEGER_FRACTION = 0.9


def read_table_collection(
    path: Path, options: ReadOptions, nodes_path: Path | None, edge_label: str | None, columns: ColumnSettings
) -> ListedCollection:
    """Return the graphs of the edge table `path`, read with `options`, with the kinds of edges in `edge_label`.

    The table at `nodes_path`, read with `columns`, adds features and nodes without edges.
    """
    chosen_names = list(filter(None, [options.source, options.target, edge_label]))
    edges, graph_column = _read_keyed_table(path, options.graph_id, [*chosen_names, *_END_NAMES])
    label_column = edge_label and edges.get_column(edge_label, "edge_label")
    source, target = _find_ends(edges, options, [graph_column, label_column])
    graph_cells, node_cells = (
        [_read_ids(edges, graph_column)] * 2,
        [_read_ids(edges, source), _read_ids(edges, target)],
    )
    if nodes_path:
        nodes, node_graph_column = _read_keyed_table(
            nodes_path, options.graph_id, [columns.id or "", *ID_NAMES, *columns.categorical]
        )
        id_column = nodes.get_column(columns.id or nodes.find_column(ID_NAMES) or "id", "id")
        graph_cells.append(_read_ids(nodes, node_graph_column))
        node_cells.append(_read_ids(nodes, id_column))
    (graph_parts, ids), (node_parts, node_ids) = number_nodes(path, graph_cells), number_nodes(path, node_cells)
    keys, numbers = np.unique(
        np.concatenate(graph_parts).astype(np.int64) * len(node_ids) + np.concatenate(node_parts), return_inverse=True
    )
    ends, listed_nodes = np.split(numbers, [2 * len(edges.frame)])
    node_table = Table(path, pd.DataFrame(index=range(len(keys))), has_lines=False)
    if nodes_path:
        _validate_node_rows(nodes, listed_nodes, len(keys))
        frame = nodes.frame.drop(columns=[node_graph_column, id_column, *ROW_NUMBER_COLUMNS], errors="ignore")
        node_table = replace(nodes, frame=frame.iloc[np.argsort(listed_nodes)])
    unused = [
        name for name in edges.frame if name not in (graph_column, source, target, label_column, *ROW_NUMBER_COLUMNS)
    ]
    description = f"graphs in {graph_column}; ends in {source} and {target}"
    description += f"; not used: {format_name_list(unused)}" * bool(unused)
    edge_labels = _read_cells(edges, label_column).to_numpy(str) if label_column else None
    return ListedCollection(
        path.name.split(".")[0],
        ids,
        keys // len(node_ids),
        ends.reshape(2, -1).T,
        node_table,
        description,
        edge_labels=edge_labels,
    )


def read_label_table(
    path: Path, graph_id: str | None, ids: np.ndarray, columns: ColumnSettings
) -> tuple[Labels, list[Split]]:
    """Return the labels and the splits of the graphs `ids` in `path`, read with `columns` and keyed by `graph_id`."""
    table, graph_column = _read_keyed_table(path, graph_id, [*columns.label, *LABEL_NAMES], ("id",))
    cells = _read_cells(table, graph_column)
    (known_numbers, listed_numbers), _ = number_nodes(path, [pd.Series(ids).astype(str), cells])
    graphs = pd.Index(known_numbers).get_indexer(pd.Index(listed_numbers))
    for is_invalid, cause in (graphs < 0, "has no edge or node"), (pd.Index(graphs).duplicated(), "has a row already"):
        if is_invalid.any():
            table.raise_line_error(
                cells.index[is_invalid][0], f"the graph {cells[is_invalid].iloc[0]} {cause}. Remove the line."
            )
    names = find_label_columns(table, columns)
    splits, _ = read_splits(table, [name for name in table.frame if name not in (graph_column, *names)])
    labels = read_labels(table, names, columns).scatter_rows(graphs, len(ids))
    return labels, [Split(*(graphs[part] for part in split)) for split in splits]


def _read_keyed_table(
    path: Path, graph_id: str | None, text_columns: list[str], other_names: tuple[str, ...] = ()
) -> tuple[Table, str]:
    """Return the table in `path`, with `text_columns` as text, and its column `graph_id` or of a conventional name.

    `other_names` are tried last.
    """
    names = [*filter(None, [graph_id]), *GRAPH_ID_NAMES, *other_names]
    with translate_read_errors(str(path), "It should be a table with a header, as text or Parquet."):
        table = read_table(path, names, text_columns)
    is_chosen = graph_id and not other_names
    return table, table.get_column((None if is_chosen else table.find_column(names)) or names[0], "graph_id")


def _find_ends(table: Table, options: ReadOptions, other_columns: list[str | None]) -> tuple[str, str]:
    if options.source and options.target:
        return table.get_column(options.source, "source"), table.get_column(options.target, "target")
    names = [name for name in table.frame if name not in (*other_columns, *ROW_NUMBER_COLUMNS)]
    ends = [
        name
        for pattern in (SOURCE_COLUMN, TARGET_COLUMN)
        for name in names
        if pattern.fullmatch(normalise_column_name(name))
    ]
    if len(ends := ends if len(ends) == 2 else names) != 2 or options.source or options.target:
        raise InputError(
            f"Choose the two ends of each edge of {table.path} from {format_name_list(names)}, with ", *END_OPTIONS, "."
        )
    return ends[0], ends[1]


def _read_cells(table: Table, column: str) -> pd.Series:
    if len(cells := table.read_text(column, ())) < len(table.frame):
        table.raise_line_error(
            table.frame.index.difference(cells.index)[0], f"{column!r} is empty. Complete or remove the line."
        )
    return cells


def _read_ids(table: Table, column: str) -> pd.Series:
    """Return the ids in `column` of `table`. A name among integers is a total or a missing value, and is refused."""
    is_integer = (cells := _read_cells(table, column)).str.fullmatch(INTEGER_PATTERN)
    if _MIN_INTEGER_FRACTION < is_integer.mean() < 1:
        cause = f"{cells[~is_integer].iloc[0]!r} is not an integer, but the other ids are. Correct or remove the line."
        table.raise_line_error((~is_integer).idxmax(), cause)
    return cells


def _validate_node_rows(table: Table, listed_nodes: np.ndarray, node_count: int) -> None:
    """Raise InputError unless `table`, whose rows are the `listed_nodes`, has each of `node_count` nodes once."""
    if (is_repeated := pd.Index(listed_nodes).duplicated()).any():
        table.raise_line_error(table.frame.index[is_repeated][0], "this node has a row already. Remove one.")
    if missing_count := node_count - len(listed_nodes):
        raise InputError(
            f"{missing_count:,} nodes that have edges have no row in {table.path}. Add them, or remove ",
            Parameter("nodes"),
            ".",
        )
