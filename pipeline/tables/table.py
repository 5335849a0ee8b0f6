"""A user's table with named columns, as text or Parquet. Its errors name the line."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.tables.opening import is_parquet, translate_read_errors
from pipeline.tables.text_table import (
    WHITESPACE,
    find_usual_width,
    is_comment,
    is_number,
    normalise_column_name,
    read_delimited_rows,
    read_sample,
    split_cells,
)

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-"})
BOOLEAN_VALUES = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}
_VECTOR = r"\[([\d\s.,eE+-]|nan)+\]"
_NUMBER_WITH_UNIT = r"([$€£¥]? ?)([+-]?[\d.,]+)( ?[%$€£¥]| [^\d\s]+|)"


@dataclass(frozen=True)
class Table:
    """`frame` is indexed by line number if `has_lines`, and otherwise by row number."""

    path: Path
    frame: pd.DataFrame
    has_lines: bool = True

    def raise_line_error(self, line: object, *message: str | Parameter) -> NoReturn:
        """Raise an InputError with the parts of `message`, after the file's name and `line`."""
        raise InputError(f"{self.path}, {'line' if self.has_lines else 'row'} {line}: ", *message)

    def find_column(self, names: Collection[str]) -> str | None:
        """Return the column with the first of `names`, in any letter case, or None."""
        columns = {normalise_column_name(column): column for column in reversed(self.frame.columns)}
        found = (
            name if name in self.frame.columns else columns.get(normalise_column_name(name) or "?") for name in names
        )
        return next(filter(None, found), None)

    def get_column(self, name: str, parameter_name: str) -> str:
        """Return the column `name`, in any letter case. If there is none, the error names `parameter_name`."""
        if (found := self.find_column([name])) is None:
            raise create_missing_column_error(self.path, name, list(self.frame.columns), parameter_name)
        return found

    def read_text(self, column: str, missing: Collection[str] = MISSING_VALUES) -> pd.Series:
        """Return the cells of `column` as text, without the `missing` values."""
        cells = self.frame[column].dropna()
        if cells.dtype.kind == "f" and (cells == cells.round()).all() and (cells.abs() < 2**53).all():
            cells = cells.astype(np.int64)
        if cells.dtype == object and len(cells) and isinstance(cells.iloc[0], np.ndarray):
            cells = cells.map(lambda items: str(items.tolist()))
        cells = cells.astype(str).str.strip().str.normalize("NFC")
        return cells[~cells.str.casefold().isin({"", *missing})]

    def read_numbers(
        self, column: str, missing: Collection[str] = MISSING_VALUES, required: bool = False
    ) -> pd.Series | None:
        """Return `column` as numbers, with NaN for `missing` values. Unless `required`, None if it is mostly text."""
        values = self.frame[column]
        if values.dtype.kind not in "biuf" or missing is not MISSING_VALUES:
            text = _strip_unit(self.read_text(column, missing).str.normalize("NFKC").str.replace("−", "-"))
            if (booleans := text.str.casefold().map(BOOLEAN_VALUES)).notna().all():
                return booleans.astype(float).reindex(self.frame.index)
            values = pd.to_numeric(replace_decimal_commas(self, text), errors="coerce")
            if (is_invalid := values.isna()).any():
                if not required and is_invalid.mean() >= 0.5:
                    return None
                alternative = () if required else (", or list the column in ", Parameter("categorical"))
                cause = (
                    f"{text[is_invalid].iloc[0]!r} in the column {column!r} is not a number. Correct or empty the cell"
                )
                self.raise_line_error(is_invalid.idxmax(), cause, *alternative, ".")
        values = values.astype(float).reindex(self.frame.index)
        if (is_infinite := np.isinf(values)).any():
            self.raise_line_error(
                is_infinite.idxmax(), f"the column {column!r} is infinite. Correct or empty the cell."
            )
        return values

    def has_vectors(self, column: str) -> bool:
        """Return whether most cells of `column` are lists of numbers."""
        if self.frame[column].dtype.kind in "biuf":
            return False
        text = Table(self.path, self.frame[[column]].dropna().head(20)).read_text(column)
        return len(text) > 0 and text.str.fullmatch(_VECTOR).mean() > 0.5

    def read_matrix(self, column: str) -> np.ndarray:
        """Return the numbers or the vectors in `column` as a matrix, with NaN for missing ones."""
        if not self.has_vectors(column):
            return pd.DataFrame(self.read_numbers(column, required=True)).to_numpy()
        vectors = self.frame[column].dropna()
        if not isinstance(vectors.iloc[0], np.ndarray):
            vectors = self.read_text(column).str.strip("[]").str.replace(",", " ").str.split()
        lengths = vectors.map(len)
        if (is_invalid := lengths != lengths.iloc[0]).any():
            cause = f"the vectors in the column {column!r} differ in length. Correct them, or leave the column out of "
            self.raise_line_error(is_invalid.idxmax(), cause, Parameter("features"), ".")
        matrix = np.full((len(self.frame), lengths.iloc[0]), np.nan)
        with translate_read_errors(f"the column {column!r} of {self.path}", "Its vectors should hold finite numbers."):
            matrix[self.frame.index.get_indexer(vectors.index)] = np.array(vectors.tolist(), float)
            np.asarray_chkfinite(matrix[~np.isnan(matrix)])
        return matrix


