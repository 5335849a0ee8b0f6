"""The resources of a computation, and the machine's memory limits."""

__lazy_modules__ = ["dask.utils"]

import ctypes
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from dask.utils import parse_bytes

from pipeline.common.errors import InputError, Parameter

if TYPE_CHECKING:
    from distributed import Client

# The fraction of the machine's memory that a computation uses by default.
_DEFAULT_MEMORY_FRACTION = 0.6
# Python with its libraries, and Numba's compiler on a first run.
INTERPRETER_BYTES = 330e6


@dataclass(frozen=True)
class Resources:
    """Where a computation runs, and its limits. None of this is part of a store's identity.

    `workers` on this machine share `memory`. With a `scheduler`, or with `is_pending_in_queue`, `memory` is the limit
    of each worker, and `workers` is the number to plan for.
    """

    memory: str | float | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: "str | Client | None" = None
    # The bytes of `memory` that the caller is using.
    reserved_bytes: float = 0
    is_pending_in_queue: bool = False
    # Whether the planner may choose dense `eigh` for components that are not small.
    allow_dense: bool = True
    # The size limit of one stored chunk of eigenvectors.
    max_chunk_bytes: int = 32 << 20


def parse_size(size: str | float) -> int:
    """Return the bytes in `size`, a number or text such as "6GB" or "512 MiB"."""
    try:
        byte_count = parse_bytes(size)
    except (ValueError, OverflowError):
        byte_count = 0
    if byte_count < 1e6:
        raise InputError(
            Parameter("memory", size), " is not a size of 1 MB or more. Write it with a unit, as in 6GB or 800MB."
        )
    return byte_count


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the lowest limit that a cgroup or Slurm sets for this process."""
    limits = [psutil.virtual_memory().total]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes << 20)
    memberships = Path("/proc/self/cgroup")
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for directory in (group, *group.parents):
            for file in (directory / "memory.max", "memory" / directory / "memory.limit_in_bytes"):
                path = "/sys/fs/cgroup" / file
                if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)


def resolve_memory_budget(requested: str | float | None) -> int:
    """Return the `requested` size in bytes.

    The default depends on the total memory and not on the free memory, so that the same command makes the same plan.
    """
    return int(_DEFAULT_MEMORY_FRACTION * get_memory_limit()) if requested is None else parse_size(requested)


def measure_resident_bytes() -> int:
    """Return the resident memory of this process, after glibc has returned its freed memory to the system."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
    return psutil.Process().memory_info().rss


def keep_freed_memory(max_block_bytes: float = 32 << 20) -> None:
    """Make glibc keep freed blocks of up to `max_block_bytes`: at most 32 MiB, or infinity.

    By default it returns each large temporary to the system, and the next one is then page-faulted in again.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        unlimited = max_block_bytes == math.inf
        trim_threshold, mmap_threshold, max_mappings = -1, -3, -4
        libc.mallopt(trim_threshold, 2**31 - 1 if unlimited else 96 << 20)
        libc.mallopt(mmap_threshold, int(min(max_block_bytes, 32 << 20)))
        libc.mallopt(max_mappings, 0 if unlimited else 1 << 16)
