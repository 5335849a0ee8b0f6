"""Formats with named attributes on nodes and edges: GraphML, GEXF, GML and Pajek, through igraph and NetworkX."""

__lazy_modules__ = ["igraph", "networkx"]

import html
import mmap
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import igraph
import networkx
import numpy as np
import pandas as pd

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.graphs.canonical import validate_node_count
from pipeline.graphs.conversion import list_igraph_edges, list_networkx_edges
from pipeline.readers.edge_layout import WEIGHT_COLUMN
from pipeline.readers.edges import ListedEdges
from pipeline.readers.node_ids import number_declared_nodes
from pipeline.readers.options import ReadOptions
from pipeline.tables.opening import create_plain_copy
from pipeline.tables.text_table import normalise_column_name

# What a parser would skip, or expand without limit.
_UNSUPPORTED_XML = {
    rb"<!ENTITY": "declares XML entities, which can expand without limit. Remove its DOCTYPE",
    rb"<hyperedge\b": "has hyperedges. Replace them by edges",
    rb"(?s)<graph[\s>].*<graph[\s>]": "holds several or nested graphs. Save one graph in each file",
}


class _AttributedGraph(NamedTuple):
    """`nodes` has a row for each node number in `ends`, and `edges` one for each edge."""

    ends: np.ndarray
    nodes: pd.DataFrame
    edges: pd.DataFrame