def _strip_unit(text: pd.Series) -> pd.Series:
    """Return `text` without its unit, if all cells have the same one, as in "61.5 kg", "$3" or "40%"."""
    if text.empty or not (first := re.fullmatch(_NUMBER_WITH_UNIT, text.iloc[0])) or not (first[1] or first[3]):
        return text
    parts = text.str.replace(r"^-([$€£¥])", r"\1-", regex=True).str.extract(f"^{_NUMBER_WITH_UNIT}$")
    return parts[1] if ((parts[0] == first[1]) & (parts[2] == first[3])).all() else text


def replace_decimal_commas(table: Table, text: pd.Series) -> pd.Series:
    """Return `text` with decimal points. An ambiguous comma is an error in `table`."""
    commas = text[text.str.fullmatch(r"[+-]?[\d.]*\d,[\d,.]+([eE][+-]?\d+)?")]
    # "1,234" is a thousand in one country and a fraction in another.
    if len(commas) and (commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all() or text.str.contains(r"\.").any()):
        table.raise_line_error(
            commas.index[0],
            f"the comma in {commas.iloc[0]!r} is ambiguous. Write numbers with a decimal point and no thousands "
            "separator.",
        )
    return text.str.replace(",", ".") if len(commas) else text


def create_missing_column_error(
    path: Path, name: str, columns: list[str], parameter_name: str, kind: str = "column"
) -> InputError:
    """Return the error for a `kind` called `name` that is not among the `columns` of `path`.

    Its remedy names `parameter_name`.
    """
    close_matches = get_close_matches(name, columns, 1)
    guess = (
        f"Did you mean {close_matches[0]!r}?" if close_matches else f"Its {kind}s are {format_name_list(columns, 20)}."
    )
    return InputError(
        f"{path} has no {kind} {name!r}. {guess} Set ", Parameter(parameter_name), f" to one of its {kind}s."
    )


def read_parquet(path: Path) -> Table:
    """Return the table in the Parquet file `path`."""
    # Nullable types, so that a missing cell does not round a column's large integers.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return Table(path, frame.set_axis(range(1, len(frame) + 1)), has_lines=False)


def _find_header(path: Path, key_columns: set[str], others: set[str]) -> tuple[str, list[str], int]:
    """Return the separator of `path`, the names of its columns, and the number of lines above the first row.

    The header contains one of `key_columns`. If those are numbers, there is a header only if it contains one of
    `others`.
    """
    lines, separator = read_sample(path)
    texts = [re.sub(r"^\s*[#%]\s*", "", line) for line in lines]
    rows = {i: row for i, text in enumerate(texts) if (row := split_cells(text, separator))}
    if not rows:
        raise InputError(f"{path} is empty. It should have a header, and a line for each row.")
    body = [i for i in rows if not is_comment(lines[i])] or list(rows)
    width = find_usual_width(rows[i] for i in body)
    full_width_lines = [i for i in body if len(rows[i]) >= width]
    # A title may be as wide as the table, and the header may be the last comment. A cell that recurs is data.
    min_width = width - (width > 2 and separator not in ",;")
    candidates = [
        *[i for i in body if len(rows[i]) >= min_width][:3],
        *[i for i in rows if i < body[0] and len(rows[i]) == width][-1:],
    ]
    header_lines = (
        i
        for i in candidates
        for column, cell in enumerate(rows[i])
        if normalise_column_name(cell) in key_columns
        and not is_number(cell)
        and sum(cell in row[column:][:1] for row in rows.values()) == 1
    )
    first = next(header_lines, full_width_lines[0])
    # Further down a cell may be empty, or hold a space.
    if separator == WHITESPACE and "\t" in lines[first]:
        separator, rows[first] = "\t", split_cells(texts[first], "\t")
    if all(map(str.isdigit, key_columns)) and not others & set(map(normalise_column_name, rows[first])):
        return separator, [str(i + 1) for i in range(max(len(rows[i]) for i in body))], first
    # R leaves out the name of its first column.
    return separator, [""] * (len(rows[first]) < width) + rows[first], first + 1


def read_table(path: Path, key_columns: Collection[str], text_columns: Collection[str] = ()) -> Table:
    """Return the table in `path`. Its header is the line that names one of `key_columns`, or the first full line.

    If `key_columns` are numbers, there is no header, and the columns are called 1, 2 and so on. The first column,
    `key_columns` and `text_columns` stay text.
    """
    if is_parquet(path) or path.is_dir():
        return read_parquet(path)
    key_names, others = (
        set(map(normalise_column_name, key_columns)),
        set(map(normalise_column_name, text_columns)) - {""},
    )
    separator, names, skipped = _find_header(path, key_names, {name for name in others if not name.isdigit()})
    names = [name or f"column {i + 1}" for i, name in enumerate(names)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}, line {skipped}: two columns are called {duplicates[0]!r}. Rename one.")
    text = {i: str for i, name in enumerate(names) if not i or normalise_column_name(name) in key_names | others}
    frame = read_delimited_rows(path, separator, skipped, len(names) + 1, text).dropna(how="all")
    frame = frame[~frame[0].str.match(r"[#%](\s|$)|```", na=False)]
    table = Table(path, frame.iloc[:, :-1].set_axis(names, axis=1))
    if (is_too_long := frame.iloc[:, -1].notna()).any():
        table.raise_line_error(
            is_too_long.idxmax(), f"more than the header's {len(names)} cells. Quote cells that contain the separator."
        )
    if frame.empty:
        raise InputError(f"{path} has a header but no rows. Check that it was saved completely.")
    return table
