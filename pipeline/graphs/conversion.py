"""The canonical form of other libraries' graphs. None of those libraries is imported."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from pipeline.common.errors import InputError
from pipeline.graphs.canonical import Graph, create_graph_from_edges, create_graph_from_matrix


def convert_to_graph(graph: Any) -> Graph:
    """Return the canonical form of `graph`, with its nodes in their order.

    It is an adjacency matrix (an array or a tensor, dense or sparse), a PyG `Data`, or a NetworkX or igraph graph.
    """
    libraries = {base.__module__.partition(".")[0] for base in type(graph).__mro__}
    if sp.issparse(graph) or isinstance(graph, np.ndarray):
        return create_graph_from_matrix(graph)
    if "networkx" in libraries:
        weights = [weight for *_, weight in graph.edges(data="weight", default=1)]
        return _create_graph(list_networkx_edges(graph).T, len(graph), weights)
    if "igraph" in libraries:
        weights = graph.es["weight"] if graph.is_weighted() else [None] * graph.ecount()
        return _create_graph(list_igraph_edges(graph).T, graph.vcount(), [1 if w is None else w for w in weights])
    if "torch" in libraries and hasattr(graph, "to_sparse_coo"):
        if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
            raise InputError(f"The tensor has shape {tuple(graph.shape)}, but an adjacency matrix is square.")
        entries = graph.detach().cpu().to_sparse_coo().coalesce()
        return _create_graph(entries.indices().numpy(), len(graph), entries.values().double().numpy())
    if getattr(graph, "edge_index", None) is None:
        raise InputError(
            "A graph is an adjacency matrix, a PyG Data with edge_index, or a NetworkX or igraph graph, not a "
            f"{type(graph).__name__}."
        )
    return create_graph_from_edges(*graph.edge_index.cpu().numpy(), graph.num_nodes, read_pyg_weights(graph))  # type: ignore[call-arg,misc]


def read_pyg_weights(data: Any) -> np.ndarray:
    """Return the `edge_weight` of the PyG graph `data`, of shape (E,) or (E, 1), or ones if it has none."""
    edge_count, weights = data.edge_index.shape[1], getattr(data, "edge_weight", None)
    if weights is None:
        return np.ones(edge_count)
    if tuple(weights.shape) not in ((edge_count,), (edge_count, 1)):
        raise InputError(
            f"edge_weight has shape {tuple(weights.shape)}. It needs one number for each of {edge_count:,} edges."
        )
    return weights.detach().cpu().double().numpy().ravel()


def list_networkx_edges(graph: Any) -> np.ndarray:
    """Return the two node numbers of each edge of the NetworkX `graph`."""
    indices = {node: index for index, node in enumerate(graph)}
    return np.array([(indices[source], indices[target]) for source, target in graph.edges()], int).reshape(-1, 2)


def list_igraph_edges(graph: Any) -> np.ndarray:
    """Return the two node numbers of each edge of the igraph `graph`."""
    return np.array(graph.get_edgelist(), int).reshape(-1, 2)


def _create_graph(ends: np.ndarray, n: int, weights: Any) -> Graph:
    return create_graph_from_edges(ends[0], ends[1], n, np.asarray(weights))
