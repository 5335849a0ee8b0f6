"""Opening users' files."""

__lazy_modules__ = ["scipy.io"]

import codecs
import csv
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.io import loadmat, matlab

from pipeline.common.errors import InputError, Parameter, SpectraError
from pipeline.common.resources import get_memory_limit
from pipeline.common.text import format_size
from pipeline.tables.compression import ARCHIVE_ERRORS, open_bytes

ARRAY_SUFFIXES = (".mat", ".npz", ".npy")
_PICKLED_BENCHMARK_NAMES = ("idx_to_", "metadata", "node_names", "attr_names", "class_names", "attr_text")
_READ_ERRORS = (
    OSError, EOFError, ValueError, LookupError, OverflowError, NotImplementedError, TypeError,
    csv.Error, zlib.error, RecursionError, *ARCHIVE_ERRORS,
)  # fmt: skip


@contextmanager
def translate_read_errors(description: str, *remedy: str | Parameter) -> Iterator[None]:
    """Turn a parser's exception into an InputError that names the file `description` and gives `remedy`."""
    try:
        yield
    except SpectraError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{description} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (*_READ_ERRORS, matlab.MatReadError) as error:
        raise InputError(f"Could not read {description}: {str(error).strip().rstrip('.')}. ", *remedy) from error


def is_parquet(path: Path) -> bool:
    """Return whether `path` has the ending of a Parquet file."""
    return path.suffix.lower() in (".parquet", ".pq")


def is_array_file(path: Path) -> bool:
    """Return whether `path` has the ending of an array file."""
    return path.suffix.lower() in ARRAY_SUFFIXES


@contextmanager
def create_plain_copy(path: Path) -> Iterator[Path]:
    """Yield a temporary copy of the text file `path`: decompressed, without a byte order mark, and ending a line."""
    with tempfile.TemporaryDirectory() as directory:
        with open_bytes(path) as source, (copy := Path(directory, "plain")).open("wb") as target:
            target.write(source.read(3).removeprefix(codecs.BOM_UTF8))
            while block := source.read(1 << 20):
                if b"\0" in block:
                    raise InputError(f"{path} is not UTF-8 text (it has a zero byte). Save it as UTF-8.")
                target.write(block)
            target.write(b"\n")
        yield copy


def read_arrays(path: Path) -> dict[str, Any]:
    """Return the arrays in `path` by name. A single array is called `array`. Pickled arrays are refused."""
    if path.suffix.lower() == ".mat":
        variables = loadmat(path, simplify_cells=True, spmatrix=False)
        # SuiteSparse keeps its matrix in `Problem.A`.
        return {
            name: value for name, value in (variables | variables.get("Problem", {})).items() if hasattr(value, "shape")
        }
    if isinstance(content := np.load(path), np.ndarray):
        return {"array": content}
    with content:
        if (size := sum(entry.file_size for entry in content.zip.infolist())) > get_memory_limit():
            raise InputError(f"{path} expands to {format_size(size)}, which is more than this machine's memory.")
        if {"format", "shape", "data"} <= set(content):
            return {"array": sp.load_npz(path)}
        # The GNN benchmarks keep pickled names beside their CSR parts.
        return {name: content[name] for name in content if not name.startswith(_PICKLED_BENCHMARK_NAMES)}


def find_array_name(arrays: dict[str, Any], names: Iterable[str]) -> str | None:
    """Return the key of `arrays` that matches the first of `names`, ignoring case and underscores, or None."""
    keys = {name.lower().replace("_", ""): name for name in arrays}
    return next((keys[key] for name in names if (key := name.lower().replace("_", "")) in keys), None)


def find_array(arrays: dict[str, Any], names: Iterable[str]) -> Any:
    """Return the one of `arrays` that `find_array_name` finds for `names`, or None."""
    return None if (name := find_array_name(arrays, names)) is None else arrays[name]
