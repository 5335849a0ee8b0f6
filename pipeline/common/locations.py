"""The directories of data sets, stores and downloads."""

import os
import re
from pathlib import Path


def is_url(location: str | Path) -> bool:
    """Return whether `location` starts with a scheme, as s3://bucket does. Anything else is a local path."""
    return re.match(r"[A-Za-z][\w+.:-]*://", str(location)) is not None


def get_data_root(directory: str | Path | None = None) -> Path:
    """Return `directory` if it is given, and otherwise $SPECFORMER_DATA or ./data."""
    return Path(directory or os.environ.get("SPECFORMER_DATA") or "data").expanduser()


def get_stores_root() -> str:
    """Return $SPECFORMER_STORES or ./spectra: a directory, or a URL such as s3://bucket/prefix."""
    return os.path.expanduser(os.environ.get("SPECFORMER_STORES") or "spectra")


def get_download_cache() -> Path:
    """Return the directory for downloads when the data root is read-only."""
    root = get_stores_root()
    return Path("spectra" if is_url(root) else root) / "downloads"
