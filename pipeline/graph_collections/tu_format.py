"""Collections in the text format of the TU data sets (Morris et al. 2020), as PyG's `TUDataset` downloads them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError
from pipeline.common.text import format_name_list
from pipeline.graph_collections.listed import ListedCollection
from pipeline.graphs.collection import TU_INDICATOR_SUFFIX
from pipeline.node_data.columns import ColumnSettings
from pipeline.node_data.label_columns import read_labels
from pipeline.node_data.labels import Labels
from pipeline.node_data.node_arrays import validate_features
from pipeline.tables.opening import translate_read_errors
from pipeline.tables.table import Table


def read_tu_collection(directory: Path) -> ListedCollection:
    """Return the TU data set in or below `directory`."""
    prefix = _find_prefix(directory)
    ids, graph_numbers = np.unique(_read_part(prefix, "graph_indicator", int, 1), return_inverse=True)
    parts = [part for part in ("node_labels", "node_attributes", "edge_labels") if _get_path(prefix, part).is_file()]
    nodes = pd.DataFrame(index=range(graph_numbers.size))
    if "node_labels" in parts:
        nodes = pd.DataFrame(_read_part(prefix, "node_labels", int)).add_prefix("node_label_")
    matrices = {}
    if "node_attributes" in parts:
        values = _read_part(prefix, "node_attributes", float)
        matrices["node_attributes"] = validate_features(directory, values, graph_numbers.size)
    return ListedCollection(
        prefix.name,
        ids,
        graph_numbers.ravel(),
        _read_part(prefix, "A", int, 2) - 1,
        Table(directory, nodes, has_lines=False),
        "; ".join(["TU format", *parts]),
        matrices,
        list(nodes),
        _read_part(prefix, "edge_labels", int, 1).ravel().astype(str) if "edge_labels" in parts else None,
    )


def read_tu_labels(directory: Path, columns: ColumnSettings) -> Labels:
    """Return the classes of the TU data set in `directory`, or else its numeric attributes, read with `columns`."""
    prefix = _find_prefix(directory)
    has_classes = _get_path(prefix, "graph_labels").is_file()
    part = "graph_labels" if has_classes else "graph_attributes"
    frame = pd.DataFrame(_read_part(prefix, part, float)).rename(columns=str)
    task = columns.task or (None if frame.shape[1] > 1 else "classes" if has_classes else "regression")
    columns = replace(columns, task=task, unlabelled=columns.unlabelled or [])
    return read_labels(Table(_get_path(prefix, part), frame.set_axis(range(1, len(frame) + 1))), list(frame), columns)


def _find_prefix(directory: Path) -> Path:
    """Return what the paths of the files of the only data set under `directory` begin with."""
    prefixes = sorted(
        str(path).removesuffix(TU_INDICATOR_SUFFIX) for path in directory.rglob(f"*{TU_INDICATOR_SUFFIX}")
    )
    if len(prefixes) != 1:
        raise InputError(
            f"{directory} holds {len(prefixes)} TU data sets ({format_name_list(prefixes)}). Name the directory of one."
        )
    return Path(prefixes[0])


def _get_path(prefix: Path, part: str) -> Path:
    return prefix.with_name(f"{prefix.name}_{part}.txt")


def _read_part(prefix: Path, part: str, dtype: type, column_count: int | None = None) -> np.ndarray:
    path = _get_path(prefix, part)
    with translate_read_errors(str(path), "It should have a line of comma-separated numbers for each item."):
        values = pd.read_csv(path, header=None, dtype=dtype, skipinitialspace=True).to_numpy()
    if column_count not in (None, values.shape[1]):
        raise InputError(f"{path} has {values.shape[1]} columns, but the TU format has {column_count}. Correct it.")
    return values
