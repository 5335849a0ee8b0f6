"""Readers for the raw files of the named data sets, in the directories where PyG and OGB keep them.

Those libraries' own loaders are not used. They write beside the data, need the features to give the edges, drop
self-loops, take seconds to import, and (OGB) may prompt or delete. The tests check these readers against PyG's.
"""

__lazy_modules__ = ["scipy.io"]

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.io import loadmat

from pipeline.datasets.restricted_pickle import load_arrays
from pipeline.graphs.canonical import Graph, create_graph_from_edges
from pipeline.node_data.datatypes import SPLIT_NAMES, NodeData, Split
from pipeline.node_data.labels import UNLABELLED, Labels

PLANETOID_NODE_PARTS = ("allx", "tx", "ally", "ty", "y", "test.index")


def _create_graph_from_pairs(edges: np.ndarray, n: int) -> Graph:
    return create_graph_from_edges(edges[:, 0], edges[:, 1], n)


def _create_unweighted_graph(matrix: sp.csr_array | np.ndarray) -> Graph:
    return create_graph_from_edges(*matrix.nonzero(), matrix.shape[0])  # type: ignore[call-arg]


def _read_csv(path: Path, dtype: type) -> np.ndarray:
    return np.loadtxt(path, dtype, delimiter=",", ndmin=2)


def _create_split_from_masks(*masks: np.ndarray) -> Split:
    return Split(*map(np.flatnonzero, masks))


def read_ogb_graph(files: dict[str, Path]) -> Graph:
    """Return the graph in OGB's CSV or binary `files`."""
    if "data" in files:
        with np.load(files["data"]) as arrays:
            return _create_graph_from_pairs(arrays["edge_index"].T, int(arrays["num_nodes_list"][0]))
    return _create_graph_from_pairs(_read_csv(files["edge"], np.int32), _read_csv(files["num-node-list"], int).item())


def read_ogb_nodes(files: dict[str, Path]) -> NodeData:
    """Return the features, labels and split in OGB's `files`."""
    split = Split(*(_read_csv(files[part], int).ravel() for part in SPLIT_NAMES))
    if "data" in files:
        features, labels = np.load(files["data"])["node_feat"], np.load(files["node-label"])["node_label"]
    else:
        labels = _read_csv(files["node-label"], np.float32)
        features = _read_csv(files["node-feat"], np.float32) if "node-feat" in files else np.zeros((len(labels), 0))
    if labels.shape[1] > 1:
        return NodeData(features, Labels.create_numbered(labels, "multilabel"), [split])
    return NodeData(
        features, Labels.create_numbered(np.nan_to_num(labels.ravel(), nan=UNLABELLED).astype(int)), [split]
    )


def read_planetoid_graph(files: dict[str, Path]) -> Graph:
    """Return the graph in Planetoid's `files`."""
    neighbours = load_arrays(files["graph"])
    return _create_graph_from_pairs(
        np.array([(node, other) for node in neighbours for other in neighbours[node]]), len(neighbours)
    )


def read_planetoid_nodes(files: dict[str, Path]) -> NodeData:
    """Return the features, labels and public split in Planetoid's `files`."""
    known_features, test, known_labels, test_labels, train = (
        load_arrays(files[part]) for part in PLANETOID_NODE_PARTS[:5]
    )
    test_nodes = np.loadtxt(files["test.index"], int)
    nodes = np.concatenate([np.arange(known_features.shape[0]), test_nodes])
    # Citeseer lists no row for 15 of its nodes. Published results count them as class 0, with no features.
    scatter = sp.csr_array((np.ones(len(nodes), np.float32), (nodes, np.arange(len(nodes)))))
    labels = (scatter @ np.vstack([known_labels, test_labels])).argmax(axis=1)
    split = Split(np.arange(len(train)), len(train) + np.arange(500), np.sort(test_nodes))
    return NodeData(
        sp.csr_array(scatter @ sp.vstack([known_features, test]), dtype=np.float32),
        Labels.create_numbered(labels),
        [split],
    )


def read_matlab_graph(files: dict[str, Path]) -> Graph:
    """Return the unweighted graph of the variable A in `files`."""
    return _create_unweighted_graph(loadmat(files["data"], spmatrix=False, variable_names=["A"])["A"])


