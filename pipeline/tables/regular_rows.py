"""The rows of a regular text table, which Arrow parses on all cores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline.tables.compression import open_bytes
from pipeline.tables.text_table import MAX_CELL_CHARACTERS, WHITESPACE, TextTable, iterate_lines, read_blocks


def has_leading_zeros(path: Path) -> bool:
    """Return whether a number in `path` starts with a redundant 0 or with 0x, which parsing it would drop."""
    for block in read_blocks(path):
        characters = np.frombuffer(b"\n" + block + b"\n", np.uint8)
        digits = characters - ord("0")
        zeros = 1 + np.flatnonzero((digits[1:] == 0) & (digits[:-1] > 9))
        following = characters[zeros[characters[zeros - 1] != ord(".")] + 1]
        if ((following - ord("0") < 10) | (following | 32 == ord("x"))).any():
            return True
    return False


def read_regular_rows(path: Path, table: TextTable, allows_integers: bool) -> pd.DataFrame | None:
    """Return the rows of `table` in `path`, indexed by line number. With `allows_integers`, such columns are int64.

    The result is None unless every line has the table's width, no empty cell, and no comment or quoted line break.
    """
    first_line = next(line for number, line in iterate_lines(path, False) if number > table.skipped_lines)
    separator = table.separator if table.separator != WHITESPACE else "\t" if "\t" in first_line else " "
    column_types = {
        str(index): pa.int64()
        if allows_integers and all("".join(row[index:][:1]).isdecimal() for row in table.rows)
        else pa.large_string()
        for index in range(table.width)
    }
    try:
        with open_bytes(path) as file:
            columns = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(skip_rows=table.skipped_lines, column_names=list(column_types)),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=column_types, null_values=[]),
            ).columns
    except pa.ArrowInvalid:
        return None
    special_characters = b'\n\r"#' + b" \t" * (table.separator == WHITESPACE)
    if not all(column.type == pa.int64() or _is_plain_text(column, special_characters) for column in columns):
        return None
    frame = pd.DataFrame({index: column.to_pandas() for index, column in enumerate(columns)}, copy=False)
    frame.index += table.skipped_lines + 1
    return frame


def _is_plain_text(cells: pa.ChunkedArray, special_characters: bytes) -> bool:
    shortest, longest = pc.min_max(pc.binary_length(cells)).as_py().values()
    if not shortest or longest > MAX_CELL_CHARACTERS:
        return False
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return not any(character in text for text in texts for character in special_characters)
