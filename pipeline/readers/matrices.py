"""Adjacency matrices in text: MatrixMarket, and dense blocks of numbers."""

__lazy_modules__ = ["pipeline.readers.node_ids", "pipeline.tables.bracketed_rows", "pipeline.tables.text_table"]

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.readers.arrays import list_entries
from pipeline.readers.edges import ListedEdges
from pipeline.readers.node_ids import number_declared_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.bracketed_rows import read_uncommented_text, split_bracketed_rows
from pipeline.tables.opening import create_plain_copy
from pipeline.tables.text_table import is_comment, is_number, iterate_lines, read_sample, split_cells


def read_matrix_market(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the entries of the MatrixMarket file `path`. Of `options`, only `weights="none"` has an effect."""
    # SciPy's reader crashes on an open file with a wrong header, and on a last line without a line break.
    with create_plain_copy(path) as copy:
        try:
            row_count, column_count, entry_count, layout, _, symmetry = scipy.io.mminfo(copy)
        except ValueError as error:
            raise InputError(
                f"{path} has no valid MatrixMarket banner and size line ({str(error).rstrip('.')}). If it lists edges "
                "below their counts, set ",
                Parameter("format", "counted"),
                ".",
            ) from error
        if row_count != column_count:
            raise InputError(f"{path} has shape {row_count, column_count}, but an adjacency matrix is square.")
        # An entry takes two bytes or more, and a symmetric array lists only a triangle.
        if entry_count > copy.stat().st_size * (2 if layout == "array" and symmetry != "general" else 0.5):
            raise InputError(f"{path} declares {entry_count:,} entries, more than it can hold. Correct its size line.")
        return list_entries(sp.coo_array(scipy.io.mmread(copy, spmatrix=False)), options)


def read_dense_matrix(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the entries of the square block of numbers in `path`, read with `options`.

    A first row and a first column may name the nodes.
    """
    sample, separator = read_sample(path)
    lines = (line for _, line in iterate_lines(path) if line.strip(",;| \t") and not is_comment(line))
    is_bracketed = "".join(sample[:1]).startswith("[")
    cell_rows = iter(
        split_bracketed_rows(path, read_uncommented_text(path))
        if is_bracketed
        else (split_cells(line, separator) for line in lines)
    )
    first_row, row_names, rows = next(cell_rows, []), [], []
    for name, *cells in cell_rows:
        row_names.append(name)
        rows.append(sp.csr_array(_parse_numbers(cells)[None]))
    if len({row.shape for row in rows}) > 1:
        raise InputError(f"The rows of {path} differ in length. An adjacency matrix has a number in every cell.")
    # All but the first row and column.
    inner = sp.vstack(rows) if rows else sp.csr_array((0, 0))
    is_corner_number = len(first_row) == inner.shape[1] + 1 and is_number(first_row[0])
    names: list[str] | None = None
    if inner.shape[0] == inner.shape[1] + 1 == len(first_row):
        names, matrix = first_row, sp.hstack([sp.csr_array(_parse_numbers(row_names)[:, None]), inner])
    elif inner.shape[0] != inner.shape[1] or len(first_row) - inner.shape[1] not in (0, 1):
        raise InputError(
            f"{path} has {len(rows) + 1:,} rows of {inner.shape[1] + 1:,} cells, but an adjacency matrix is square."
        )
    elif is_corner_number:
        lower_rows = [sp.hstack([sp.csr_array(_parse_numbers(row_names)[:, None]), inner])] if rows else []
        matrix = sp.vstack([sp.csr_array(_parse_numbers(first_row)[None]), *lower_rows])
    else:
        names, matrix = row_names, inner
        column_names = first_row[len(first_row) - len(rows) :]
        if set(column_names) == set(row_names) and len(set(row_names)) == len(rows):
            matrix = sp.csc_array(inner)[:, np.argsort(column_names)[np.argsort(np.argsort(row_names))]]
        elif column_names != [f"V{number}" for number in range(1, len(rows) + 1)]:  # R's default names
            raise InputError(f"The rows and the columns of {path} name different nodes. Give both the same names.")
    edges = list_entries(sp.coo_array(matrix), options)
    if names is None:
        return edges
    numbers, ids = number_declared_nodes(path, names)
    return replace(edges, ends=numbers[edges.ends], ids=ids)


def _parse_numbers(cells: list[str]) -> np.ndarray:
    return np.array([cell.replace(",", ".") for cell in cells], float)
