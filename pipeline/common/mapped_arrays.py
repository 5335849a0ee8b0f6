"""Arrays in temporary files, which occupy memory only while they are read."""

import mmap
import tempfile
from pathlib import Path

import numpy as np


def move_to_disk(array: np.ndarray, directory: Path | None = None) -> np.memmap:
    """Return a copy of the non-empty `array` in `directory`, by default $TMPDIR.

    The file has no name, so even a killed process leaves nothing.
    """
    with tempfile.TemporaryFile(dir=directory) as file:
        file.write(np.ascontiguousarray(array).data)
        file.flush()
        return np.memmap(file, array.dtype, "r+", shape=array.shape)


def release_pages(array: np.memmap) -> None:
    """Unmap the pages of `array`, from `move_to_disk`, that have been read. They count as this process's memory."""
    assert isinstance(array.base, mmap.mmap)
    array.base.madvise(mmap.MADV_DONTNEED)
