"""Readers for the raw files of the molecule data sets, in the directories where PyG and OGB keep them."""

__lazy_modules__ = ["pandas"]

from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.datasets.restricted_pickle import load_arrays
from pipeline.graph_collections.molecules import Molecules
from pipeline.graphs.collection import GraphCollection, compute_offsets
from pipeline.node_data.datatypes import SPLIT_NAMES, Split
from pipeline.node_data.labels import Labels

ZINC_PARTS = ("train", "val", "test")
OGB_FILES = ("edge", "edge-feat", "node-feat", "graph-label", "num-edge-list", "num-node-list")
_ZINC_ATOMS, _ZINC_BONDS = (28,), (3,)


def read_zinc(name: str, files: dict[str, Path]) -> Molecules:
    """Return the subset of 12,000 molecules in `files`, as the collection `name`. Bond type 0 means no bond."""
    records, counts = [], []
    for part in ZINC_PARTS:
        all_records, subset = (
            load_arrays(files[f"{part}.pickle"]),
            files[f"{part}.index"].read_text().strip(",\n").split(","),
        )
        records += [all_records[int(number)] for number in subset]
        counts.append(len(subset))
    atoms, types = ([record[key].to_array() for record in records] for key in ("atom_type", "bond_type"))
    edges = [np.argwhere(np.triu(matrix, 1)) for matrix in types]
    bonds = np.concatenate([matrix[tuple(pairs.T)] for matrix, pairs in zip(types, edges, strict=True)]) - 1
    targets = np.array([record["logP_SA_cycle_normalized"].to_array().item() for record in records])
    return Molecules(
        GraphCollection(name, np.array(list(map(len, atoms))), np.array(list(map(len, edges))), np.concatenate(edges)),
        np.concatenate(atoms)[:, None],
        bonds[:, None],
        np.arange(len(records)),
        Labels("regression", targets[:, None], ["logP_SA_cycle_normalized"]),
        [Split(*np.split(np.arange(len(records)), compute_offsets(np.array(counts))[1:3]))],
        _ZINC_ATOMS,
        _ZINC_BONDS,
    )


def read_ogb_molecules(name: str, files: dict[str, Path]) -> Molecules:
    """Return the collection `name` in OGB's `files`, where each bond is listed once and a missing label is empty."""

    def read_csv(key: str, dtype: type = np.int32) -> np.ndarray:
        return pd.read_csv(files[key], header=None, dtype=dtype, skip_blank_lines=False).to_numpy()

    graphs = GraphCollection(
        name, read_csv("num-node-list").ravel(), read_csv("num-edge-list").ravel(), read_csv("edge")
    )
    labels = Labels.create_numbered(read_csv("graph-label", np.float32), "multilabel")
    split = Split(*(read_csv(part).ravel() for part in SPLIT_NAMES))
    return Molecules(
        graphs,
        read_csv("node-feat", np.int16),
        read_csv("edge-feat", np.int16),
        np.arange(len(graphs)),
        labels,
        [split],
    )
