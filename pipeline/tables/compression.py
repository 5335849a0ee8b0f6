"""Compressed files and archives, with a limit on how far they expand."""

import io
import lzma
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NoReturn

import fsspec.compression
import fsspec.utils

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list

# Real tables expand about five times.
MAX_EXPANSION, EXPANSION_ALLOWANCE_BYTES = 100, 1 << 26
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError)
_MAX_MEMBER_COUNT = 10_000


class _LimitedReader(io.RawIOBase):
    """Reads `expanded`, and stops once it is too large for the bytes consumed from the file `compressed` at `path`."""

    def __init__(self, path: Path, compressed: IO[bytes], expanded: IO[bytes]) -> None:
        self._path, self._compressed, self._expanded = path, compressed, expanded
        self._start, self._byte_count = compressed.tell(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._expanded.read(min(len(buffer), 1 << 20))
        buffer[: len(content)] = content
        self._byte_count += len(content)
        if self._byte_count > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * (self._compressed.tell() - self._start):
            raise InputError(
                f"{self._path} expands to more than {EXPANSION_ALLOWANCE_BYTES >> 20} MiB plus {MAX_EXPANSION} times "
                "its size, which is the limit. If that is right, unpack it first."
            )
        return len(content)


def is_tar(path: Path) -> bool:
    """Return whether `path` has the ending of a tar archive."""
    return ".tar" in [suffix.lower() for suffix in path.suffixes[-2:]] or path.suffix.lower() == ".tgz"


def is_archive(path: Path) -> bool:
    """Return whether `path` has the ending of a zip or tar archive."""
    return path.suffix.lower() == ".zip" or is_tar(path)


def get_content_suffix(path: Path) -> str:
    """Return the ending of `path` in lower case, without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path).suffix.lower()


@contextmanager
def open_bytes(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """Yield a binary file for `path`, decompressed if its ending names a compression.

    Of a zip archive, it is the file `member`, by default the only one.
    """
    with path.open("rb") as file:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                name = _choose_member(path, archive.namelist(), member)
                if archive.getinfo(name).flag_bits & 1:
                    raise InputError(f"{path} is encrypted. Unpack it first.")
                with archive.open(name) as expanded:
                    yield io.BufferedReader(_LimitedReader(path, file, expanded))
        elif codec := "gzip" if path.suffix.lower() == ".tgz" else fsspec.utils.infer_compression(path.name):
            with fsspec.compression.compr[codec](file, mode="rb") as expanded:
                yield io.BufferedReader(_LimitedReader(path, file, expanded))
        else:
            yield file


def extract_member(path: Path, member: str | None, directory: Path) -> Path:
    """Copy the file `member` of the archive `path`, by default its only file, into `directory`, and return the copy."""
    if not is_tar(path):
        with zipfile.ZipFile(path) as archive:
            name = _choose_member(path, archive.namelist(), member)
        with open_bytes(path, name) as content:
            return _copy_member(content, name, directory)
    name = _choose_member(path, [entry.name for entry, _ in _iterate_tar_files(path)], member)
    for entry, tar in _iterate_tar_files(path):
        if entry.name == name and (tar_content := tar.extractfile(entry)):
            return _copy_member(tar_content, name, directory)
    raise InputError(f"{path} changed while it was read. Run the command again.")


def _iterate_tar_files(path: Path) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    with open_bytes(path) as file, tarfile.open(fileobj=file, mode="r|") as tar:
        for index, entry in enumerate(tar):
            if index >= _MAX_MEMBER_COUNT:
                raise InputError(f"{path} has more than {_MAX_MEMBER_COUNT:,} members, which is the limit. Unpack it.")
            # A sparse member expands without being read.
            if entry.isfile() and not entry.issparse():
                yield entry, tar


def _copy_member(content: IO[bytes], name: str, directory: Path) -> Path:
    with (target := directory / PurePosixPath(name).name).open("wb") as file:
        shutil.copyfileobj(content, file)
    return target


def _choose_member(path: Path, names: list[str], member: str | None) -> str:
    # macOS adds hidden files to each archive.
    names = [name for name in names if not name.endswith("/") and PurePosixPath(name).name[:1] not in (".", "")]
    matches = [name for name in names if member in (None, name, PurePosixPath(name).name)]
    if len(matches) != 1:
        _raise_member_error(path, names)
    return matches[0]


def _raise_member_error(path: Path, names: list[str]) -> NoReturn:
    raise InputError(
        f"{path} holds {len(names)} files ({format_name_list(names)}). If one is the whole graph, name it with ",
        Parameter("member"),
        ". Otherwise extract the file to read, or join the parts.",
    )
