"""Find a data set's files under the data root, and download the missing ones."""

__lazy_modules__ = ["pooch"]

import os
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pooch

from pipeline.common.errors import InputError, Parameter
from pipeline.common.locations import get_download_cache
from pipeline.datasets.checksums import SHA256_BY_PATH

RETRY_COUNT = 2
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    """A file's `path` under the data root, and its source: `url`, or the entry `member` of the zip file there.

    With `extracts_all`, the rest of the zip file's top directory is extracted too, into that of `path`.
    """

    path: str
    url: str
    member: str | None = None
    extracts_all: bool = False


def fetch_files(
    name: str, files: dict[str, RemoteFile], root: Path, related_files: list[RemoteFile]
) -> dict[str, Path]:
    """Return the local path of each of `files` of the data set `name`, downloading those that `root` lacks.

    `related_files` are extracted too if they are in an archive that has to be downloaded.
    """

    def find_local_path(file: RemoteFile) -> Path | None:
        return next((base / file.path for base in (root, get_download_cache()) if (base / file.path).is_file()), None)

    missing = [file for file in files.values() if not find_local_path(file)]
    try:
        for url in dict.fromkeys(file.url for file in missing):
            requested_files = [
                file for file in dict.fromkeys(missing + related_files) if file.url == url and not find_local_path(file)
            ]
            _download_files(
                url, requested_files, root if _is_writable(root / requested_files[0].path) else get_download_cache()
            )
    except (OSError, ValueError, zipfile.BadZipFile, KeyError) as error:
        locations = "".join(
            f"\n  {root / file.path}\n    from {file.url}" + (f" (inside it: {file.member})" if file.member else "")
            for file in missing
            if not find_local_path(file)
        )
        raise InputError(
            f"{name} lacks files that could not be downloaded ({error}). Put them at the paths below, or point ",
            Parameter("data_root"),
            f" or SPECFORMER_DATA at a directory that has them:{locations}",
        ) from error
    return {key: path for key, file in files.items() if (path := find_local_path(file))}


def _is_writable(path: Path) -> bool:
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    # The superuser may write anywhere, but a directory without write bits is meant to be left alone.
    return os.access(directory, os.W_OK) and bool(directory.stat().st_mode & 0o222)


def _download_files(url: str, files: list[RemoteFile], root: Path) -> None:
    """Download `url` and move the `files` that it provides to their paths under `root`."""
    for file in files:
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
    # A file gets its final name only when it is complete, so an interrupted download is never read as data.
    with tempfile.TemporaryDirectory(dir=(root / files[0].path).parent, prefix=".download") as temporary_directory:
        name, members = Path(files[0].path).name, [file.member for file in files if file.member]
        registry = {name: None if members else SHA256_BY_PATH.get(files[0].path)}
        pooch.create(temporary_directory, "", registry=registry, urls={name: url}, retry_if_failed=RETRY_COUNT).fetch(
            name,
            pooch.Unzip(None if files[0].extracts_all else members, "members") if members else None,
            pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 20, timeout=_TIMEOUT_SECONDS),
        )
        for file in files:
            Path(temporary_directory, f"members/{file.member}" if file.member else name).replace(root / file.path)
        if files[0].extracts_all:
            source = Path(temporary_directory, "members", Path(members[0]).parts[0])
            for path in list(source.rglob("*")):
                destination = root / Path(files[0].path).parts[0] / path.relative_to(source)
                if path.is_file() and not destination.exists():
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(destination)