def read_graphml(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges and node attributes of the GraphML file `path`, read with `options`."""
    with _open_copy(path, _UNSUPPORTED_XML) as (copy, content):
        keys = re.findall(rb"<key\b[^>]*>", content)
        names = [re.findall(rb"""\b(?:for|attr\.name)=["']([^"']*)""", key) for key in keys]
        # NetworkX declares an attribute once for each type of its values, which igraph rejects.
        is_for_igraph = len(set(map(frozenset, names))) == len(names) and not any(b"id" in name for name in names)
        graph = (
            _parse_with_igraph(igraph.Graph.Read_GraphML, copy)
            if is_for_igraph
            else _parse_with_networkx(networkx.read_graphml, copy)
        )
    # igraph writes the ids n0, n1 and so on.
    has_generated_ids = (
        "id" in graph.nodes and graph.nodes["id"].eq([f"n{index}" for index in range(len(graph.nodes))]).all()
    )
    return _list_edges(path, graph, ["name", "id"] if has_generated_ids else ["id"], options)


def read_gexf(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges and node attributes of the GEXF file `path`, read with `options`."""
    with _open_copy(path, _UNSUPPORTED_XML) as (copy, _):
        graph = _parse_with_networkx(networkx.read_gexf, copy)
    # NetworkX labels each node with its id.
    if "label" in graph.nodes and graph.nodes["label"].eq(graph.nodes["id"]).all():
        del graph.nodes["label"]
    return _list_edges(path, graph, ["id"], options)


def read_gml(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges and node attributes of the GML file `path`, read with `options`."""
    unsupported = {rb"(?ms)^\s*graph\s*\[.*^graph\s*\[": "holds several graphs. Save one graph in each file"}
    with _open_copy(path, unsupported) as (copy, _):
        graph = _parse_with_igraph(igraph.Graph.Read_GML, copy)
    # igraph leaves numeric character references as they are.
    for name, column in graph.nodes.select_dtypes("str").items():
        graph.nodes[name] = column.str.replace(r"&#\w+;", lambda match: html.unescape(match[0]), regex=True)
    return _list_edges(path, graph, ["name", "label", "id"], options)


def read_pajek(path: Path, options: ReadOptions) -> ListedEdges:
    """Return the edges of the Pajek file `path`, read with `options`. Without names, its nodes count from 1."""
    with _open_copy(path, {}) as (copy, content):
        counts = [int(count) for count in re.findall(rb"(?i)\*vertices\s+(\d+)", content)]
        validate_node_count(max(counts, default=1), len(content), str(path))
        graph = _parse_with_igraph(igraph.Graph.Read_Pajek, copy)
    nodes = graph.nodes.filter(["name"]).assign(id=range(1, len(graph.nodes) + 1))
    return _list_edges(path, graph._replace(nodes=nodes), ["name", "id"], options)


@contextmanager
def _open_copy(path: Path, unsupported: dict[bytes, str]) -> Iterator[tuple[str, mmap.mmap]]:
    """Yield the name and the bytes of a plain copy of `path`, unless it matches a pattern of `unsupported`."""
    with (
        create_plain_copy(path) as copy,
        copy.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        for pattern, description in unsupported.items():
            if re.search(pattern, content):
                raise InputError(f"{path} {description}.")
        yield str(copy), content


def _parse_with_igraph(parse: Callable[[str], Any], file_name: str) -> _AttributedGraph:
    try:
        # Its warnings are about drawing attributes that it skips.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            graph = parse(file_name)
    except igraph.InternalError as error:
        raise ValueError(re.sub(r"^Error at \S+ ", "", str(error))) from error
    nodes, edges = (
        pd.DataFrame({name: sequence[name] for name in sequence.attributes()}, range(len(sequence))).replace("", None)
        for sequence in (graph.vs, graph.es)
    )
    return _AttributedGraph(list_igraph_edges(graph), nodes, edges)


def _parse_with_networkx(parse: Callable[[str], Any], file_name: str) -> _AttributedGraph:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about keys without a type
            graph = parse(file_name)
    except (networkx.NetworkXError, SyntaxError, AttributeError) as error:
        raise ValueError(str(error)) from error
    node_defaults, edge_defaults = (graph.graph.get(key) or {} for key in ("node_default", "edge_default"))
    nodes = pd.DataFrame([node_defaults | values | {"id": node} for node, values in graph.nodes(data=True)])
    edges = pd.DataFrame([edge_defaults | values for *_, values in graph.edges(data=True)])
    # Positions, colours and time spans are nested.
    return _AttributedGraph(
        list_networkx_edges(graph), nodes.drop(columns=["viz", "spells", "parents"], errors="ignore"), edges
    )


def _list_edges(path: Path, graph: _AttributedGraph, id_names: list[str], options: ReadOptions) -> ListedEdges:
    """Return `graph` from `path`, read with `options`. Its ids are the first of `id_names` that tells nodes apart."""
    nodes = graph.nodes
    validate_node_count(len(nodes), len(nodes), str(path))
    id_name = next(
        (name for name in id_names if name in nodes and nodes[name].is_unique and not nodes[name].hasnans), None
    )
    if id_name is None:
        raise InputError(f"The nodes of {path} have missing or repeated ids. Give each its own.")
    is_whole = nodes[id_name].dtype.kind == "f" and not (nodes[id_name] % 1).any()
    numbers, ids = number_declared_nodes(path, nodes[id_name].astype(int if is_whole else object).tolist())
    attributes = nodes.drop(columns=[id_name, "id"], errors="ignore")
    attributes.insert(0, "id", ids[numbers])
    weight_name = _find_weight_attribute(path, list(graph.edges), options.weights)
    # As in NetworkX and Pajek, an edge without a weight has the weight 1.
    weights = None if weight_name is None else pd.to_numeric(graph.edges[weight_name]).fillna(1).to_numpy(float)
    columns = f"ids in {id_name}; " + ("no weights" if weight_name is None else f"weights in {weight_name}")
    return ListedEdges(numbers[graph.ends], len(ids), weights, ids, columns, attributes)


def _find_weight_attribute(path: Path, names: list[str], choice: str | None) -> str | None:
    if choice is None:
        return next((name for name in names if WEIGHT_COLUMN.fullmatch(normalise_column_name(name))), None)
    if choice != "none" and choice not in names:
        raise InputError(
            f"The edges of {path} have no attribute {choice!r}. Set ",
            Parameter("weights"),
            f" to one of {format_name_list([*names, 'none'], 20)}.",
        )
    return None if choice == "none" else choice
