"""A directory on a disk or in object storage, with the kinds of file that a store needs."""

import json
import mmap
import os
import shutil
import sys
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import fsspec
import google_crc32c
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from pipeline.common.errors import StoreError
from pipeline.common.locations import is_url

# The latest thread that `start_sync` started for each directory.
_sync_threads: dict[str, threading.Thread] = {}


class CorruptDataError(StoreError):
    """A stored file is missing, or differs from what was written."""


def compute_checksum(data: np.ndarray | bytes) -> int:
    """Return the CRC-32C of `data`."""
    return google_crc32c.value(data if isinstance(data, bytes) else data.reshape(-1).view(np.uint8))


class StorageDirectory:
    """The directory at `location`, a path or an fsspec URL. It need not exist."""

    path: str

    def __init__(self, location: str | Path) -> None:
        try:
            # fsspec would read `a::b` as a chain of file systems, and `file:a` as a URL.
            self.fs, self.path = (
                fsspec.url_to_fs(str(location))
                if is_url(location)
                else (LocalFileSystem(), os.path.abspath(os.path.expanduser(location)))
            )
        except (ImportError, ValueError) as error:
            raise StoreError(
                f"Cannot reach {location}: {error}. Check the address; S3 needs pip install '.[s3]'."
            ) from error
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self._verified_files: dict[str, tuple[int, ...] | None] = {}
        # Absolute, so that a worker in another directory finds it.
        self.url: str = self.path if self.is_local else str(location).rstrip("/")

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "StorageDirectory":
        return StorageDirectory(f"{self.url}/{name}")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return StorageDirectory, (self.url,)

    def list_sizes(self) -> dict[str, int]:
        """Return the size of each entry by its name. A missing directory has no entries."""
        self.fs.invalidate_cache()
        try:
            entries = self.fs.ls(self.path, detail=True)
        except FileNotFoundError:
            return {}
        # S3's consoles create a directory as an empty object whose key ends with a slash.
        return {name: entry["size"] for entry in entries if (name := entry["name"].rsplit("/", 1)[-1])}

    def remove(self, name: str = "") -> None:
        """Delete the entry `name`, or by default the whole directory, if it exists."""
        # NFS cannot remove a directory in which a file is open.
        for synced_path, thread in list(_sync_threads.items()):
            if synced_path.startswith(self.path):
                thread.join()
                _sync_threads.pop(synced_path, None)
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError):
            # fsspec's `rm` would expand any ?, * or [ in a local path, and delete what they match.
            if self.is_local and (path := Path(self.path, name)).is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif self.is_local:
                path.unlink()
            elif self.fs.isfile(f"{self.path}/{name}"):
                self.fs.rm_file(f"{self.path}/{name}")
            elif files := self.fs.find(f"{self.path}/{name}"):
                self.fs.rm(files)

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        return self.fs.cat_file(f"{self.path}/{name}")

    def write(self, name: str, *parts: Any, durable: bool = True) -> None:
        """Atomically write `parts` to the file `name`. Unless `durable`, call `sync` before relying on the file."""
        self.write_parts(name, parts, durable)

    def write_parts(self, name: str, parts: Iterable[Any], durable: bool = True) -> None:
        """Do `write` with `name`, `parts` and `durable`. A local file takes one of the parts at a time."""
        if not self.is_local:
            self.fs.pipe_file(f"{self.path}/{name}", b"".join(parts))
            return
        path = Path(self.path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial_path.open("wb") as file:
                file.writelines(parts)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)

    def create_exclusively(self, name: str, content: bytes) -> bool:
        """Create the file `name` with `content`, unless it exists. Returns whether this call created it."""
        path = f"{self.path}/{name}"
        try:
            if self.is_local:
                os.makedirs(self.path, exist_ok=True)
            with self.fs.open(path, "xb") as file:
                file.write(content)
        except OSError as error:
            # Locally, the previous writer may be removing the directory.
            if self.is_local and isinstance(error, (FileExistsError, FileNotFoundError)):
                return False
            # S3 returns 412 if the file exists, and 409 if another request is creating it.
            status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
            if not self.is_local and (status in (409, 412) or name in self.list_sizes()):
                return False
            raise
        return True

    def validate_exclusive_creation(self) -> None:
        """Raise StoreError on Windows, or unless remote storage refuses to create the same file twice."""
        if sys.platform == "win32":
            # Windows can neither sync a directory nor replace a file that is open.
            raise StoreError("Stores and runs cannot be written on Windows. Use Linux, macOS or WSL.")
        if self.is_local:
            return
        name, cause = f"probe-{uuid.uuid4().hex}", "it created one file twice"
        # An unconditional write comes first, so that a missing bucket or bad credentials get their own error.
        self.write(f"{name}-access", b"probe")
        try:
            if self.create_exclusively(name, b"probe") and not self.create_exclusively(name, b"probe"):
                return
        except Exception as error:
            cause = str(error)
        finally:
            self.remove(name)
            self.remove(f"{name}-access")
        raise StoreError(
            f"The server or client of {self} does not support conditional writes ({cause}), so concurrent writers "
            "could corrupt the store. Upgrade the client with pip install '.[s3]', use a server that supports "
            "If-None-Match, or write to a disk."
        )

    def sync(self) -> None:
        """Flush all files below a local directory to the disk."""
        for directory, _, names in os.walk(self.path) if self.is_local else ():
            for path in [*(os.path.join(directory, name) for name in names), directory]:
                with suppress(FileNotFoundError):
                    descriptor = os.open(path, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    def start_sync(self, evicts: bool = False) -> None:
        """Start `sync` in the background, so that the disk works while the processor does.

        If it `evicts`, the directory's files then leave the page cache.
        """

        previous_thread = _sync_threads.get(self.path)

        def sync_and_evict() -> None:
            if previous_thread:
                previous_thread.join()
            # A caller that relies on the files calls `sync` itself, and gets the error there.
            with suppress(OSError):
                self.sync()
                for name in self.list_sizes() if evicts else ():
                    self.evict_from_cache(name)

        if self.is_local:
            (thread := threading.Thread(target=sync_and_evict, daemon=True)).start()
            _sync_threads[self.path] = thread

    def write_record(self, name: str, record: Any, durable: bool = True) -> None:
        """Write `record` to the file `name`, as JSON with a checksum. `durable` is that of `write`."""
        self.write(
            name,
            json.dumps({"crc32c": compute_checksum(json.dumps(record).encode()), "record": record}).encode(),
            durable=durable,
        )

    def read_record(self, name: str) -> Any:
        """Return the record in the file `name`, or None if it is missing or corrupt."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            content = json.loads(self.read(name))
            if content["crc32c"] == compute_checksum(json.dumps(content["record"]).encode()):
                return content["record"]
        return None

    def write_chunk(self, name: str, array: np.ndarray, durable: bool = False) -> int:
        """Write the bytes of `array` and their CRC-32C to the file `name`, and return the checksum.

        Zarr's `bytes` and `crc32c` codecs read this layout. `durable` is that of `write`.
        """
        array = np.ascontiguousarray(array)
        crc = compute_checksum(array)
        self.write(name, array.reshape(-1).view(np.uint8).data, crc.to_bytes(4, "little"), durable=durable)
        return crc

    def read_chunk(self, name: str, shape: tuple[int, ...], dtype: np.dtype, crc: int) -> np.ndarray:
        """Return the file `name` as a read-only array of `shape` and `dtype`, after checking it against `crc`.

        A local file is memory-mapped, and is checked again only if it has changed.
        """
        size, file_state = shape[0] * shape[1] * dtype.itemsize, None
        try:
            if self.is_local:
                with open(f"{self.path}/{name}", "rb") as file:
                    status = os.fstat(file.fileno())
                    file_state = crc, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
                    data: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                data = self.read(name)
        except (FileNotFoundError, ValueError) as error:
            raise CorruptDataError(f"{self}/{name} is missing or empty.") from error
        if len(data) != size + 4:
            raise CorruptDataError(f"{self}/{name} has {len(data):,} bytes instead of {size + 4:,}.")
        chunk = np.frombuffer(data, dtype, shape[0] * shape[1]).reshape(shape)
        if file_state is None or self._verified_files.get(name) != file_state:
            if not crc == compute_checksum(chunk) == int.from_bytes(data[size:], "little"):
                raise CorruptDataError(f"{self}/{name} does not match its checksum.")
            self._verified_files[name] = file_state
        return chunk

    def prefetch_file(self, name: str) -> None:
        """Ask the operating system to load the local file `name` in the background."""
        self._advise_kernel(name, "POSIX_FADV_WILLNEED")

    def evict_from_cache(self, name: str) -> None:
        """Let the operating system drop the synced local file `name` from its page cache."""
        self._advise_kernel(name, "POSIX_FADV_DONTNEED")

    def _advise_kernel(self, name: str, advice: str) -> None:
        if self.is_local and hasattr(os, advice):
            with suppress(OSError), open(f"{self.path}/{name}", "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, getattr(os, advice))

    def get_free_bytes(self) -> float:
        """Return the free space of the directory's disk, or infinity for object storage."""
        if not self.is_local:
            return np.inf
        path = Path(self.path)
        return shutil.disk_usage(next(directory for directory in (path, *path.parents) if directory.exists())).free
