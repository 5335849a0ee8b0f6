"""Compute the smallest and largest eigenpairs of a graph's Laplacian into a Zarr store.

For a collection of small graphs, it computes all eigenpairs of each.
"""

__lazy_modules__ = [
    "pipeline.common.resources",
    "pipeline.compute.collection_job",
    "pipeline.compute.spectrum_job",
    "pipeline.datasets.loading",
    "pipeline.graphs.collection",
    "pipeline.reporting.summary",
    "pipeline.solver.datatypes.request",
]

import argparse
import logging
import time

from pipeline.cli import add_data_root, add_resource_options, parse_positive_integer, run_command
from pipeline.common.defaults import DEFAULT_OPERATOR, DEFAULT_TOL, LAPLACIAN_NAMES
from pipeline.common.errors import InputError
from pipeline.common.resources import Resources
from pipeline.common.start_up import defer_numpy_extras
from pipeline.common.text import format_size
from pipeline.compute.collection_job import CollectionJob, validate_collection_operator
from pipeline.compute.spectrum_job import SpectrumJob, describe_plan
from pipeline.datasets.loading import load_graph_or_collection
from pipeline.graphs.collection import GraphCollection
from pipeline.readers.options import FORMAT_NAMES, ReadOptions
from pipeline.reporting.summary import describe_graph, describe_spectrum
from pipeline.solver.datatypes.request import create_request

log = logging.getLogger("pipeline")


def _parse_pair_count(text: str) -> int | str:
    try:
        return "all" if text.lower() == "all" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither an integer nor 'all'") from None


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of this command's flags."""
    parser = argparse.ArgumentParser(prog="python -m pipeline.spectra", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--graph",
        required=True,
        metavar="NAME|FILE",
        help="a data set, or a graph file or archive",
    )
    add("--k", type=_parse_pair_count, default=0, metavar="K|all", help="the number of smallest eigenpairs")
    add("--k-top", type=int, default=0, metavar="T", help="the number of largest eigenpairs")
    add("--operator", choices=LAPLACIAN_NAMES, default=DEFAULT_OPERATOR, help="the Laplacian (default: %(default)s)")
    add("--out", metavar="STORE", help="where to write (default: under $SPECFORMER_STORES, or ./spectra)")
    add("--overwrite", action="store_true", help="recompute, and replace a finished store at the output location")
    add("--tol", type=float, default=DEFAULT_TOL, help="the largest residual (default: %(default)g)")
    add("--seed", type=int, default=0, metavar="S", help="the seed of the random start vectors (default: 0)")
    add_resource_options(parser)
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--workers", type=parse_positive_integer, metavar="N", help="solve the slices in N processes on this machine"
    )
    add_exclusive("--scheduler", metavar="ADDRESS", help="solve the slices on a running Dask cluster")
    add_data_root(parser)
    add("--format", choices=FORMAT_NAMES, metavar="NAME", help="the file's format, if it declares none: %(choices)s")
    add("--member", metavar="FILE", help="the file to read from a zip or tar archive")
    add("--source", metavar="COLUMN", help="the column of each edge's first node, by name or number")
    add("--target", metavar="COLUMN", help="the column of each edge's second node")
    add("--bipartite", action="store_true", help="a source and a target with the same id are different nodes")
    add("--weights", metavar="COLUMN|none", help="an edge list's weight column, by name or number")
    add("--header", action=argparse.BooleanOptionalAction, help="whether an edge list's first row names its columns")
    add("--graph-id", metavar="COLUMN", help="read the edge table as a collection, with its graphs' ids in this column")
    add("--smiles", metavar="COLUMN", help="read the file as a table of molecules, with their SMILES in this column")
    add("--dry-run", action="store_true", help="print the plan and its estimates, and stop")
    return parser


def main(argv: list[str] | None = None) -> None:
    """Run the command with the arguments `argv`, by default those of the process."""
    arguments, started = create_parser().parse_args(argv), time.perf_counter()
    defer_numpy_extras()
    graph = load_graph_or_collection(
        arguments.graph, arguments.data_root, ReadOptions.from_attributes(arguments), arguments.smiles
    )
    if isinstance(graph, GraphCollection):
        _run_collection(graph, arguments)
        return
    request = create_request(graph.n, arguments.k, arguments.k_top, arguments.tol, arguments.seed, arguments.operator)
    resources = Resources(arguments.memory, arguments.device, arguments.workers, arguments.scheduler)
    job = SpectrumJob(graph, request, resources, arguments.out, arguments.overwrite)
    if spectrum := job.find_existing_spectrum():
        print(f"Already computed.\n{describe_spectrum(spectrum)}")
        return
    log.info("%s", describe_graph(graph))
    if arguments.dry_run:
        print(f"{describe_plan(job.create_plan())}\nStore: {job.destination.directory}")
    else:
        spectrum = job.run()
        print(f"Computed in {time.perf_counter() - started:,.1f} s.\n{describe_spectrum(spectrum)}")


def _run_collection(collection: GraphCollection, arguments: argparse.Namespace) -> None:
    if arguments.k not in (0, "all") or arguments.k_top:
        raise InputError("Each graph of a collection is decomposed in full. Use --k all, or leave it out.")
    validate_collection_operator(arguments.operator)
    log.info("%s", collection)
    started = time.perf_counter()
    job = CollectionJob(collection, Resources(arguments.memory, arguments.device), arguments.out, arguments.overwrite)
    if job.find_existing_store():
        print("Already computed.")
    elif arguments.dry_run:
        print(f"Plan: up to {format_size(job.memory)} of memory, for a store of {format_size(job.store_bytes)}.")
    else:
        job.run()
        print(f"Computed in {time.perf_counter() - started:,.1f} s after loading.")
    print(f"Store: {job.directory}")


if __name__ == "__main__":
    run_command(main)
