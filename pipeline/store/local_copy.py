"""A local copy of a remote store, for readers that make many passes over it."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import InputError, Parameter, StoreError
from pipeline.common.lease import WriterLease
from pipeline.common.storage import StorageDirectory, compute_checksum
from pipeline.common.text import format_size
from pipeline.store.format import ROOT_FILE, is_store_finished
from pipeline.store.reader import Store

log = logging.getLogger(__name__)


def ensure_local_copy(store: Store) -> Store:
    """Return a copy of `store` under $TMPDIR. It is downloaded only if no earlier reader left one."""
    root = Path(tempfile.gettempdir(), f"specformer-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise InputError(f"{root} belongs to another user. Point TMPDIR at a directory of your own.")
    remote, root_content = store.directory, store.directory.read(ROOT_FILE)
    name = f"{store.attributes.graph['fingerprint'][:16]}-{compute_checksum(root_content):08x}"
    copy = StorageDirectory(root / f"{name}.zarr")
    with WriterLease(StorageDirectory(root / f"{name}.lease")):
        if is_store_finished(copy.url):
            with suppress(StoreError):
                (local := Store(copy)).verify_checksums()
                return local
            copy.remove()
        sizes = {path.removeprefix(f"{remote.path}/"): size for path, size in remote.fs.du(remote.path, False).items()}
        missing = [name for name in sizes if name != ROOT_FILE and not Path(copy.path, name).exists()]
        if (required_bytes := sum(sizes[name] for name in missing)) > (free_bytes := copy.get_free_bytes()):
            raise InputError(
                f"A local copy of {remote} needs {format_size(required_bytes)}, but {root} has "
                f"{format_size(free_bytes)} free. "
                "Point TMPDIR at a larger disk, or raise ",
                Parameter("memory"),
                " so that the eigenvectors fit.",
            )
        log.info("Copying %s to %s.", remote, copy)
        for name in missing:
            copy.write(name, remote.read(name), durable=False)
        copy.write(ROOT_FILE, root_content)
    return Store(copy)
