"""The layout of a table in a text file: its separator, its first row and its header."""

import csv
import io
import re
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.common.errors import InputError
from pipeline.tables.compression import open_bytes

WHITESPACE = r"\s+"
MAX_LINE_BYTES = 1 << 24
# The default limit of Python's csv module.
MAX_CELL_CHARACTERS = 1 << 17
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 2_000, 1 << 20
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_TITLE_WORD = re.compile(r"(?i)[\s:=]|^$|nodes|edges|vertices|^\d{4}-\d\d-|\d[./]\d+[./]\d")
_COMMENT = re.compile(r'"?(#|%|//)')


def normalise_column_name(name: object) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return "".join(filter(str.isalnum, str(name).lower()))


def is_number(text: str) -> bool:
    """Return whether `text` is a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text) is not None


@dataclass(frozen=True)
class TextTable:
    """`rows` samples the table below `skipped_lines`. Above it are `preamble` and, if one is certain, a `header`."""

    separator: str
    skipped_lines: int
    rows: list[list[str]]
    width: int
    header: list[str] | None
    preamble: str
    # Whether the ids are numbers. Only then is a line of text certainly not an edge.
    is_numeric: bool
    # Whether the file may have more rows than the sample.
    is_partial: bool = False


def is_comment(line: str) -> bool:
    """Return whether `line` starts with a comment marker."""
    return _COMMENT.match(line.lstrip()) is not None


def read_sample(path: Path) -> tuple[list[str], str]:
    """Return the first lines of `path`, and their separator."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV in UTF-8.")
    lines, character_count = [], 0
    for number, line in iterate_lines(path):
        lines.append(line)
        character_count += len(line)
        if number >= _SAMPLE_LINES or (character_count > _SAMPLE_CHARACTERS and number > 2):
            break
    return lines, _detect_separator(_drop_comments(lines))


def read_blocks(path: Path) -> Iterator[bytes]:
    """Yield the bytes of `path`, in blocks that end with a line."""
    with open_bytes(path) as file:
        rest = b""
        while block := file.read(1 << 20):
            end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
            if end:
                yield rest + block[:end]
            rest = block[end:] if end else rest + block
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(
                    f"{path} has a line of more than {MAX_LINE_BYTES:,} bytes, which is the limit. Check that it is a "
                    "table, with one row on each line."
                )
        yield rest


def iterate_lines(path: Path, checks_lengths: bool = True) -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the text of each line of `path`. With `checks_lengths`, a long line is an error."""
    if checks_lengths:
        deque(read_blocks(path), 0)
    with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
        for number, line in enumerate(text, 1):
            yield number, line.rstrip("\n")


def _drop_comments(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip() and not is_comment(line)] or lines


def find_table(path: Path, names_ends: Callable[[list[str]], bool], ignored_line_count: int = 0) -> TextTable:
    """Return the layout of the edge table in `path`, below its first `ignored_line_count` lines.

    `names_ends` tells whether a row is certainly the header.
    """
    lines, separator = read_sample(path)
    lines[:ignored_line_count] = [""] * ignored_line_count
    cells = [split_cells(line, separator) for line in lines]
    multi_cell_rows = [row for row in (split_cells(line, separator) for line in _drop_comments(lines)) if len(row) >= 2]
    if not multi_cell_rows:
        raise InputError(f"{path} has no line with two columns. An edge list has a source and a target on each line.")
    numbers = [row for row in multi_cell_rows if sum(map(is_number, row)) >= 2]
    is_numeric = len(numbers) > 0 and 2 * len(numbers) >= len(multi_cell_rows) - 1
    typical_rows = numbers if is_numeric else multi_cell_rows
    width = find_usual_width(reversed(typical_rows))

    def is_first_row(line: str, row: list[str]) -> bool:
        if is_comment(line) and (is_numeric or not line.lstrip()[1:2].isalnum() or len(row) != width):
            return False
        return (
            sum(map(is_number, row)) >= 2 and is_number(row[0]) | (len(row) == width) if is_numeric else len(row) >= 2
        )

    skipped_lines = next((i for i, row in enumerate(cells) if is_first_row(lines[i], row)), len(lines))
    above = [i for i in range(skipped_lines) if cells[i]]
    full_lines = [i for i in above if _is_full_row(lines[i], cells[i], width)]
    is_mixed = False
    if named_lines := [i for i in above if not is_comment(lines[i]) and names_ends(cells[i])]:
        skipped_lines, above = named_lines[0] + 1, named_lines[:1]
        width = max(width, len(cells[named_lines[0]]))
        is_mixed = any(i >= skipped_lines for i in full_lines)
    elif len(full_lines) > 1 + (separator == WHITESPACE):
        # They are too many for a title and a header, so the reader must see them.
        skipped_lines, above = full_lines[0], []
    while is_numeric and above and _is_mixed_row(lines[above[-1]], cells[above[-1]], width):
        skipped_lines, is_mixed = above.pop(), True
    header = _split_header(lines[above[-1]], separator, width) if above and (is_numeric or named_lines) else None
    rows = [row for row in cells[skipped_lines:] if row]
    # Below a header, names among the numbers are ids. Without one they may be a title, which the reader then reports.
    is_numeric &= not (is_mixed and header)
    preamble = "\n".join(line for line in lines[:skipped_lines] if line.strip())
    is_partial = len(lines) >= _SAMPLE_LINES or sum(map(len, lines)) > _SAMPLE_CHARACTERS
    return TextTable(separator, skipped_lines, rows, width, header, preamble, is_numeric, is_partial)


def _split_header(line: str, separator: str, width: int) -> list[str] | None:
    """Return the names in `line`, split at `separator`, if it has one for each of `width` columns."""
    names = split_cells(line.lstrip("#% "), "\t" if separator == WHITESPACE and "\t" in line else separator)
    # R leaves out the name of its first column, the row names.
    names = ["", *names] if len(names) == width - 1 >= 2 and line.startswith('"') else names
    return names if len(names) == width else None


def _is_full_row(line: str, row: list[str], width: int) -> bool:
    """Return whether `row`, the cells of `line`, has `width` cells, of which the first two are unlike a title."""
    return len(row) == width and not is_comment(line) and not any(_TITLE_WORD.search(cell) for cell in row[:2])


def _is_mixed_row(line: str, row: list[str], width: int) -> bool:
    """Return whether `row`, the cells of `line`, is a full row of `width` cells, with numbers in its ids."""
    has_numbers = any(map(is_number, row[:2])) or all(re.search(r"\d\d", cell) for cell in row[:2])
    return has_numbers and _is_full_row(line, row, width)


def _detect_separator(lines: list[str]) -> str:
    for separator in "\t,|" if _has_semicolon_lists(lines) else "\t;,|":
        if 2 * sum(len(split_cells(line, separator)) >= 2 for line in lines) > len(lines) - 2 * (len(lines) > 2):
            # "1 2 0,5" has a decimal comma, and files that mix tabs with spaces split the same by either.
            word_counts = [len(line.split()) for line in lines[-20:]]
            if separator == "\t" and word_counts == [len(line.strip().split("\t")) for line in lines[-20:]]:
                return WHITESPACE if not any("\t\t" in line or line.startswith("\t") for line in lines) else separator
            if not re.fullmatch(r"\s*\d+\s+\d+\s+[^,]*,.*", lines[-1]):
                return separator
    return WHITESPACE


def _has_semicolon_lists(lines: list[str]) -> bool:
    """Return whether `lines` are separated by commas, and their semicolons are inside cells."""
    with_semicolon = [line for line in lines if ";" in line]
    has_more_commas = sum("," in line for line in lines) > len(with_semicolon)
    return has_more_commas and any(
        cell.count(",") > 1 or ("," in cell and not re.match(r"\W*\d+,\d", cell))
        for line in with_semicolon[-20:]
        for cell in split_cells(line, ";")
    )


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of `line`, split at `separator`, without trailing empty ones."""
    if separator == WHITESPACE:
        line, separator = line.replace("\t", " ").strip(), " "
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_column(table: TextTable, pattern: re.Pattern[str]) -> int | None:
    """Return the index of the first column of `table` whose normalised name matches `pattern`, or None."""
    return next(
        (i for i, name in enumerate(table.header or []) if pattern.fullmatch(normalise_column_name(name))), None
    )


