"""Matching the rows of a user's file to the nodes of a graph, by id."""

import logging
import re

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.graphs.canonical import Graph
from pipeline.tables.ids import INTEGER_PATTERN, PADDED_INTEGER_PATTERN, parse_integer_id
from pipeline.tables.table import Table

log = logging.getLogger(__name__)


def join_by_id(table: Table, column: str, graph: Graph) -> tuple[Graph, np.ndarray]:
    """Return `graph` with the extra nodes in `column` of `table`, and each row's node number."""
    text = table.read_text(column, ())
    if len(text) < len(table.frame):
        table.raise_line_error(
            table.frame.index.difference(text.index)[0], f"the id ({column!r}) is empty. Complete or remove the line."
        )
    graph_ids = pd.Index(graph.node_ids)
    is_integer = text.str.fullmatch(INTEGER_PATTERN)
    is_numeric = graph_ids.dtype.kind == "i" or graph_ids.str.fullmatch(r"-?\d+").all()
    if is_numeric and graph_ids.dtype.kind != "i" and graph_ids.str.fullmatch(PADDED_INTEGER_PATTERN).any():
        ids = pd.Index(_restore_leading_zeros(text, graph_ids).to_numpy(object))
    elif is_numeric:
        if not is_integer.all():
            table.raise_line_error(
                (~is_integer).idxmax(),
                f"the id {text[~is_integer].iloc[0]!r} is not an integer, but those of the graph are "
                f"({format_name_list(list(graph_ids), 3)}). Correct the line, or set ",
                Parameter("id"),
                f" if {column!r} is the wrong column.",
            )
        ids, graph_ids = (
            pd.Index([parse_integer_id(table.path, cell) for cell in text]),
            pd.Index(list(map(int, graph_ids))),
        )
    else:
        ids = pd.Index(text.to_numpy(object))
    if (is_duplicate := ids.duplicated()).any():
        table.raise_line_error(
            text.index[is_duplicate][0],
            f"the id {ids[is_duplicate][0]} has a row already. Remove one, or set ",
            Parameter("id"),
            f" if {column!r} is the wrong column.",
        )
    extra_ids, missing_ids = ids.difference(graph_ids), graph_ids.difference(ids)
    _validate_id_overlap(table, column, ids, graph_ids, extra_ids, missing_ids)
    if len(extra_ids):
        log.info(
            "%s: %s nodes have no edges (%s).",
            table.path.name,
            f"{len(extra_ids):,}",
            format_name_list(list(extra_ids), 3),
        )
        all_ids = graph_ids.union(extra_ids)
        indices, entries = all_ids.get_indexer(graph_ids), graph.adjacency.tocoo()
        adjacency = sp.csr_array((entries.data, (indices[entries.row], indices[entries.col])), (len(all_ids),) * 2)
        node_ids = all_ids.to_numpy() if all_ids.dtype == np.int64 else all_ids.astype(str).to_numpy(object)
        graph, graph_ids = Graph(adjacency.sorted_indices(), node_ids, graph.name), all_ids
    return graph, graph_ids.get_indexer(ids)


def _restore_leading_zeros(text: pd.Series, graph_ids: pd.Index) -> pd.Series:
    """Return `text` in the spelling of `graph_ids`, where that is unambiguous. Spreadsheets strip leading zeros."""
    unpadded_ids = graph_ids.str.lstrip("0")
    if not unpadded_ids.is_unique or not text.str.lstrip("0").is_unique:
        return text
    return text.str.lstrip("0").map(pd.Series(graph_ids, unpadded_ids)).fillna(text)


def _validate_id_overlap(
    table: Table,
    column: str,
    ids: pd.Index,
    graph_ids: pd.Index,
    extra_ids: pd.Index,
    missing_ids: pd.Index,
) -> None:
    if ids.dtype.kind == graph_ids.dtype.kind == "i":
        shifted_ids = ids + (graph_ids.min() - ids.min())
        is_shift_complete = shifted_ids.max() == graph_ids.max() or (
            graph_ids.isin(shifted_ids).all() and len(missing_ids) > 0 and len(extra_ids) > 0
        )
        if {ids.min(), graph_ids.min()} == {0, 1} and is_shift_complete:
            raise InputError(
                f"The ids in {table.path} count from {ids.min()}, but those of the graph from {graph_ids.min()}. "
                "Make them the same; the rows of a matrix count from 0."
            )
    elif len(extra_ids):
        if ids[-1] in extra_ids and re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", str(ids[-1])):
            table.raise_line_error(table.frame.index[-1], f"{ids[-1]!r} is a summary, and not a node. Remove the line.")
        ids_by_casefold = dict(zip(graph_ids.astype(str).str.casefold(), graph_ids, strict=True))
        if name := next((name for name in extra_ids if str(name).casefold() in ids_by_casefold), None):
            line = table.frame.index[ids.get_loc(name)]
            table.raise_line_error(
                line, f"the id {name!r} is {ids_by_casefold[name.casefold()]!r} in the graph. Spell both the same."
            )
    if 2 * len(extra_ids) > len(ids) and len(missing_ids):
        raise InputError(
            f"The ids do not match: {len(extra_ids):,} of the {len(ids):,} in {table.path} "
            f"({format_name_list(list(extra_ids), 3)}) are not in the graph ({format_name_list(list(graph_ids), 3)}). "
            "Check that the files belong together, or set ",
            Parameter("id"),
            f" if {column!r} is the wrong column.",
        )
