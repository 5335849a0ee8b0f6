"""From a table of edges, as text or in memory, to listed edges."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.readers import edge_layout as layout
from pipeline.readers.edge_weights import read_weights
from pipeline.readers.edges import ListedEdges
from pipeline.readers.node_ids import number_declared_nodes, number_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.ids import INTEGER_PATTERN
from pipeline.tables.text_table import TextTable, find_column, is_comment

_SHORT_FILE_ROWS = 20


def list_table_edges(
    path: Path, table: TextTable, read_rows: Callable[[list[int]], pd.DataFrame], options: ReadOptions
) -> ListedEdges:
    """Return the edges of the table `path`, read with `options`.

    `table` describes its layout. `read_rows` takes the two id columns, and returns all rows.
    """
    if not table.rows:
        raise InputError(f"{path} lists no edges. An edge list has a source and a target on each line.")
    layout.validate_single_graph(path, table, options)
    if not (named_ends := layout.find_named_ends(path, table, options)):
        layout.validate_layout(path, table, options)
    # pandas and R write row numbers into a first column without a name.
    first = int(len(table.header or []) > 2 and (table.header or [])[0] == "")
    ends = source, target = named_ends or (first, first + 1)
    frame, declared_ids = _split_node_rows(table, read_rows([source, target]), ends)
    if frame.empty:
        raise InputError(f"{path} lists no edges. Check that it is complete.")
    if (is_incomplete := frame[source].isna() | frame[target].isna()).any():
        raise InputError(
            f"{path}, line {is_incomplete.idxmax()}: an edge needs two nodes. Complete or remove the line."
        )
    if spaces := layout.find_id_spaces(table, ends) or (("source", "target") if options.bipartite else None):
        nodes, ids = _number_sides(path, [frame[source], frame[target]], spaces)
    else:
        numbers, ids = number_nodes(path, [frame[source], frame[target], *declared_ids])
        nodes = np.stack(numbers[:2]).T
    if not (named_ends or options.format) and table.width > target + 1 and options.weights != str(target + 2):
        is_source = np.zeros(len(ids), bool)
        is_source[nodes[:, 0]] = True
        layout.validate_default_ends(path, table, frame, source, bool(spaces or is_source[nodes[:, 1]].any()))
    if ids.dtype.kind != "i" and not spaces:
        _validate_names(path, table, frame.index, nodes, ids)
    has_names = ids.dtype.kind != "i" and not table.is_numeric and not spaces
    # pandas calls columns without names 0 and 1.
    has_numbered_columns = (
        table.separator == "," and table.rows[0] == ["0", "1"] and len(frame) > 3 and not options.format
    )
    if (has_names or has_numbered_columns) and options.header is None and table.header is None:
        # A long file that goes on elsewhere is not in order, so it would hardly begin with the edge from 0 to 1.
        is_unordered = has_numbered_columns and len(nodes) > _SHORT_FILE_ROWS
        is_repeated = is_unordered and (np.sort(nodes[1:], axis=1) == nodes[0]).all(axis=1).any()
        _validate_first_row(path, table, nodes[:3] if is_unordered and not is_repeated else nodes)
    # A column before the ends is a row number, unless the header calls it a weight.
    start = min(ends) if options.weights is None and find_column(table, layout.WEIGHT_COLUMN) is None else 0
    others = [column for column in frame.columns if column >= start and column not in ends]
    weights, weight_column = read_weights(path, table, frame[others], options.weights, named_ends is not None)
    columns = f"columns {layout.name_column(table, source)} and {layout.name_column(table, target)}"
    columns += ", as two id spaces" * bool(spaces)
    if title_count := sum(not is_comment(line) for line in table.preamble.splitlines()[: -1 if table.header else None]):
        columns += f"; {title_count:,} title lines skipped"
    if others:
        columns += (
            "; no weights"
            if weight_column is None
            else f"; weights in column {layout.name_column(table, weight_column)}"
        )
    return ListedEdges(nodes, len(ids), weights, ids, columns)


def list_frame_edges(path: Path, frame: pd.DataFrame, has_header: bool, options: ReadOptions) -> ListedEdges:
    """Return the edges in `frame` from `path`, read with `options`. With `has_header`, its columns are named."""
    if frame.shape[1] < 2:
        raise InputError(f"{path} has fewer than two columns. An edge list has a source and a target.")
    rows = [list(map(str, row)) for row in frame.head(100).itertuples(index=False)]
    header = list(frame.columns) if has_header else None
    table = TextTable(",", 0, rows, frame.shape[1], header, "", is_numeric=False, is_partial=len(frame) > len(rows))
    complete_columns = [name for name, column in frame.items() if column.dtype.kind in "if" and not column.hasnans]
    frame = frame.astype({name: np.int64 if frame[name].dtype.kind == "i" else float for name in complete_columns})
    return list_table_edges(path, table, lambda _: frame.set_axis(range(table.width), axis=1), options)


def _split_node_rows(
    table: TextTable, frame: pd.DataFrame, ends: tuple[int, int]
) -> tuple[pd.DataFrame, list[pd.Series]]:
    """Return the edge rows of `frame`, and the ids of the node rows that Neo4j's export puts into the same `table`."""
    if (table.header or [])[:1] != ["_id"]:
        return frame, []
    is_node = frame[list(ends)].isna().all(axis=1)
    return frame[~is_node], [frame[0][is_node].dropna()]


def _number_sides(path: Path, sides: list[pd.Series], spaces: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the node numbers of the two `sides` in `path`, and their ids, each prefixed by its one of `spaces`."""
    ((sources,), source_ids), ((targets,), target_ids) = (number_nodes(path, [side]) for side in sides)
    names = [f"{space}:{name}" for space, ids in zip(spaces, (source_ids, target_ids), strict=True) for name in ids]
    numbers, ids = number_declared_nodes(path, names)
    return numbers[np.stack([sources, targets + len(source_ids)]).T], ids


def _validate_names(path: Path, table: TextTable, lines: pd.Index, nodes: np.ndarray, ids: np.ndarray) -> None:
    """Raise InputError if a row of `nodes`, on `lines` of `path`, is a title or a total among integer `ids`."""
    if (is_integer_id := pd.Series(ids, dtype=str).str.fullmatch(INTEGER_PATTERN).to_numpy(bool)).all():
        return
    if is_integer_id.any() and not (is_integer := is_integer_id[nodes]).all():
        has_names_at_start = table.header is not None and not is_integer[0].all()
        # In a column of names beside one of numbers, half are integers.
        if is_integer.mean() > (0.5 if table.is_numeric else 0.99) and not has_names_at_start:
            row, side = np.argwhere(~is_integer)[0]
            raise InputError(
                f"{path}, line {lines[row]}: {ids[nodes[row, side]]!r} is not an integer, but the other ids are. "
                "Correct or remove the line."
            )


def _validate_first_row(path: Path, table: TextTable, nodes: np.ndarray) -> None:
    """Raise InputError if the first row of `nodes`, from `table` in `path`, has ids that no other row has."""
    if len(nodes) > 1 and not np.isin(nodes[1:], nodes[0]).any():
        raise InputError(
            f"{path}: is line {table.skipped_lines + 1} ({', '.join(table.rows[0])}) a header or an edge? Specify ",
            Parameter("header", True),
            " or ",
            Parameter("header", False),
            ".",
        )
