"""Integer node ids, as tables spell them."""

import re
from pathlib import Path

from pipeline.common.errors import InputError

INTEGER_PATTERN = r"[+-]?\d+([.,]0+)?|\d(\.\d+)?[eE]\+\d{1,2}"
PADDED_INTEGER_PATTERN = r"0\d+"


def parse_integer_id(path: Path, text: str) -> int:
    """Return the id that `text` in the file `path` spells. `text` matches `INTEGER_PATTERN`."""
    if "e" not in text.lower():
        return int(re.split("[.,]", text)[0])
    # NumPy's savetxt writes every digit, and R uses an exponent only where that is exact and shorter. A spreadsheet
    # rounds digits away, and writes a capital E.
    digits, exponent = text.lower().split("e+")
    is_exact = len(digits) - 2 >= int(exponent) or ("e" in text and len(text) <= int(exponent))
    if not is_exact or not float(text).is_integer() or float(text) > 2**53:
        raise InputError(f"{path}: the id {text} has lost digits, or is not an integer. Export the ids as text.")
    return int(float(text))
