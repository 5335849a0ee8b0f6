"""Edge tables whose cells have types: Parquet, printed tuples, and the two rows of an edge_index."""

import ast
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.common.errors import InputError
from pipeline.readers.edge_table import list_frame_edges
from pipeline.readers.edges import ListedEdges
from pipeline.readers.options import ReadOptions
from pipeline.tables.bracketed_rows import read_uncommented_text, split_bracketed_rows
from pipeline.tables.table import read_parquet

_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


def read_parquet_edges(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges of `path`, a Parquet file or a directory of such parts, read with `options`."""
    return list_frame_edges(path, read_parquet(path).frame, True, options)


def read_tuples(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges that `path` prints as Python tuples or JSON arrays, read with `options`."""
    rows = _parse_rows(path)
    if len(set(map(len, rows))) > 1:
        raise InputError(f"The tuples of {path} differ in length. Give each edge the same entries.")
    if any(isinstance(cell, (list, tuple)) for row in rows for cell in row[:2]):
        rows = [(str(row[0]), str(row[1]), *row[2:]) for row in rows]
    frame = pd.DataFrame(
        [[str(cell) if isinstance(cell, dict) else cell for cell in row] for row in rows], dtype=object
    )
    frame = frame.apply(lambda column: column.dropna().astype(str)).reindex(frame.index)
    frame.index += 1
    return list_frame_edges(path, frame, False, replace(options, header=False))


def read_edge_index(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges whose sources are one row of `path`, and whose targets are the next, read with `options`."""
    text = read_uncommented_text(path)
    lines = (line.translate(str.maketrans(",;", "  ")).split() for line in text.split("\n"))
    rows = split_bracketed_rows(path, text) if text.startswith("[") else list(lines)
    if len(rows) != 2 or len(rows[0]) != len(rows[1]):
        raise InputError(f"{path} has {len(rows):,} rows, but an edge_index has two of the same length.")
    frame = pd.DataFrame(dict(enumerate(rows)), index=range(1, len(rows[0]) + 1))
    return replace(list_frame_edges(path, frame, False, replace(options, header=False)), columns="rows 1 and 2")


def _parse_rows(path: Path) -> list[Any]:
    """Return the innermost rows of `path`: one on each line, or all in one list."""
    text = _NUMPY_SCALAR.sub(r"\1", read_uncommented_text(path))
    # Quotes, attributes and nodes that are tuples themselves need Python's own parser.
    if not re.search(r"""['"]|\{\}|\(\(""", text):
        return split_bracketed_rows(path, text)
    is_one_list, rows = re.match(r"\[\s*[(\[]", text), []
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        for part in [text] if is_one_list else text.split("\n"):
            try:
                value = ast.literal_eval(part.strip().removesuffix(","))
            except (SyntaxError, ValueError, MemoryError):
                value = None
            new_rows = value if is_one_list and isinstance(value, list) else [value]
            if not all(isinstance(row, (list, tuple)) and len(row) >= 2 for row in new_rows):
                raise InputError(f"{path}: {part[:60]!r} is not an edge such as (0, 5) or ('a', 'b'). Correct it.")
            rows += new_rows
    return rows
