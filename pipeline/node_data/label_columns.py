"""From a table's label columns to classes, several binary labels, or numbers."""

from collections.abc import Collection
from typing import NoReturn

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.node_data.columns import LABEL_NAMES, ColumnSettings, merge_spellings, normalise_text, read_booleans
from pipeline.node_data.labels import Labels, TaskKind
from pipeline.tables.table import BOOLEAN_VALUES, MISSING_VALUES, Table

MAX_CLASS_COUNT = 10_000
# Currency signs, percent signs and parentheses are matched, so that such numbers are never taken for classes.
NUMBER_PATTERN = r"[+($€£¥-]*(\d[\d., ]*|\.\d+)(e[+-]?\d+)?[ )%€-]*"
UNLABELLED_VALUES = MISSING_VALUES | {"unlabelled", "unlabeled"}
# Among numbers these are missing values. Among names they may be classes, as NA is North America.
_AMBIGUOUS_NAMES = frozenset({"na", "nan", "null", "?", "-"})
_AMBIGUOUS_LABELS = frozenset({"-1", "unknown", "none"})
# A column with more distinct integers than this is as likely to hold quantities as classes.
_MAX_INFERRED_CLASS_COUNT = 50
_LIST_PATTERN = r"(?s)\[.*\]"


def find_label_columns(table: Table, columns: ColumnSettings) -> list[str]:
    """Return the names of the label columns of `table`: those in `columns`, or one with a conventional name."""
    if columns.label:
        return [table.get_column(name, "label") for name in columns.label]
    default_column = table.find_column(LABEL_NAMES)
    # Gephi's Label is a display name.
    cells = (
        table.read_text(default_column)
        if default_column and not (columns.task or columns.is_version_1)
        else pd.Series(dtype=str)
    )
    is_name = len(cells) > 3 and cells.is_unique and cells.str.contains(r"[^\d\s.,eE+;|\[\]-]").any()
    if not default_column or is_name:
        cause = f"The column {default_column!r} differs in every row, as a name does. " if is_name else ""
        raise InputError(
            f"{cause}Which column of {table.path} holds the labels? Set ",
            Parameter("label"),
            f" to one of {format_name_list(list(table.frame.columns), 20)}; or, if the file has no header, to the "
            "column's number.",
        )
    return [default_column]


def read_labels(table: Table, names: list[str], columns: ColumnSettings) -> Labels:
    """Return the labels in the columns `names` of `table`, read with the settings `columns`."""
    missing = UNLABELLED_VALUES if columns.unlabelled is None else {text.casefold() for text in columns.unlabelled}
    texts = [table.read_text(name, missing) for name in names]
    for name, text in zip(names, texts, strict=True):
        if text.empty:
            raise InputError(
                f"{table.path}: the column {name!r} has no labels. Add labels, or correct ", Parameter("label"), "."
            )
    task = columns.task or _infer_task(table, names, texts)
    if task == "regression":
        numbers = [table.read_numbers(name, missing, required=True) for name in names]
        return Labels(task, pd.concat(numbers, axis=1).to_numpy(), names)
    if task == "multilabel" and (len(names) > 1 or normalise_text(texts[0]).isin(BOOLEAN_VALUES).all()):
        return Labels(task, np.column_stack([read_booleans(table, name, missing) for name in names]), names)
    if len(names) > 1:
        raise InputError(
            Parameter("task", "classes"),
            f" takes one label column, not {len(names)}. Name one, or set ",
            Parameter("task", "multilabel"),
            ".",
        )
    cells = _read_class_cells(table, names[0], columns, missing)
    text = split_tags(cells) if task == "multilabel" else cells
    codes, classes = merge_spellings(text) if columns.spelling == "merge" else _number_classes(text)
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise InputError(
            f"{table.path}: the column {names[0]!r} has {len(classes):,} distinct labels, but the number of classes "
            f"must be from 2 to {MAX_CLASS_COUNT:,}. Correct ",
            Parameter("label"),
            ", or set ",
            Parameter("task", "regression"),
            ".",
        )
    if columns.spelling is None:
        _reject_similar_spellings(table, text)
    rows = table.frame.index.get_indexer(text.index)
    if task == "classes":
        return Labels(task, codes, classes).scatter_rows(rows, len(table.frame))
    if set(classes) == {"0", "1"} and len(set(zip(rows, codes, strict=True))) < len(rows):
        raise InputError(
            f"{table.path}: the column {names[0]!r} holds vectors of 0 and 1, not lists of labels. Save one column "
            "for each target, and list those in ",
            Parameter("label"),
            ".",
        )
    values = np.full((len(table.frame), len(classes)), np.nan)
    values[table.frame.index.get_indexer(cells.index)] = 0
    values[rows, codes] = 1
    return Labels(task, values, classes)


