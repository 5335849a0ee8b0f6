"""What the readers of labels, splits and features share: the user's settings, and the comparison of cells."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from pipeline.node_data.labels import TaskKind
from pipeline.tables.table import BOOLEAN_VALUES, MISSING_VALUES, Table

ID_NAMES = ("id", "node_id", "node", "vertex_id", "vertex")
LABEL_NAMES = ("label", "class", "target", "y", "labels")
# What pandas and R call the row numbers that they write.
ROW_NUMBER_COLUMNS = ("column 1", "Unnamed: 0")


@dataclass(frozen=True)
class ColumnSettings:
    """The user's settings for reading a table. Those that are omitted are inferred from the table."""

    id: str | None = None
    label: list[str] = field(default_factory=list)
    task: TaskKind | None = None
    unlabelled: list[str] | None = None
    # Columns, arrays, or paths of array files.
    features: list[str] | None = None
    categorical: list[str] = field(default_factory=list)
    spelling: Literal["exact", "merge"] | None = None
    # Whether the table belongs to a stored run of format version 1.
    is_version_1: bool = False
    # The column whose order splits the rows into parts of these `ratios`.
    split_time: str | None = None
    ratios: list[float] | None = None


def normalise_text(text: pd.Series) -> pd.Series:
    """Return `text` without differences in letter case, spacing, a final full stop or a fraction of zero."""
    text = text.str.normalize("NFKC").str.casefold().str.replace(r"\s+", " ", regex=True).str.replace("−", "-")
    return text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True).str.removesuffix(".")


def merge_spellings(text: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return the category number of each cell of `text`, and the sorted category names.

    Equivalent spellings form one category, named after the most frequent.
    """
    codes, spellings = pd.factorize(text)
    keys = normalise_text(pd.Series(spellings))
    numbers = pd.to_numeric(keys, errors="coerce")
    groups = pd.factorize(keys if numbers.isna().any() else numbers, sort=True)[0]
    most_frequent = pd.Series(np.bincount(codes)).groupby(groups).idxmax()
    return groups[codes], [re.sub(r"^(-?\d+)[.,]0+$", r"\1", name) for name in spellings[most_frequent]]


def read_booleans(table: Table, column: str, missing: Collection[str] = MISSING_VALUES) -> pd.Series:
    """Return `column` of `table` as 0 and 1, with NaN for the `missing` values."""
    text = table.read_text(column, missing)
    if (is_invalid := (values := normalise_text(text).map(BOOLEAN_VALUES)).isna()).any():
        table.raise_line_error(
            is_invalid.idxmax(),
            f"{text[is_invalid].iloc[0]!r} in the column {column!r} should be 0, 1 or empty. Correct it.",
        )
    return values.astype(float).reindex(table.frame.index)
