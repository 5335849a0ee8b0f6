"""Look up stores by graph and request."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pipeline.common.errors import StoreError
from pipeline.common.locations import get_stores_root
from pipeline.common.storage import CorruptDataError, StorageDirectory
from pipeline.solver.datatypes.request import Request
from pipeline.store.format import StoreAttributes
from pipeline.store.reader import Spectrum, Store

log = logging.getLogger(__name__)


class StoreKey(NamedTuple):
    """What identifies a store. `graph_name` is used only in its default path."""

    graph_name: str
    fingerprint: str
    request: Request


def format_store_name(name: str, fingerprint: str) -> str:
    """Return the start of a store's default name, from the graph's `name` and `fingerprint`."""
    return re.sub(r"[^\w-]+", "_", name.lower())[:60] + f"-{fingerprint[:12]}"


def get_default_location(key: StoreKey) -> StorageDirectory:
    """Return the directory under the stores root for the store of `key`."""
    request, defaults = key.request, Request(key.request.k)
    parts = [format_store_name(key.graph_name, key.fingerprint), f"k{request.k}"]
    parts += [f"top{request.k_top}"] * bool(request.k_top) + [f"tol{request.tol:g}"] * (request.tol != defaults.tol)
    parts += [f"seed{request.seed}"] * (request.seed != defaults.seed)
    parts += [request.operator] * (request.operator != defaults.operator)
    return StorageDirectory(get_stores_root()) / f"{'-'.join(parts)}.zarr"


def find_stores(fingerprint: str, extra_locations: Sequence[str] = ()) -> Iterator[Store]:
    """Yield the finished stores with `fingerprint` under the stores root and in `extra_locations`, smallest first."""
    root, candidates = StorageDirectory(get_stores_root()), []
    # A default name contains the fingerprint, so the stores of other graphs need not be opened.
    other_graph_pattern = re.compile(rf".*-(?!{fingerprint[:12]})[0-9a-f]{{12}}-k\d+[\w.-]*\.zarr")
    for url in [
        *(f"{root}/{name}" for name in root.list_sizes() if not other_graph_pattern.fullmatch(name)),
        *extra_locations,
    ]:
        try:
            attributes = StoreAttributes.read(StorageDirectory(url))
        except (StoreError, OSError):
            continue
        if attributes.graph["fingerprint"] == fingerprint:
            candidates.append((attributes.request.k + attributes.request.k_top, -attributes.tol, url))
    for *_, url in sorted(candidates):
        try:
            yield Store(url)
        except CorruptDataError as error:
            log.warning("Not using %s. %s", url, error)


def find_compatible_spectrum(
    key: StoreKey, any_seed: bool = False, verify_remote: bool = True, extra_locations: Sequence[str] = ()
) -> Spectrum | None:
    """Return the pairs of `key` from the smallest uncorrupted store that has them, or None.

    With `any_seed`, the store's seed may differ. `extra_locations` are searched too. Unless `verify_remote`, a remote
    store is not downloaded for the check, and its chunks are checked when they are read.
    """
    for store in find_stores(key.fingerprint, extra_locations):
        if (any_seed or store.attributes.request.seed == key.request.seed) and (
            spectrum := store.find_compatible_pairs(key.request)
        ):
            with suppress(CorruptDataError):
                if verify_remote or store.directory.is_local:
                    store.verify_checksums()
                return spectrum
    return None
