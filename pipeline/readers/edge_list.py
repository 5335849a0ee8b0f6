"""Edge lists in delimited text: plain, below a line of counts, or with KONECT's header."""

import re
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import validate_node_count
from pipeline.readers.edge_layout import SOURCE_COLUMN, TARGET_COLUMN, validate_counts
from pipeline.readers.edge_table import list_table_edges
from pipeline.readers.edge_weights import KONECT_HEADER
from pipeline.readers.edges import ListedEdges
from pipeline.readers.node_ids import number_declared_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.regular_rows import has_leading_zeros, read_regular_rows
from pipeline.tables.text_table import (
    TextTable,
    find_table,
    is_number,
    iterate_lines,
    normalise_column_name,
    read_delimited_rows,
)

_COUNTS = re.compile(r"[%#]?\s*\d+([\s,;]+\d+){0,2}[\s,;]*")


def read_edge_list(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges of the edge list `path`, read with `options`. Its nodes are sorted by id."""
    table, header = find_table(path, _names_ends), options.header
    names_columns = any(not choice.isdecimal() for choice in (options.source, options.target) if choice)
    if (
        table.rows
        and table.header is None
        and (header or (header is None and (names_columns or _is_first_row_header(table))))
    ):
        # R leaves out the name of its first column, the row names.
        names = [""] * (len(table.rows[0]) == table.width - 1) + table.rows[0]
        table = replace(table, header=names, skipped_lines=table.skipped_lines + 1, rows=table.rows[1:])
    return list_table_edges(path, table, partial(_read_edge_rows, path, table, options), options)


def read_konect(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges of the KONECT file `path`, read with `options`, and the nodes that its second line counts."""
    first_line, second_line, *_ = [line for _, line in islice(iterate_lines(path, False), 2)] + ["", ""]
    is_bipartite = (match := KONECT_HEADER.match(first_line)) is not None and match[1] == "bip"
    edges = read_edge_list(path, replace(options, format="konect", bipartite=is_bipartite or options.bipartite))
    counts = list(map(int, second_line[1:].split())) if re.fullmatch(r"%( +\d+){3} *", second_line) else [0, 0, 0]
    validate_node_count(max(1, counts[1] + counts[2] * is_bipartite), len(edges.ends), str(path))
    if not is_bipartite:
        return _add_declared_nodes(edges, np.arange(1, counts[1] + 1)) or edges
    names = [
        f"{side}:{node + 1}"
        for side, count in zip(("source", "target"), counts[1:], strict=True)
        for node in range(count)
    ]
    return _add_declared_nodes(edges, number_declared_nodes(path, names)[1]) or edges


def read_counted_edges(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges of `path` below its counts, read with `options`. The ids count from 0, or else from 1.

    The counts are `nodes`, `edges`, `nodes edges` or `nodes nodes edges`, perhaps in a comment, or on two lines.
    """
    counts: list[int] = []
    for number, line in iterate_lines(path):
        found = list(map(int, re.findall(r"\d+", line))) if _COUNTS.fullmatch(line) else []
        if found and (not counts or len(counts) == len(found) == 1):
            counts, skipped_lines = counts + found, number
        elif counts or not (line.startswith(("%", "#")) or not line.strip()):
            break
    if not counts or (len(counts) == 3 and counts[0] != counts[1]):
        raise InputError(
            f"{path} does not begin with its numbers of nodes and edges. Correct ", Parameter("format"), "."
        )
    table = find_table(path, _names_ends, skipped_lines)
    edges = list_table_edges(path, table, partial(_read_edge_rows, path, table, options), options)
    if len(counts) > 1 and len(edges.ends) not in (counts[-1], 2 * counts[-1]):
        raise InputError(
            f"{path} declares {counts[-1]:,} edges, but lists {len(edges.ends):,}. Check that it is complete."
        )
    # A single number may count the edges instead.
    if counts == [len(edges.ends)] and edges.ids is not None and edges.ids[-1] not in (counts[0] - 1, counts[0]):
        return edges
    validate_node_count(counts[0], len(edges.ends), str(path))
    for first_id in 1, 0:
        if complete_edges := _add_declared_nodes(edges, np.arange(counts[0]) + first_id):
            return complete_edges
    if edges.node_count != counts[0]:
        raise InputError(
            f"{path} declares {counts[0]:,} nodes, but has {edges.node_count:,} ids that do not count from 0 or 1 "
            "up to that. Correct the line of counts."
        )
    return edges


def _add_declared_nodes(edges: ListedEdges, ids: np.ndarray) -> ListedEdges | None:
    """Return `edges` among the nodes `ids`, or None if they have another node."""
    numbers = pd.Index(ids).get_indexer(pd.Index(edges.ids))
    return None if (numbers < 0).any() else replace(edges, ends=numbers[edges.ends], node_count=len(ids), ids=ids)


def _names_ends(row: list[str]) -> bool:
    names = list(map(normalise_column_name, row))
    return all(any(map(pattern.fullmatch, names)) for pattern in (SOURCE_COLUMN, TARGET_COLUMN))


def _is_first_row_header(table: TextTable) -> bool:
    text_above_numbers = any(
        not is_number(cell) and len(table.rows) > 1 and all(is_number(row[i]) for row in table.rows[1:] if i < len(row))
        for i, cell in enumerate(table.rows[0][: min(map(len, table.rows[:2]))])
    )
    # pandas numbers the columns that have no names.
    return table.rows[0][:3] == ["", "0", "1"] or (
        not table.is_numeric and (_names_ends(table.rows[0]) or text_above_numbers)
    )


def _read_edge_rows(path: Path, table: TextTable, options: ReadOptions, id_columns: list[Any]) -> pd.DataFrame:
    """Return the rows of `table` in `path`, by line number. `id_columns` are int64 if all are integers, or text."""
    has_attributes = any(cell.startswith("{") for cell in table.rows[0])
    # A leading zero is part of an id.
    may_be_integers = table.is_numeric and not has_leading_zeros(path)
    frame = read_regular_rows(path, table, may_be_integers)
    if frame is None:
        frame = _read_irregular_rows(path, table, id_columns, has_attributes, may_be_integers)
    if frame[0].dtype != np.int64:
        comment_candidates = frame[0][frame[0].astype(str).str.startswith(("#", "%", "```"), na=False)].astype(str)
        comments = comment_candidates.index[comment_candidates.str.match(r"." if table.is_numeric else r".(\s|$)|```")]
        frame = frame.drop(comments) if len(comments) else frame
    if not options.format:
        validate_counts(path, table, len(frame))
    is_too_long = frame.iloc[:, table.width :].notna().any(axis=1)
    if not has_attributes and not table.header and is_too_long.any():
        raise InputError(
            f"{path}, line {is_too_long.idxmax()}: more than the {table.width} columns of the other lines. "
            "An edge list has one edge on each line; quote names that contain the separator. If each line lists a "
            "node and its neighbours, set ",
            Parameter("format", "adjlist"),
            ".",
        )
    return frame[[column for column, cells in frame.items() if column in id_columns or cells.notna().any()]]


def _read_irregular_rows(
    path: Path, table: TextTable, id_columns: list[Any], has_attributes: bool, may_be_integers: bool
) -> pd.DataFrame:
    widths = [len(row) for row in table.rows if not row[0].startswith(("#", "%")) or not table.is_numeric]
    width = max(*widths, *id_columns, 2, len(table.header or []))

    # Elsewhere a # may be part of a name or of a label.
    all_numbers = table.is_numeric and all(
        is_number(cell) for row in table.rows if not row[0].startswith("#") for cell in row
    )

    def read_rows(dtype: Any) -> pd.DataFrame:
        column_count, comment = width + 8 * has_attributes + 1, "#" if all_numbers else None
        return read_delimited_rows(path, table.separator, table.skipped_lines, column_count, dtype, comment)

    frame = read_rows(None if may_be_integers else str)
    if may_be_integers and any(frame[column].dtype != np.int64 for column in id_columns):
        frame = read_rows(str)
    return frame.dropna(how="all")
