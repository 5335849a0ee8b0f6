"""The checks that a table is clearly an edge list, and the choice of the two columns that hold the ends."""

import re
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.readers.options import FormatName, ReadOptions
from pipeline.tables.opening import is_parquet
from pipeline.tables.text_table import TextTable, find_column, is_number, normalise_column_name

SOURCE_COLUMN = re.compile(r"(source|src|from|start|head)(node)?(id)?|u|(node|vertex|id)(id)?[1a]")
TARGET_COLUMN = re.compile(r"(target|dst|dest|destination|to|end|tail)(node)?(id)?|v|(node|vertex|id)(id)?[2b]")
WEIGHT_COLUMN = re.compile(r"(edge)?weights?|w")
GRAPH_ID_NAMES = ("graph_id", "graph", "graph_idx", "graph_index")
# Neo4j's import format, with an optional id space.
_NEO4J_ENDS = [re.compile(rf".*:{end}_ID(?:\((.*)\))?") for end in ("START", "END")]
_MAX_UNNAMED_WIDTH = 4
END_OPTIONS = (Parameter("source"), " and ", Parameter("target"))


def find_selected_column(path: Path, table: TextTable, choice: str, parameter_name: str) -> int:
    """Return the index of the column `choice`, a name or a number from 1, of `table` in `path`.

    An error names `parameter_name`.
    """
    names = table.header or []
    for matches in (
        [name == choice for name in names],
        [normalise_column_name(name) == normalise_column_name(choice) for name in names],
    ):
        if any(matches):
            return matches.index(True)
    if not (choice.isdecimal() and 1 <= int(choice) <= max(map(len, [names, *table.rows]))):
        raise InputError(
            f"{path} has no column {choice!r}. Set ", Parameter(parameter_name), f" to one of {_list_columns(table)}."
        )
    return int(choice) - 1


def find_named_ends(path: Path, table: TextTable, options: ReadOptions) -> tuple[int, int] | None:
    """Return the columns of the two ends, if `options` or the header of `table` in `path` names them."""
    if (options.source is None) != (options.target is None):
        raise InputError(*END_OPTIONS, " belong together. Set both.")
    if options.source and options.target:
        source = find_selected_column(path, table, options.source, "source")
        if source == (target := find_selected_column(path, table, options.target, "target")):
            raise InputError(*END_OPTIONS, " name the same column. Choose two.")
        return source, target
    header = table.header or []
    neo4j_ends = [index for pattern in _NEO4J_ENDS for index, name in enumerate(header) if pattern.fullmatch(name)]
    if len(neo4j_ends) == 2:
        return neo4j_ends[0], neo4j_ends[1]
    ends = find_column(table, SOURCE_COLUMN), find_column(table, TARGET_COLUMN)
    if ends[0] is not None and ends[1] is not None:
        return ends[0], ends[1]
    first_names = "|".join(map(normalise_column_name, header[:2]))
    return (0, 1) if re.fullmatch(r"(.+)(1\|\1[2]|a\|\1b)", first_names) else None


def find_id_spaces(table: TextTable, ends: tuple[int, int]) -> tuple[str, str] | None:
    """Return the two different id spaces that the header of `table` declares for the columns `ends`, if it does."""
    names = [(table.header or [])[index:][:1] or [""] for index in ends]
    spaces = [
        match[1] for pattern, (name,) in zip(_NEO4J_ENDS, names, strict=True) if (match := pattern.fullmatch(name))
    ]
    return (spaces[0], spaces[1]) if len(set(spaces) - {None}) == 2 else None


def validate_single_graph(path: Path, table: TextTable, options: ReadOptions) -> None:
    """Raise InputError if `table` in `path` has a column of graph ids. A format in `options` settles it."""
    names = [
        name for name in table.header or [] if normalise_column_name(name) in map(normalise_column_name, GRAPH_ID_NAMES)
    ]
    if names and not options.format and names[0] not in (options.source, options.target):
        raise InputError(
            f"{path} has the column {names[0]!r}, so it could list many graphs. For such a collection, set ",
            Parameter("graph_id", names[0]),
            ", and train with the config own-graphs. If all rows are edges of one graph, set ",
            Parameter("format", "parquet" if is_parquet(path) or path.is_dir() else "edgelist"),
            ".",
        )


