"""From the ids that a file spells to node numbers."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.common.errors import InputError
from pipeline.readers.integer_ids import number_integers
from pipeline.tables.ids import INTEGER_PATTERN, PADDED_INTEGER_PATTERN, parse_integer_id

log = logging.getLogger(__name__)


def number_nodes(path: Path, columns: Sequence[pd.Series]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the node numbers for each of `columns` in `path`, and the sorted ids: integers if all are, or names."""
    if all(column.dtype == np.int64 for column in columns):
        return number_integers([column.to_numpy() for column in columns])
    # Hashing is most of the time of reading a large file, and it releases the GIL.
    with ThreadPoolExecutor() as pool:
        codes, spellings = zip(*pool.map(pd.factorize, columns), strict=True)
    numbers, ids = _number_spellings(path, pd.concat([pd.Series(part).astype(str) for part in spellings]))
    parts = np.split(numbers.astype(np.int32), np.cumsum(list(map(len, spellings)))[:-1])
    return [part[column_codes] for part, column_codes in zip(parts, codes, strict=True)], ids


def _number_spellings(path: Path, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    codes, spellings = pd.factorize(cells)
    names = pd.Series(spellings).astype(str).str.strip()
    is_integer = names.head(100).str.fullmatch(INTEGER_PATTERN).all() and names.str.fullmatch(INTEGER_PATTERN).all()
    if is_integer and names.str.fullmatch(PADDED_INTEGER_PATTERN).any():
        ids = pd.Index(sorted(set(names), key=lambda name: (parse_integer_id(path, name), name)))
        return ids.get_indexer(names)[codes], ids.to_numpy(object)
    if is_integer and len(names):
        unique, indices = np.unique(
            np.array([parse_integer_id(path, text) for text in names], object), return_inverse=True
        )
        fits_int64 = unique[0] >= -(2**63) and unique[-1] < 2**63
        return indices[codes], unique.astype(np.int64) if fits_int64 else unique.astype(str).astype(object)
    # An accent can be saved as one character or as two.
    is_ascii = names.str.isascii().all()
    indices, ids = pd.factorize(names if is_ascii else names.str.normalize("NFC"), sort=True)
    folded_ids = ids.str.lower() if is_ascii else ids.str.normalize("NFKC").str.casefold()
    if not folded_ids.equals(ids) and len(variants := ids[folded_ids.duplicated()]):
        log.warning("%s: ids that differ only in letter case, as %r does, are different nodes.", path.name, variants[0])
    return indices[codes], ids.to_numpy(object)


def number_declared_nodes(path: Path, names: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the node numbers of the `names` that `path` declares, which must differ, and the sorted ids."""
    numbers, ids = _number_spellings(path, pd.Series(names, dtype=str))
    if len(ids) < len(names):
        repeated = names[int(pd.Index(numbers).duplicated().argmax())]
        raise InputError(f"{path} declares the node {repeated!r} twice, in some spelling. Give each its own id.")
    return numbers, ids
