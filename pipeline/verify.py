"""Verify a store against the graph that it holds: checksums, residuals, orthogonality and completeness."""

__lazy_modules__ = [
    "pipeline.common.storage",
    "pipeline.compute.audit",
    "pipeline.reporting.summary",
    "pipeline.store.collection_store",
    "pipeline.store.format",
    "pipeline.store.reader",
]

import argparse

from pipeline.cli import add_resource_options, run_command
from pipeline.common.start_up import defer_numpy_extras
from pipeline.common.storage import StorageDirectory
from pipeline.compute.audit import audit_collection, audit_store
from pipeline.reporting.summary import describe_graph, describe_spectrum
from pipeline.store.collection_store import CollectionStore
from pipeline.store.format import COLLECTION_FORMAT, has_format_marker
from pipeline.store.reader import Store


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m pipeline.verify", description=__doc__, allow_abbrev=False)
    parser.add_argument("store", metavar="STORE")
    add_resource_options(parser)
    arguments = parser.parse_args(argv)
    defer_numpy_extras()
    if has_format_marker(directory := StorageDirectory(arguments.store), COLLECTION_FORMAT):
        findings = audit_collection(CollectionStore(directory))
    else:
        store = Store(directory)
        print(f"{describe_graph(store.read_graph())}\n{describe_spectrum(store.select_all())}", flush=True)
        findings = audit_store(store, arguments.memory, arguments.device)
    for finding in findings:
        print(f"ok: {finding}", flush=True)
    print("The store meets all guarantees.")


if __name__ == "__main__":
    run_command(main)
