"""Sparse features that are keyed by node id: JSON lists, or a long table."""

import json
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError
from pipeline.tables.compression import get_content_suffix, open_bytes
from pipeline.tables.table import Table, read_table

SPARSE_FEATURE_SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".parquet")
_COLUMNS = ["id", "feature", "value"]


def read_sparse_features(path: Path, id_names: Collection[str]) -> tuple[np.ndarray, sp.csr_array, list[str]]:
    """Return the ids in `path`, a row of features for each, and the sorted names of the features.

    A table's header is the line with one of `id_names`, or else its first.
    """
    table = _read_json_entries(path) if get_content_suffix(path) == ".json" else _read_long_table(path, id_names)
    id_text, feature_text = table.read_text("id", ()), table.read_text("feature", ())
    if len(id_text) < len(table.frame):
        table.raise_line_error(table.frame.index.difference(id_text.index)[0], "the id is empty. Complete the line.")
    (rows, ids), (columns, names) = pd.factorize(id_text), pd.factorize(feature_text, sort=True)
    values = pd.Series(table.read_numbers("value", required=True))[feature_text.index]
    if values.hasnans:
        table.raise_line_error(values.isna().idxmax(), "the value is missing. Complete or remove the line.")
    # A repeated entry adds up, as a repeated word does.
    entries = values.to_numpy(), (rows[id_text.index.get_indexer(feature_text.index)], columns)
    return ids.to_numpy(object), sp.csr_array(entries, (len(ids), len(names))), list(names)


def _read_json_entries(path: Path) -> Table:
    with open_bytes(path) as file:
        content = json.load(file)
    if not isinstance(content, dict) or not all(isinstance(items, (list, dict)) for items in content.values()):
        raise InputError(f"{path} should map each node's id to a list of its features, or to their names and values.")
    # A node without features keeps a row.
    rows = [
        (node, name, value)
        for node, items in content.items()
        for name, value in (items.items() if isinstance(items, dict) else [(item, 1) for item in items]) or [("", 1)]
    ]
    if unusable := next((name for _, name, _ in rows if not isinstance(name, (str, int))), None):
        raise InputError(
            f"{path} lists {unusable!r}, which does not name a feature. Put dense vectors into the node table."
        )
    return Table(path, pd.DataFrame(rows, range(1, len(rows) + 1), _COLUMNS).astype({"feature": str}), has_lines=False)


def _read_long_table(path: Path, id_names: Collection[str]) -> Table:
    table = read_table(path, id_names, ["feature", "feature_id"])
    if table.frame.shape[1] not in (2, 3) or not table.frame.iloc[:, 0].duplicated().any():
        raise InputError(
            f"{path} is not a long table, which has the columns id, feature and optionally value, and several rows for "
            "a node. Put features with one row for each node into the node table."
        )
    frame = table.frame.set_axis(_COLUMNS[: table.frame.shape[1]], axis=1)
    return Table(path, frame if "value" in frame else frame.assign(value=1), table.has_lines)
