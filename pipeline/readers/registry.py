"""The formats of graph files, and the choice of a reader."""

# These readers load pandas, igraph or NetworkX.
__lazy_modules__ = [
    "pipeline.readers.attributed",
    "pipeline.readers.edge_list",
    "pipeline.readers.neighbour_lists",
    "pipeline.readers.typed_tables",
    "pipeline.tables.table",
]

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import InputError, Parameter
from pipeline.graphs.canonical import Graph
from pipeline.readers.arrays import read_array_graph
from pipeline.readers.attributed import read_gexf, read_gml, read_graphml, read_pajek
from pipeline.readers.edge_list import read_counted_edges, read_edge_list, read_konect
from pipeline.readers.edges import ListedEdges
from pipeline.readers.matrices import read_dense_matrix, read_matrix_market
from pipeline.readers.neighbour_lists import read_adjacency_list, read_dimacs, read_metis, read_sif
from pipeline.readers.options import FormatName, ReadOptions
from pipeline.readers.typed_tables import read_edge_index, read_parquet_edges, read_tuples
from pipeline.tables.compression import extract_member, get_content_suffix, is_archive, open_bytes
from pipeline.tables.opening import ARRAY_SUFFIXES, translate_read_errors
from pipeline.tables.table import Table

_SIGNATURE_BYTES = 1 << 16
# A list of lists, or a line that is one tuple.
_TUPLE_START = rb"""(?m)\s*(\[\s*[(\[]|[(\[{](?!\s*"[^"]*"\s*:|.*(\t|[)\]}][ ,;|]*[(\[{]))(?=.*,).*[)\]}],? *\r?$)"""
_XML_PROLOGUE = rb"(?s)\s*<(?:[?!].*?<)??"


class _Format(NamedTuple):
    """A file has this format if it begins with `signature`, or else if it has one of `suffixes`.

    `get_reader` defers the import of the reader's module.
    """

    get_reader: Callable[[], Callable[[Path, ReadOptions], ListedEdges]]
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None
    has_columns: bool = False


_FORMATS: dict[FormatName, _Format] = {
    "edgelist": _Format(lambda: read_edge_list, has_columns=True),
    "counted": _Format(lambda: read_counted_edges, has_columns=True),
    "konect": _Format(lambda: read_konect, (), rb"%\s*(sym|asym|bip)\s+\w", True),
    "tuples": _Format(lambda: read_tuples, (), _TUPLE_START, True),
    "edge-index": _Format(lambda: read_edge_index, has_columns=True),
    "parquet": _Format(lambda: read_parquet_edges, (".parquet", ".pq"), rb"PAR1\x15", True),
    "adjlist": _Format(lambda: read_adjacency_list, (".adjlist",)),
    "sif": _Format(lambda: read_sif, (".sif",)),
    "metis": _Format(lambda: read_metis, (".graph", ".metis")),
    "dimacs": _Format(lambda: read_dimacs, (".gr", ".dimacs", ".col", ".clq"), rb"(?:c.*\n|\s)*+p \w+ +\d+ +\d+\s"),
    "mtx": _Format(lambda: read_matrix_market, (".mtx",), rb"(?i)%%matrixmarket"),
    "matrix": _Format(lambda: read_dense_matrix),
    "arrays": _Format(lambda: read_array_graph, ARRAY_SUFFIXES),
    "graphml": _Format(lambda: read_graphml, (".graphml",), _XML_PROLOGUE + rb"graphml\b"),
    "gexf": _Format(lambda: read_gexf, (".gexf",), _XML_PROLOGUE + rb"gexf\b"),
    "gml": _Format(lambda: read_gml, (".gml",), rb"(?:(?:#|Creator |Version ).*\n|\s)*+graph\s*\["),
    "pajek": _Format(lambda: read_pajek, (".paj",), rb"(?i)(?:%.*\n|\s)*+\*(vertices|network)\b"),
}
_UNSUPPORTED_SIGNATURES = {
    "XML that is neither GraphML nor GEXF": rb"\s*<[?!]",
    "a JSON object": rb'\s*\{\s*"',
    "in Graphviz's DOT language": rb'\s*(strict\s+)?(di)?graph\s*("[^"]*"|\w*)\s*\{',
    "in the graph6 or sparse6 format": rb">>(graph|sparse)6<<",
    "in UCINET's DL format": rb"(?i)dl[\s,]+n[rc]?\s*=",
    "in the GDF or LEDA format": rb"nodedef>|LEDA\.GRAPH",
    "a pickle, which could run code": rb"\x80[\x02-\x05]",
}


class GraphFile(NamedTuple):
    """A graph, and the table of node attributes if its file has any."""

    graph: Graph
    node_table: "Table | None" = None


def read_graph_file(path: Path, options: ReadOptions) -> GraphFile:
    """Return the content of `path`, a file, an archive or a directory of Parquet parts, read with `options`."""
    with tempfile.TemporaryDirectory() as directory:
        with translate_read_errors(str(path), "Check that the archive is complete."):
            member = extract_member(path, options.member, Path(directory)) if is_archive(path) else None
        if options.member and not member:
            raise InputError(f"{path} is not a zip or tar archive. Remove ", Parameter("member"), ".")
        try:
            format_name, edges = _read_edges(member or path, options)
        except InputError as error:
            error.args = tuple(
                part.replace(f"{directory}/", f"{path}/") if isinstance(part, str) else part for part in error.args
            )
            raise
    graph, attributes = (
        edges.create_graph(path.name.split(".")[0] or "graph", path.name, format_name),
        edges.node_attributes,
    )
    if attributes is None or attributes.shape[1] < 2:
        return GraphFile(graph)
    return GraphFile(graph, Table(path, attributes.set_axis(range(1, len(attributes) + 1)), has_lines=False))


def _read_edges(path: Path, options: ReadOptions) -> tuple[FormatName, ListedEdges]:
    if path.is_dir() and not any(path.rglob("*.parquet")):
        raise InputError(f"{path} is a directory without Parquet parts. Name the graph's file, or a data set.")
    name = "parquet" if path.is_dir() else options.format or detect_format(path)
    if (options.source or options.target or options.bipartite) and not _FORMATS[name].has_columns:
        raise InputError(
            f"{path} is read in the format {name}, which has no columns to choose or to keep apart. If it is a table "
            "of edges, set ",
            Parameter("format", "edgelist"),
            ".",
        )
    with translate_read_errors(f"{path} in the format {name}", "Correct the file, or set ", Parameter("format"), "."):
        return name, _FORMATS[name].get_reader()(path, options)


def detect_format(path: Path) -> FormatName:
    """Return the format that the first line or the ending of the file `path` declares, or else "edgelist"."""
    remedy = "Check that it is complete, and that its ending is right."
    with translate_read_errors(str(path), remedy), open_bytes(path) as file:
        start = file.read(_SIGNATURE_BYTES).removeprefix(b"\xef\xbb\xbf")
    names = [name for name, entry in _FORMATS.items() if entry.signature and re.match(entry.signature, start)]
    names += [name for name, entry in _FORMATS.items() if get_content_suffix(path) in entry.suffixes]
    for description, signature in () if names else _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {description}, and cannot be read. Save it as an edge list or as GraphML.")
    return names[0] if names else "edgelist"
