"""Read the public data sets that are published as pickles, without executing code from them."""

import collections
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy._core import multiarray

from pipeline.common.errors import InputError

_STORAGES = {"Char": "i1", "Byte": "u1", "Short": "<i2", "Int": "<i4", "Long": "<i8", "Float": "<f4", "Double": "<f8"}


class _Tensor:
    """A pickled PyTorch tensor, decoded on demand and without PyTorch."""

    def __init__(
        self, storage: bytes, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
    ) -> None:
        self._storage, self._offset, self._shape, self._strides = storage, offset, shape, strides

    def to_array(self) -> np.ndarray:
        """Return the tensor as a NumPy array."""
        # Five pickles, of which the fourth gives the type, then a count, then the numbers.
        file = io.BytesIO(self._storage)
        dtype = np.dtype([_RestrictedUnpickler(file).load() for _ in range(5)][3])
        strides = [stride * dtype.itemsize for stride in self._strides]
        return np.ndarray(self._shape, dtype, self._storage, file.tell() + 8 + self._offset * dtype.itemsize, strides)


# Looked up by name alone, since the modules have moved between versions. Nothing is ever imported.
_ALLOWED_GLOBALS = {
    "_reconstruct": multiarray._reconstruct,
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "csr_matrix": sp.csr_matrix,
    "defaultdict": collections.defaultdict,
    "list": list,
    "OrderedDict": dict,
    "_load_from_bytes": bytes,
    "_rebuild_tensor_v2": _Tensor,
    **{f"{name}Storage": dtype for name, dtype in _STORAGES.items()},
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it references {module}.{name}, and only arrays are read")
        return _ALLOWED_GLOBALS[name]

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]


def load_arrays(path: Path) -> Any:
    """Return the arrays, lists and dictionaries in `path`, a pickle or an .npy file of objects."""
    with path.open("rb") as file:
        if path.suffix == ".npy":
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
        try:
            return _RestrictedUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{path} is not the published file: {error}. Delete it to download it again.") from error
