"""Formatting of sizes and of users' text, for messages and spreadsheets."""

import re

_FORMULA = re.compile(r"(?!-?\d+(\.\d+)?$)[=+@\t\r-]")


def escape_formula(cell: str) -> str:
    """Return `cell`, with a leading quote if a spreadsheet could run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def format_name_list(names: list[str], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, separated by commas, with an ellipsis if there are more."""
    return ", ".join(map(str, names[:max_count])) + ", …" * (len(names) > max_count)


def format_size(byte_count: float) -> str:
    """Return `byte_count` as text in MB or GB."""
    return f"{byte_count / 1e9:,.2f} GB" if byte_count >= 1e8 else f"{byte_count / 1e6:.1f} MB"