def find_usual_width(rows: Iterable[list[str]]) -> int:
    """Return the most frequent number of cells in `rows`. The first one seen wins a tie."""
    return Counter(map(len, rows)).most_common(1)[0][0]


def read_delimited_rows(
    path: Path, separator: str, skipped_lines: int, column_count: int, dtype: Any, comment: str | None = None
) -> pd.DataFrame:
    """Return the rows of `path` below `skipped_lines`, indexed by line number, in columns 0 to `column_count` − 1.

    `separator`, `dtype` and `comment` are passed to pandas. Only empty cells count as missing.
    """
    with open_bytes(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", (pd.errors.DtypeWarning, pd.errors.ParserWarning))  # type: ignore[arg-type]
        frame = pd.read_csv(
            file, sep=separator, names=range(column_count), index_col=False, dtype=dtype, skiprows=skipped_lines,
            skip_blank_lines=False, skipinitialspace=True, encoding="utf-8-sig", comment=comment,
            keep_default_na=False, na_values=[""],
        )  # fmt: skip
    frame.index += skipped_lines + 1
    for _, column in frame.select_dtypes("str").items():
        _validate_text_cells(path, column, separator, column_count)
    return frame


def _validate_text_cells(path: Path, cells: pd.Series, separator: str, column_count: int) -> None:
    """Raise InputError if one of `cells` in `path` is too long, or holds rows of `separator` and `column_count`."""
    if (is_too_long := cells.str.len() > MAX_CELL_CHARACTERS).any():
        raise InputError(
            f"{path}, line {is_too_long.idxmax()}: a cell has more than {MAX_CELL_CHARACTERS:,} characters, which is "
            "the limit. Shorten it, or close its quotation mark."
        )
    for line, cell in cells[cells.str.contains("\n", regex=False, na=False)].items():
        # The callers read one column more than the table has.
        pattern = r"[ \t]+" if separator == WHITESPACE else re.escape(separator)
        has_row_width = len(re.findall(pattern, cell)) == cell.count("\n") * (column_count - 2)
        if has_row_width and (separator in ("\t", WHITESPACE) or column_count == 3 or re.search(r"\n\w*\d[,;|]", cell)):
            raise InputError(
                f"{path}, line {line}: a quotation mark opens a cell that includes the next rows. Remove it, or quote "
                "the whole cell and double the mark."
            )
