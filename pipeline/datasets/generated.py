"""The built-in graph of the demo."""

from functools import cache

import numpy as np

from pipeline.graphs.canonical import Graph, create_graph_from_edges
from pipeline.node_data.datatypes import NodeData
from pipeline.node_data.labels import Labels

_NODE_COUNT, _COMMUNITY_COUNT, _CLASS_COUNT, _FEATURE_COUNT, _EDGES_PER_NODE = 20_000, 200, 8, 32, 6


@cache
def generate_demo() -> tuple[Graph, NodeData]:
    """Return a graph with communities of 100 nodes, and its node data.

    Each community has one class. The features are too noisy to predict the class without the graph.
    """
    # The legacy generator's stream is frozen, so the graph is the same under every NumPy.
    rng = np.random.RandomState(0)
    size = _NODE_COUNT // _COMMUNITY_COUNT
    sources = np.repeat(np.arange(_NODE_COUNT), _EDGES_PER_NODE)
    inside = sources // size * size + (sources + rng.randint(1, size, len(sources))) % size
    targets = np.where(rng.rand(len(sources)) < 0.75, inside, rng.randint(_NODE_COUNT, size=len(sources)))
    labels = np.repeat(rng.randint(_CLASS_COUNT, size=_COMMUNITY_COUNT), size)
    features = 0.12 * rng.randn(_CLASS_COUNT, _FEATURE_COUNT)[labels] + rng.randn(_NODE_COUNT, _FEATURE_COUNT)
    return create_graph_from_edges(sources, targets, _NODE_COUNT), NodeData(
        features.astype(np.float32), Labels.create_numbered(labels)
    )
