"""Formats with a record on each line, for which no library has a fast parser: adjacency lists, SIF, METIS, DIMACS."""

from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import validate_node_count
from pipeline.readers.edges import ListedEdges
from pipeline.readers.node_ids import number_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.text_table import iterate_lines

_LIST_PUNCTUATION = str.maketrans(',;[]"', "     ")


def read_adjacency_list(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges in `path`, where each line has a node and its neighbours. `options` have no effect."""
    lines = [line for _, line in iterate_lines(path) if not line.startswith("#")]
    if any("{" in line for line in lines):
        raise InputError(f"{path} has attributes in braces, which an adjacency list does not. Save it as an edge list.")
    rows = [row for line in lines if (row := line.translate(_LIST_PUNCTUATION).split())]
    # As in "7: 2 5".
    has_colons = all(row[0].endswith(":") for row in rows)
    return _list_neighbours(path, ([row[0].removesuffix(":" * has_colons), *row[1:]] for row in rows))


def read_sif(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges in `path`, where each line has a node, a relation and targets. `options` have no effect."""
    lines, rows = list(iterate_lines(path)), []
    # By the format's definition, names may contain spaces if the file has any tab.
    separator = "\t" if any("\t" in line for _, line in lines) else None
    for number, line in lines:
        if len(row := [cell for cell in line.split(separator) if cell.strip()]) == 2:
            _raise_line_error(path, number, "SIF", "a node alone, or a node, a relation and one or more targets")
        rows += [[row[0], *row[2:]]] if row else []
    return _list_neighbours(path, rows)


def _list_neighbours(path: Path, rows: Iterable[list[str]]) -> ListedEdges:
    nodes, neighbours, counts = [], [], []
    for node, *others in rows:
        nodes.append(node)
        neighbours += others
        counts.append(len(others))
    (sources, targets), ids = number_nodes(path, [pd.Series(nodes, dtype=str), pd.Series(neighbours, dtype=str)])
    return ListedEdges(np.stack([np.repeat(sources, counts), targets]).T, len(ids), ids=ids)


def read_metis(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges in `path`, where line i lists the neighbours of node i, read with `options`."""
    lines = ((number, line.split()) for number, line in iterate_lines(path) if not line.startswith("%"))
    number, header = next(((number, row) for number, row in lines if row), (1, []))
    if not 2 <= len(header) <= 4 or not all(map(str.isdecimal, header)) or "".join(header[2:3]).strip("01"):
        _raise_line_error(path, number, "METIS", "the numbers of nodes and edges, and optionally a format code")
    (n, edge_count), code = map(int, header[:2]), "".join(header[2:3]).zfill(3)[-3:]
    # The size and the weights of a node precede its neighbours.
    start, step = int(code[0]) + int(code[1]) * int("".join(header[3:]) or 1), 1 + int(code[2])
    targets, weights, counts = array("q"), array("d"), list[int]()
    for number, row in lines:
        if len(counts) == n and not row:
            continue
        try:
            targets.extend(map(int, row[start::step]))
            weights.extend(map(float, row[start + 1 :: 2] if step == 2 else ()))
        except ValueError:
            _raise_line_error(path, number, "METIS", "node numbers")
        counts.append(len(row[start::step]))
    if len(counts) > n or len(targets) != 2 * edge_count or len(weights) != len(targets) * (step - 1):
        raise InputError(
            f"{path} declares {n:,} nodes and {edge_count:,} edges, but has {len(counts):,} lines with "
            f"{len(targets):,} neighbours. METIS lists each edge at both ends. Check that it is complete, or correct ",
            Parameter("format"),
            ".",
        )
    ends = np.stack([np.repeat(np.arange(len(counts)), counts), np.array(targets, int) - 1]).T
    edges = _create_numbered_edges(path, ends, n, weights if step == 2 else None, options)
    links = sp.csr_array((np.ones(len(ends)), tuple(ends.T)), (n, n))
    if (links != links.T).nnz:
        raise InputError(
            f"{path} lists an edge at only one end, which METIS does not. Correct ", Parameter("format"), "."
        )
    return edges


def read_dimacs(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the arcs or edges in the DIMACS file `path`, read with `options`. A fourth number is the weight."""
    ends, weights, counts = array("q"), array("d"), list[int]()
    for number, line in iterate_lines(path):
        # PACE's variant has no letter before an edge.
        kind, *cells = ["e"] * line[:1].isdigit() + line.split() or ["c"]
        try:
            if kind in ("a", "e") and counts and len(cells) in (2, 3):
                ends.extend((int(cells[0]) - 1, int(cells[1]) - 1))
                weights.append(float(cells[2]) if len(cells) == 3 else 1)
            elif kind == "p" and not counts and len(cells) == 3:
                counts = list(map(int, cells[1:]))
            elif kind[0] != "c" and kind != "n":
                raise ValueError(kind)
        except ValueError:
            _raise_line_error(
                path,
                number,
                "DIMACS",
                "one `p KIND NODES EDGES`, and then `a` or `e` with two nodes and an optional weight",
            )
    # Colouring instances count either edges or their ends.
    if not counts or counts[1] not in (len(weights), 2 * len(weights), len(weights) / 2):
        declared = f"declares {counts[1]:,} edges" if counts else "has no `p` line"
        raise InputError(f"{path} {declared}, but lists {len(weights):,} edges. Check that it is complete.")
    return _create_numbered_edges(path, np.array(ends, int).reshape(-1, 2), counts[0], weights, options)


def _create_numbered_edges(
    path: Path, ends: np.ndarray, n: int, weights: array | None, options: ReadOptions
) -> ListedEdges:
    """Return the edges `ends` with `weights` among `n` nodes of `path`, whose ids count from 1, read with `options`."""
    validate_node_count(n, len(ends), str(path))
    if ends.size and not 0 <= ends.min() <= ends.max() < n:
        raise InputError(f"{path} has edges to nodes outside 1 to {n:,}. Check its number of nodes.")
    return ListedEdges(
        ends, n, None if weights is None or options.weights == "none" else np.array(weights), np.arange(1, n + 1)
    )


def _raise_line_error(path: Path, number: int, format_name: str, expected: str) -> NoReturn:
    raise InputError(
        f"{path}, line {number}: {format_name} expects {expected}. Correct the line, or set ", Parameter("format"), "."
    )
