"""An output file that is replaced or deleted only while it has the content that this project wrote."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from pipeline.common.errors import InputError, Parameter
from pipeline.common.storage import StorageDirectory

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class OutputFile:
    """The file at `path`, whose SHA-256 is kept in a hidden file beside it.

    `is_version_1` says that it is part of a run or a job of format version 1, which kept no checksums.
    """

    path: Path
    is_version_1: bool = False

    @property
    def _checksum_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.sha256")

    def is_unchanged(self) -> bool:
        """Return whether the file exists, and is as this project wrote it."""
        if not self.path.is_file() or not self._checksum_path.is_file():
            return self.path.is_file() and self.is_version_1
        return self._compute_digest() in self._checksum_path.read_bytes().split()

    def validate_replaceable(self) -> None:
        """Raise InputError if writing would replace someone else's content."""
        if self.path.exists() and not self.is_unchanged():
            raise InputError(
                f"{self.path} exists, and was edited or not written by this command. Move it, or choose another ",
                Parameter("output_location"),
                ".",
            )

    def write_content(self, content: bytes) -> None:
        """Atomically replace the file with `content`."""
        self.copy_stream(io.BytesIO(content))

    def copy_stream(self, stream: io.BytesIO | io.BufferedRandom) -> None:
        """Atomically replace the file with all of `stream`."""
        self.validate_replaceable()
        stream.seek(0)
        directory, digests = (
            StorageDirectory(self.path.parent),
            [hashlib.file_digest(stream, "sha256").hexdigest().encode()],
        )
        # The previous digest stays valid, in case the process is killed between the two writes.
        digests += [self._compute_digest()] if self.path.exists() else []
        directory.write(self._checksum_path.name, b"\n".join(digests))
        stream.seek(0)
        directory.write_parts(self.path.name, iter(lambda: stream.read(_BLOCK_BYTES), b""))

    def remove_if_unchanged(self) -> None:
        """Delete the file, unless it has been edited."""
        if self.is_unchanged():
            self.path.unlink()
            self._checksum_path.unlink(missing_ok=True)

    def _compute_digest(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()