def read_facebook_nodes(files: dict[str, Path]) -> NodeData:
    """Return the node data in Facebook100 `files`. The label is gender, and the other attributes are one-hot."""
    table = loadmat(files["data"], spmatrix=False, variable_names=["local_info"])["local_info"].astype(int)
    codes = [np.unique(column, return_inverse=True)[1] for column in np.delete(table, 1, axis=1).T]
    ones, rows = np.ones(len(table), np.float32), np.arange(len(table))
    features = sp.csr_array(sp.hstack([sp.csr_array((ones, (rows, code))) for code in codes]))
    published_splits = load_arrays(files["splits"]) if "splits" in files else []
    splits = [Split(*(np.asarray(split[part]) for part in SPLIT_NAMES)) for split in published_splits]
    return NodeData(features, Labels.create_numbered(table[:, 1] - 1), splits)


def _read_gnn_benchmark_matrix(path: Path, name: str) -> sp.csr_array:
    with np.load(path) as arrays:
        data, indices, indptr, shape = (arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr", "shape"))
    return sp.csr_array((data, indices, indptr), shape=shape)


def read_gnn_benchmark_graph(files: dict[str, Path]) -> Graph:
    """Return the co-purchase or co-author graph in `files`."""
    return _create_unweighted_graph(_read_gnn_benchmark_matrix(files["data"], "adj"))


def read_gnn_benchmark_nodes(files: dict[str, Path]) -> NodeData:
    """Return the features and labels in the co-purchase or co-author `files`. As in PyG, word counts become 1."""
    labels = Labels.create_numbered(np.load(files["data"])["labels"].astype(int))
    return NodeData(_read_gnn_benchmark_matrix(files["data"], "attr").sign(), labels)


def read_fixed_split(files: dict[str, Path]) -> Split:
    """Return the split in `files`, which have an array of node numbers for each part."""
    with np.load(files["split"]) as arrays:
        return Split(*(arrays[part] for part in SPLIT_NAMES))


def read_geom_gcn_graph(files: dict[str, Path]) -> Graph:
    """Return the graph in Geom-GCN's `files`."""
    edges = np.loadtxt(files["edges"], int, skiprows=1)
    return _create_graph_from_pairs(edges, int(edges.max()) + 1)


def read_geom_gcn_nodes(files: dict[str, Path]) -> NodeData:
    """Return the features, labels and splits in Geom-GCN's `files`."""
    header, *lines = (line.split("\t") for line in files["nodes"].read_text().splitlines())
    lines.sort(key=lambda line: int(line[0]))
    if "feature_amount" in header[1]:
        # Actor lists the positions of its ones.
        ones = [(int(node), int(word)) for node, words, _ in lines for word in set(words.split(","))]
        features = sp.csr_array((np.ones(len(ones), np.float32), tuple(np.array(ones).T)))
    else:
        features = sp.csr_array(np.loadtxt([line[1] for line in lines], np.float32, delimiter=","))
    masks = [np.load(path) for name, path in files.items() if name.startswith("split")]
    splits = [_create_split_from_masks(mask["train_mask"], mask["val_mask"], mask["test_mask"]) for mask in masks]
    return NodeData(features, Labels.create_numbered(np.array([int(line[2]) for line in lines])), splits)


def read_image_grid_nodes(files: dict[str, Path]) -> NodeData:
    """Return a feature column for each image in `files`. The pixels that are scored are marked as labelled."""
    arrays = loadmat(files["data"], spmatrix=False, variable_names=["F", "mask"])
    return NodeData(arrays["F"], Labels.create_numbered(np.where(arrays["mask"].ravel(), 0, UNLABELLED)))


def read_platonov_graph(files: dict[str, Path]) -> Graph:
    """Return the graph in the `files` of Platonov et al."""
    with np.load(files["data"]) as arrays:
        return _create_graph_from_pairs(arrays["edges"], len(arrays["node_labels"]))


def read_platonov_nodes(files: dict[str, Path]) -> NodeData:
    """Return the features, labels and splits in the `files` of Platonov et al."""
    with np.load(files["data"]) as arrays:
        splits = list(map(_create_split_from_masks, arrays["train_masks"], arrays["val_masks"], arrays["test_masks"]))
        return NodeData(sp.csr_array(arrays["node_features"]), Labels.create_numbered(arrays["node_labels"]), splits)
