"""Splits from outside the columns that name them: a separate file, or the order of a column of times."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import Graph
from pipeline.node_data.columns import ID_NAMES
from pipeline.node_data.datatypes import Split
from pipeline.node_data.id_join import join_by_id
from pipeline.node_data.labels import Labels
from pipeline.node_data.node_arrays import read_array_splits
from pipeline.node_data.split_columns import PART_NAMES, read_splits
from pipeline.node_data.splits import DEFAULT_RATIOS
from pipeline.tables.opening import is_array_file, read_arrays, translate_read_errors
from pipeline.tables.table import Table, read_table

_SPLIT_FILE_CONTENT = "a table with an id and a column `split` or masks, or arrays called train, valid and test"


def read_split_file(path: Path, graph: Graph, id_name: str | None) -> list[Split]:
    """Return the splits of the nodes of `graph` in `path`. A table's ids are in `id_name`, or a conventional column."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Correct ", Parameter("split_file"), ".")
    with translate_read_errors(str(path), f"It should be {_SPLIT_FILE_CONTENT}."):
        splits = _read_split_arrays(path, graph) if is_array_file(path) else _read_split_table(path, graph, id_name)
    if not splits:
        raise InputError(f"{path} defines no split. It should be {_SPLIT_FILE_CONTENT}.")
    return splits


def _read_split_arrays(path: Path, graph: Graph) -> list[Split]:
    if not np.array_equal(graph.node_ids, np.arange(graph.n)):
        raise InputError(f"{path} has row numbers, but the nodes' ids do not count from 0. Save a table with the ids.")
    return read_array_splits(path, read_arrays(path), graph.n)[0]


def _read_split_table(path: Path, graph: Graph, id_name: str | None) -> list[Split]:
    id_names = [*filter(None, [id_name]), *ID_NAMES]
    table = read_table(path, ["split", *(f"{name}_mask" for name in PART_NAMES[0]), *id_names])
    id_column = table.find_column(id_names) or table.frame.columns[0]
    joined_graph, nodes = join_by_id(table, id_column, graph)
    if joined_graph.n > graph.n:
        raise InputError(f"{path} lists {joined_graph.n - graph.n:,} ids that the graph does not have. Remove them.")
    splits, _ = read_splits(table, [name for name in table.frame.columns if name != id_column])
    return [Split(*(nodes[part] for part in split)) for split in splits]


def create_time_split(table: Table, column: str, labels: Labels, ratios: list[float] | None) -> Split:
    """Return the rows of `table` that have `labels`, cut by the times in `column` into parts of about these `ratios`.

    The oldest rows are for training, and the newest for testing. Rows of one time stay together.
    """
    rows = np.flatnonzero(labels.is_labelled)
    times = _read_times(Table(table.path, table.frame.iloc[rows], table.has_lines), column)
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) < 3:
        raise InputError(
            f"{table.path}: the labelled rows have {len(counts)} distinct times in {column!r}, but the three parts "
            "need three. Correct ",
            Parameter("split_time"),
            ".",
        )
    fractions = np.cumsum(counts)[:-1] / len(rows)
    first_goal, second_goal = np.cumsum(ratios or DEFAULT_RATIOS)[:2] / sum(ratios or DEFAULT_RATIOS)
    last_train = abs(fractions[:-1] - first_goal).argmin()
    last_valid = last_train + 1 + abs(fractions[last_train + 1 :] - second_goal).argmin()
    parts = np.searchsorted([last_train, last_valid], ranks)
    return Split(*(rows[parts == part] for part in range(3)))


def _read_times(table: Table, column: str) -> np.ndarray:
    """Return a number for each row of `table`, in the order of the numbers or the dates in `column`."""
    text = table.read_text(column)
    if len(text) < len(table.frame):
        line = table.frame.index.difference(text.index)[0]
        table.raise_line_error(line, f"a labelled row needs a time in {column!r}. Complete it, or empty its label.")
    if text.str.fullmatch(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?").all():
        return table.read_matrix(column).ravel()
    readings = [pd.to_datetime(text, format=name, errors="coerce", utc=True) for name in _list_date_formats(text)]
    orders = [dates.rank().to_numpy() for dates in readings if not dates.hasnans]
    if not orders:
        line = min(readings, key=lambda dates: dates.isna().sum()).isna().idxmax()
        table.raise_line_error(
            line, f"{text[line]!r} in {column!r} is not a number or a date like the others. Correct it."
        )
    if not np.array_equal(orders[0], orders[-1]):
        raise InputError(
            f"{table.path}: does the day or the month come first in {column!r}? Write dates as 2024-12-31."
        )
    return orders[0]


def _list_date_formats(text: pd.Series) -> list[str]:
    """Return the formats that the dates `text` may have: ISO 8601 alone, or with the day or the month first."""
    if text.str.match(r"\d{4}").all():
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the order that does not apply
        formats = {guess_datetime_format(cell, dayfirst) for cell in text.head(20) for dayfirst in (False, True)}
    return sorted(filter(None, formats)) or ["ISO8601"]
