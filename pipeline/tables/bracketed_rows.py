"""Rows of unquoted cells in brackets, as Python, NumPy and JSON print them."""

import re
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.tables.text_table import iterate_lines

_ROW = re.compile(r"[(\[{]([^()\[\]{}]*)[)\]}]")


def read_uncommented_text(path: Path) -> str:
    """Return the text of `path`, without empty lines and comments."""
    return "\n".join(line for _, line in iterate_lines(path) if line.strip() and not line.startswith("#")).strip()


def split_bracketed_rows(path: Path, text: str) -> list[list[str]]:
    """Return the cells inside each innermost pair of brackets in `text`, which is from `path`."""
    if (rest := _ROW.sub("", text).strip("[], \t\n")) or "..." in text:
        raise InputError(
            f"{path} has {rest[:40] or '...'!r} beside its rows in brackets. Save all rows, and only those."
        )
    return [[cell.strip() for cell in row.split("," if "," in row else None)] for row in _ROW.findall(text)]
