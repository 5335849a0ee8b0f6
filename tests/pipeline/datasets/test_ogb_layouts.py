"""OGB's large data sets, as small generated files that OGB's own loader reads too."""

import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from benchmarks.generated import OGB_SPLITS, generate_graph, write_ogb_data_set
from pipeline.datasets.registry import get_data_set
from pipeline.node_data.datatypes import encode_split
from pipeline.node_data.labels import UNLABELLED

NODE_COUNT = 400


@pytest.mark.slow
@pytest.mark.parametrize("name", OGB_SPLITS)
def test_a_data_set_reads_as_in_ogbs_loader(name, monkeypatch):
    # OGB would ask a server for its latest version through this package.
    monkeypatch.setitem(sys.modules, "outdated", None)
    loaders, rng = pytest.importorskip("ogb.nodeproppred.dataset"), np.random.default_rng(0)
    labels = rng.integers(2, size=(NODE_COUNT, 112)) if name == "proteins" else np.arange(NODE_COUNT) % 47
    labels = np.where(rng.random(NODE_COUNT) < 0.5, labels, np.nan) if name == "papers100M" else labels
    write_ogb_data_set(Path("data"), name, generate_graph(NODE_COUNT), rng.random((NODE_COUNT, 5), np.float32), labels)
    Path(f"data/ogbn_{name}/processed").mkdir()

    data_set = get_data_set(f"ogbn-{name}")
    graph, nodes = data_set.load_graph(Path("data")), data_set.load_node_data(Path("data"))
    expected = loaders.NodePropPredDataset(f"ogbn-{name}", "data")
    links = sp.coo_array(
        (np.ones(expected.graph["edge_index"].shape[1]), expected.graph["edge_index"]), (NODE_COUNT,) * 2
    )
    np.testing.assert_array_equal(graph.adjacency.toarray(), (links + links.T).toarray() > 0)
    np.testing.assert_array_equal(nodes.labels.values, np.nan_to_num(expected.labels, nan=UNLABELLED).squeeze())
    features = expected.graph["node_feat"]
    np.testing.assert_allclose(nodes.features, np.zeros((NODE_COUNT, 0)) if features is None else features, rtol=1e-6)
    for part, split_nodes in encode_split(nodes.splits[0]).items():
        np.testing.assert_array_equal(split_nodes, expected.get_idx_split()[part])
