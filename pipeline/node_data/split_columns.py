"""The splits that a table defines."""

import re

import numpy as np

from pipeline.common.errors import InputError, Parameter
from pipeline.node_data.columns import normalise_text, read_booleans
from pipeline.node_data.datatypes import Split
from pipeline.tables.table import BOOLEAN_VALUES, MISSING_VALUES, Table
from pipeline.tables.text_table import normalise_column_name

PART_NAMES = (("train", "training"), ("valid", "val", "validation", "dev"), ("test", "testing"))
_PART_INDICES = {name: index for index, names in enumerate(PART_NAMES) for name in names}
_MASK_NAME = re.compile(rf"(is|in)?({'|'.join(_PART_INDICES)})(mask|set|split)?(\d*)")


def read_splits(table: Table, candidates: list[str], lone_masks: bool = True) -> tuple[list[Split], list[str]]:
    """Return the splits in the `candidates` of `table`, and their columns. A split may lack some of its parts.

    A split is a column of train, valid and test, or masks such as train_mask: two or more, unless `lone_masks`.
    """
    splits_by_column = {column: split for column in candidates if (split := _read_part_names(table, column))}
    splits, split_columns = list(splits_by_column.values()), list(splits_by_column)
    masks: dict[str, dict[int, str]] = {}
    for column in candidates:
        if (match := _MASK_NAME.fullmatch(normalise_column_name(column))) and column not in splits_by_column:
            # A column called test or val may as well hold a measurement.
            is_boolean = normalise_text(table.read_text(column)).isin(BOOLEAN_VALUES).all()
            if is_boolean or match[1] or match[3]:
                masks.setdefault(match[4], {})[_PART_INDICES[match[2]]] = column
    for columns in masks.values():
        if len(columns) == 1 and not lone_masks:
            continue
        if list(columns) == [1]:
            raise InputError(
                f"{table.path}: is {columns[1]!r} a feature, or the mask of the validation rows? List the features in ",
                Parameter("features"),
                ", or add a mask of the test rows.",
            )
        rows = {part: np.flatnonzero(read_booleans(table, column) == 1) for part, column in columns.items()}
        splits.append(Split(*(rows.get(part, np.zeros(0, int)) for part in range(3))))
        split_columns += columns.values()
    return splits, split_columns


def _read_part_names(table: Table, column: str) -> Split | None:
    """Return the split that the cells of `column` in `table` name, or None if it is not a split."""
    is_split_name = re.fullmatch(r"split\d*", normalise_column_name(column))
    if not is_split_name and table.frame[column].dtype.kind in "biuf":
        return None
    text = table.read_text(column, MISSING_VALUES | {"none", "unlabelled", "unlabeled"})
    spellings = text.drop_duplicates()
    parts = text.map(dict(zip(spellings, normalise_text(spellings).map(_PART_INDICES), strict=True)))
    if not is_split_name and not ((parts == 0).any() and parts.nunique() > 1 and parts.notna().mean() > 0.5):
        return None
    if (is_invalid := parts.isna()).any():
        table.raise_line_error(
            is_invalid.idxmax(),
            f"{text[is_invalid].iloc[0]!r} in {column!r} should be train, valid, test or empty. Correct it or, if the "
            "column is not a split, list it in ",
            Parameter("features"),
            ".",
        )
    parts = parts.reindex(table.frame.index)
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))
