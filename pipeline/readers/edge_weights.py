"""The choice and the parsing of an edge table's weight column."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.readers.edge_layout import END_OPTIONS, WEIGHT_COLUMN, find_selected_column
from pipeline.tables.table import Table, replace_decimal_commas
from pipeline.tables.text_table import WHITESPACE, TextTable, find_column, is_number

_NETWORKX_WEIGHT = r"""['"]weight['"]:\s*(?:np\.\w+\()?([^,})]+)"""
KONECT_HEADER = re.compile(r"%\s*(sym|asym|bip)\s+(\w+)")
# Numbers of at least this size could be timestamps in seconds.
_MIN_TIMESTAMP = 1e8


def read_weights(
    path: Path, table: TextTable, columns: pd.DataFrame, choice: str | None, has_named_ends: bool
) -> tuple[np.ndarray | None, int | None]:
    """Return the weights among the extra `columns` of `table` in `path`, and their column, or None twice.

    `choice` is the user's column. Unless `has_named_ends`, an extra column could also be an end.
    """
    if choice == "none" or (choice is None and columns.empty):
        return None, None
    if choice is None and str(columns.iloc[0, 0]).startswith("{"):
        separator = " " if table.separator == WHITESPACE else table.separator
        text = columns.iloc[:, 0].astype(str)
        for _, column in columns.iloc[:, 1:].items():
            text += separator + column.astype(str).fillna("")
        return parse_weights(path, text.str.extract(_NETWORKX_WEIGHT)[0].fillna("1")), int(columns.columns[0])
    if choice is None:
        index = _infer_weight_column(path, table, columns, has_named_ends)
    elif (index := find_selected_column(path, table, choice, "weights")) not in columns.columns:
        raise InputError(
            f"{path}: column {choice} is empty, or an end of the edges. Correct ", Parameter("weights"), "."
        )
    return (None, None) if index is None else (parse_weights(path, columns[index]), index)


def _infer_weight_column(path: Path, table: TextTable, columns: pd.DataFrame, has_named_ends: bool) -> int | None:
    """Return the one of `columns` that `table` in `path` marks as weights, or None.

    A column of integers is ambiguous, because it could also hold times or labels.
    """
    first = int(columns.columns[0])
    if konect := KONECT_HEADER.match(table.preamble):
        return None if konect[2] == "unweighted" else first
    if (weight_column := find_column(table, WEIGHT_COLUMN)) is not None:
        return weight_column if weight_column in columns.columns else None
    cells = [row[first] for row in table.rows if len(row) > first and not row[0].startswith("#")]
    if not any(map(is_number, cells)):
        return None
    values = parse_weights(path, columns[first])
    if (values == 1).all():
        return None
    if (
        not table.header
        and not all(cell.lstrip("+-").isdigit() for cell in cells)
        and not values.min() >= _MIN_TIMESTAMP
    ):
        return first
    label = f" ({table.header[first]!r})" if table.header else ""
    raise InputError(
        f"{path}: column {first + 1}{label} could hold weights, or times or labels (it begins with {cells[0]}). "
        "Specify ",
        Parameter("weights", first + 1),
        " or ",
        Parameter("weights", "none"),
        *(() if has_named_ends else (". If it is an end of the edges instead, set ", *END_OPTIONS)),
        ".",
    )


def parse_weights(path: Path, column: pd.Series) -> np.ndarray:
    """Return the weights in `column` of `path`, which is indexed by line number."""
    values = column
    if column.dtype.kind not in "iuf":
        try:
            values = column.astype("double[pyarrow]").astype(float)
        except (ValueError, TypeError):  # it has a decimal comma, or an error to report by its line
            text = column.astype(str).str.strip().fillna("")
            values = pd.to_numeric(replace_decimal_commas(Table(path, column.to_frame()), text), errors="coerce")
    values = values.astype(float)
    if (is_invalid := ~(values >= 0) | np.isinf(values)).any():
        cell = column[is_invalid].iloc[0]
        raise InputError(
            f"{path}, line {is_invalid.idxmax()}: the weight is {'missing' if pd.isna(cell) else cell}. "
            "Weights must be finite numbers of 0 or more: correct the line, or ignore the column with ",
            Parameter("weights", "none"),
            ".",
        )
    return values.to_numpy(np.float64)