def validate_layout(path: Path, table: TextTable, options: ReadOptions) -> None:
    """Raise InputError if the sample `table` of `path`, whose ends are not named, could be something else.

    A format in `options` settles it.
    """
    if "smiles" in map(normalise_column_name, table.header or table.rows[0]):
        raise InputError(
            f"{path} is a table of molecules. Compute its spectra with ",
            Parameter("smiles", "smiles"),
            ", or train on it with the config own-molecules.",
        )
    # NetworkX writes its attributes in braces after the ends.
    if options.format or "".join(table.rows[0][2:3]).startswith("{"):
        return
    rows, width = table.rows, table.width
    first_cells = {row[0] for row in rows}
    lists = (re.findall(r"[^\s,;\[\]]+", row[1]) for row in rows if len(row) == 2)
    if sum(len(cells) > 1 and first_cells.issuperset(cells) for cells in lists) > len(rows) / 4:
        raise_layout_error(path, "has lists of nodes in its second column, as an adjacency list has", "adjlist")
    if len(rows) == 2 and width > _MAX_UNNAMED_WIDTH and not table.header and len(rows[0]) == len(rows[1]):
        raise_layout_error(path, f"has two rows of {width:,} cells, as an edge_index has", "edge-index")
    if width >= 3 and all(len(row) == width and all(map(is_number, row[1:])) for row in rows[1:]):
        is_two_rows = len(rows) == 2 and not table.header and all(map(_is_integer, rows[0] + rows[1]))
        # Two edges with years or timestamps have no ids that are as large.
        if is_two_rows and not options.weights and max(map(_parse_number, rows[0] + rows[1])) < 100:
            raise_layout_error(path, f"has two rows of {width:,} integers, as an edge_index has", "edge-index")
        could_be_square = abs(len(rows) - width) <= 1 or (table.is_partial and width > len(rows))
        is_binary = len(rows) > 4 and all(cell in ("0", "1") for row in rows for cell in row)
        if is_binary or (could_be_square and (width > _MAX_UNNAMED_WIDTH or _is_like_matrix(table))):
            raise_layout_error(path, f"is a block of numbers in {width:,} columns, as an adjacency matrix is", "matrix")
    if width > _MAX_UNNAMED_WIDTH:
        raise InputError(
            f"{path} has {width:,} columns, and no header names two of them as source and target. Choose the two ends "
            f"of each edge from {_list_columns(table)}, with ",
            *END_OPTIONS,
            ". If each line lists a node's neighbours instead, set ",
            Parameter("format", "adjlist"),
            ".",
        )


def _parse_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_integer(cell: str) -> bool:
    return is_number(cell) and _parse_number(cell).is_integer()


def _is_like_matrix(table: TextTable) -> bool:
    """Return whether the small `table` ends in a square block that is symmetric, binary or zero on its diagonal."""
    sizes = [size for size in (table.width, table.width - 1) if len(table.rows) - size in (0, 1) and size >= 2]
    for size in sizes if table.header or not table.is_numeric else [size for size in sizes if size == table.width]:
        cells = [row[-size:] for row in table.rows[-size:]]
        if all(len(row) == size and all(map(is_number, row)) for row in cells):
            block = np.array([list(map(_parse_number, row)) for row in cells])
            if (block == block.T).all() or not block.diagonal().any() or np.isin(block, (0, 1)).all():
                return True
    return False


def validate_counts(path: Path, table: TextTable, row_count: int) -> None:
    """Raise InputError if `table` in `path`, of `row_count` rows, could begin with its numbers of nodes and edges."""
    first_row, title = table.rows[0], table.preamble.split("\n")[-1].strip(",; \t")
    if title.isdecimal() and not table.header and table.is_numeric:
        raise_layout_error(path, f"begins with the number {title}, which could count its nodes or edges", "counted")
    if table.header or row_count < 3 or len(first_row) > 3 or not all(map(str.isdecimal, first_row)):
        return
    counts, later_rows = list(map(int, first_row)), table.rows[1:]
    description = f"begins with {' '.join(first_row)}, which could be its numbers of nodes and edges"
    if counts[0] == row_count - 1 and not table.is_partial and 2 * counts[1] == sum(map(len, later_rows)):
        # Each METIS line lists the neighbours of the node of its number.
        links = {(str(node), other) for node, row in enumerate(later_rows, 1) for other in row}
        if all((other, node) in links for node, other in links):
            raise_layout_error(path, description, "metis")
    is_size_line = len(counts) == 2 or counts[0] == counts[1]
    if (
        is_size_line
        and row_count - 1 in (counts[-1], 2 * counts[-1])
        and counts[0] >= len({cell for row in later_rows for cell in row[:2]})
    ):
        raise_layout_error(path, description, "counted")


def validate_default_ends(path: Path, table: TextTable, frame: pd.DataFrame, source: int, has_shared_ids: bool) -> None:
    """Raise InputError if the third column from `source` in `frame` could be an end, in place of one of the first two.

    `table` describes `path`, and `has_shared_ids` is whether any id occurs in both of the first two.
    """
    third = source + 2
    cells = {row[third] for row in table.rows if len(row) > third}
    has_fractions = any(is_number(cell) and not _is_integer(cell) for cell in cells)
    if len(cells) < 2 or has_fractions or min(cells).startswith("{") or find_column(table, WEIGHT_COLUMN) == third:
        return
    running = [
        column + 1
        for column in (source, source + 1)
        if len(frame) > 2 and (pd.to_numeric(frame[column].head(1000), errors="coerce").diff().iloc[1:] == 1).all()
    ]
    if running or not has_shared_ids:
        cause = (
            f"column {running[0]} counts upwards, as a row number does"
            if running
            else f"columns {source + 1} and {source + 2} have no id in common, so one could be a relation or an edge id"
        )
        raise InputError(
            f"{path}: {cause}. Choose the two ends of each edge from {_list_columns(table)}, with ", *END_OPTIONS, "."
        )


def raise_layout_error(path: Path, description: str, format_name: FormatName) -> NoReturn:
    """Raise an InputError that gives the `description` of `path`, which suggests the format `format_name`."""
    raise InputError(
        f"{path} {description}. If so, set ",
        Parameter("format", format_name),
        ". If each line is one edge, with its ends in the first two columns, set ",
        Parameter("format", "edgelist"),
        ".",
    )


def name_column(table: TextTable, index: int) -> str:
    """Return the number and any name of the column `index` of `table`."""
    name = "".join((table.header or [])[index:][:1])
    return f"{index + 1} ({name})" if name else str(index + 1)


def _list_columns(table: TextTable) -> str:
    return format_name_list([name_column(table, index) for index in range(table.width)], 12)