def _read_class_cells(table: Table, name: str, columns: ColumnSettings, missing: Collection[str]) -> pd.Series:
    """Return the labelled cells of the column `name` of `table`, given `columns` and its `missing` values."""
    if columns.unlabelled is not None:
        cells = table.read_text(name, ())
        if columns.spelling == "exact":
            return cells[~cells.isin(columns.unlabelled)]
        if columns.spelling is None:
            _reject_similar_spellings(table, cells[cells.str.casefold().isin(missing)])
        return table.read_text(name, missing)
    cells = table.read_text(name, missing)
    distinct = normalise_text(cells.drop_duplicates())
    if not (distinct.str.fullmatch(NUMBER_PATTERN) | distinct.isin(BOOLEAN_VALUES)).all():
        cells = table.read_text(name, UNLABELLED_VALUES - _AMBIGUOUS_NAMES)
        distinct = normalise_text(cells.drop_duplicates())
    is_ambiguous = distinct.isin(_AMBIGUOUS_LABELS | _AMBIGUOUS_NAMES)
    if is_ambiguous.any() and set(distinct) not in ({"-1", "1"}, {"-", "+"}):
        value = cells[line := is_ambiguous.idxmax()]
        table.raise_line_error(
            line,
            f"is {value!r} a class, or does it mean unlabelled? Set ",
            Parameter("unlabelled", []),
            " or ",
            Parameter("unlabelled", value if value.isalnum() or value == "-1" else f'"[{value!r}]"'),
            ".",
        )
    return cells


def _number_classes(text: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return the class number of each cell of `text`, and the distinct spellings in numeric or alphabetical order."""
    codes, spellings = pd.factorize(text, sort=True)
    keys = normalise_text(pd.Series(spellings))
    numbers = pd.to_numeric(keys, errors="coerce")
    order = np.argsort((keys if numbers.isna().any() else numbers).to_numpy(), kind="stable")
    return np.argsort(order)[codes], list(spellings[order])


def _reject_similar_spellings(table: Table, text: pd.Series) -> None:
    distinct = text.drop_duplicates()
    keys = normalise_text(distinct)
    if (is_repeated := keys.duplicated().to_numpy()).any():
        first, second = (similar := distinct[(keys == keys[is_repeated].iloc[0]).to_numpy()]).iloc[:2]
        table.raise_line_error(
            similar.index[1],
            f"are {first!r} and {second!r} two labels, or two spellings of one? Set ",
            Parameter("spelling", "exact"),
            " or ",
            Parameter("spelling", "merge"),
            ".",
        )


def split_tags(text: pd.Series) -> pd.Series:
    """Return one entry for each item of the lists in `text`: `a;b`, or as Python and NumPy print them."""
    if text.str.fullmatch(_LIST_PATTERN).all():
        item_pattern = r"""'[^']*'|"[^"]*"|[^\s,;'"]+"""
        tags = text.str.slice(1, -1).str.findall(item_pattern).explode().dropna().astype(str)
        tags = tags.str.replace(r"""^['"]|['"]$""", "", regex=True)
    else:
        tags = text.str.split(r"[;,|]").explode().str.strip()
    return tags[tags != ""]


def _infer_task(table: Table, names: list[str], texts: list[pd.Series]) -> TaskKind:
    if len(names) > 1:
        return "multilabel" if all(normalise_text(text).isin(BOOLEAN_VALUES).all() for text in texts) else "regression"

    def raise_question(cause: str, first_task: TaskKind, second_task: TaskKind) -> NoReturn:
        choices = Parameter("task", first_task), " or ", Parameter("task", second_task)
        raise InputError(f"{table.path}: the column {names[0]!r} has {cause}. Set ", *choices, ".")

    distinct = normalise_text(texts[0].drop_duplicates()).drop_duplicates()
    if distinct.str.fullmatch(_LIST_PATTERN).all():
        if distinct.str.fullmatch(r"\[[\d\s,.e+-]*\.\d*[1-9][\d\s,.e+-]*\]").any():
            raise InputError(
                f"{table.path}: the column {names[0]!r} holds vectors of fractions. Save one column for each target, "
                "and list those in ",
                Parameter("label"),
                ".",
            )
        return "multilabel"
    if len(lists := distinct[distinct.str.contains(r"[;|]")]):
        # Items of lists recur, alone or in other lists. A stray semicolon in one name makes no list.
        tags = split_tags(lists)
        if (tags.isin(distinct) | tags.duplicated(keep=False)).mean() <= 0.5:
            raise_question(f"cells like {lists.iloc[0]!r}, which could be names or lists", "classes", "multilabel")
        return "multilabel"
    tags, is_number = split_tags(lists := distinct[distinct.str.contains(",")]), distinct.str.fullmatch(NUMBER_PATTERN)
    if is_number.mean() <= 0.5:
        if len(lists) and tags.isin(distinct).mean() > 0.5:
            return "multilabel"
        if not tags.is_unique:
            raise_question(f"cells like {lists.iloc[0]!r}, which could be names or lists", "classes", "multilabel")
        return "classes"
    # A list has no leading zero and no repeated item, which most columns with decimal commas have somewhere.
    if len(lists) and tags.str.fullmatch(r"0|[1-9]\d*").all() and not tags.reset_index().duplicated().any():
        raise_question(f"cells like {lists.iloc[0]!r}, which could be lists or fractions", "multilabel", "regression")
    if not distinct[is_number].str.fullmatch(r"[+-]?\d+").all():
        if (is_repeated := pd.to_numeric(distinct, errors="coerce").dropna().duplicated()).any() and (
            len(distinct) <= _MAX_INFERRED_CLASS_COUNT
        ):
            raise_question(f"two spellings of the number {distinct[is_repeated.idxmax()]}", "classes", "regression")
        return "regression"
    if len(distinct) > min(_MAX_INFERRED_CLASS_COUNT, max(len(texts[0]) // 4, 10)):
        cause = f"{len(distinct):,} distinct integers, which could be classes or quantities"
        raise_question(cause, "classes", "regression")
    return "classes"
