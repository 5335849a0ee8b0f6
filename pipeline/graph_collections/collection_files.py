"""A user's collection of any graphs: the choice of its reader, and the encoding of its features."""

import hashlib
import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.graph_collections.batch_arrays import read_array_collection, read_array_targets
from pipeline.graph_collections.edge_tables import read_label_table, read_table_collection
from pipeline.graph_collections.listed import ListedCollection
from pipeline.graph_collections.molecules import Molecules
from pipeline.graph_collections.tu_format import read_tu_collection, read_tu_labels
from pipeline.graphs.collection import GraphCollection, concatenate_ranges, is_tu_directory
from pipeline.node_data.columns import ColumnSettings
from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels
from pipeline.node_data.schema import RawNodeData, Roles, decode_schema, encode_schema
from pipeline.readers.options import ReadOptions
from pipeline.tables.opening import is_array_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CollectionFiles:
    """A TU directory, a PyG batch or an edge table at `path`. The rest, but for `columns`, applies to an edge table."""

    path: Path
    options: ReadOptions
    nodes_path: Path | None = None
    labels_path: Path | None = None
    edge_label: str | None = None
    columns: ColumnSettings = field(default_factory=ColumnSettings)

    def read_data(self, has_labels: bool) -> "CollectionData":
        """Return the graphs with their features and, if `has_labels`, their labels and splits."""
        is_table = not (is_tu_directory(self.path) or is_array_file(self.path))
        table_settings = {"nodes": self.nodes_path, "graph_labels": self.labels_path, "edge_label": self.edge_label}
        if not is_table and (name := next((name for name, value in table_settings.items() if value), None)):
            raise InputError(Parameter(name), f" goes with an edge table, but {self.path} has its own. Remove it.")
        if is_table:
            listed = read_table_collection(self.path, self.options, self.nodes_path, self.edge_label, self.columns)
        else:
            listed = (read_array_collection if is_array_file(self.path) else read_tu_collection)(self.path)
        labels, splits = (
            self._read_targets(listed.ids)
            if has_labels
            else (Labels("regression", np.zeros((len(listed.ids), 0)), []), [])
        )
        if len(labels) != len(listed.ids):
            raise InputError(
                f"{self.path} has {len(listed.ids):,} graphs but {len(labels):,} labels. Give one for each."
            )
        return CollectionData(listed, listed.create_graphs(), labels, splits, self.columns)

    def _read_targets(self, ids: np.ndarray) -> tuple[Labels, list[Split]]:
        if is_tu_directory(self.path):
            return read_tu_labels(self.path, self.columns), []
        if is_array_file(self.path):
            return read_array_targets(self.path, self.columns)
        if not self.labels_path:
            raise InputError(
                f"{self.path} has edges but no labels. Set ", Parameter("graph_labels"), " to a table of them."
            )
        return read_label_table(self.labels_path, self.options.graph_id, ids, self.columns)


@dataclass(frozen=True)
class CollectionData:
    """The `graphs` of `listed` with their `labels` and `splits`, before the features are encoded with `columns`."""

    listed: ListedCollection
    graphs: GraphCollection
    labels: Labels
    splits: list[Split]
    columns: ColumnSettings

    @cached_property
    def _node_data(self) -> RawNodeData:
        listed, nodes = self.listed, self.listed.nodes

        def find_columns(names: list[str], parameter_name: str) -> list[str]:
            return [name if name in listed.node_matrices else nodes.get_column(name, parameter_name) for name in names]

        features = [*nodes.frame, *listed.node_matrices] if self.columns.features is None else self.columns.features
        categorical = listed.categorical + find_columns(self.columns.categorical, "categorical")
        return RawNodeData(
            nodes,
            listed.node_matrices,
            Roles("graph and node", [], [], find_columns(features, "features")),
            replace(self.columns, categorical=categorical),
            replace(self.labels, values=np.repeat(self.labels.values, self.graphs.sizes, axis=0)),
            [],
            listed.node_order,
            [],
        )

    @cached_property
    def _edge_labels(self) -> np.ndarray:
        rows = self.listed.canonical_edges[1]
        return np.full(len(rows), "") if self.listed.edge_labels is None else self.listed.edge_labels[rows]

    @property
    def digest(self) -> bytes:
        """The SHA-256 of the features of the nodes and the edges, and of the labels' names."""
        return hashlib.sha256(
            self._node_data.digest + "\0".join([*self._edge_labels, *self.labels.names]).encode()
        ).digest()

    def fit_schema(self, train: np.ndarray) -> dict[str, Any]:
        """Return the record of the schema that the graphs `train` alone determine."""
        graphs = self.graphs
        schema = self._node_data.fit_schema(concatenate_ranges(graphs.node_starts[train], graphs.sizes[train]))
        log.info("%s", schema)
        edge_labels = np.unique(
            self._edge_labels[concatenate_ranges(graphs.edge_starts[train], graphs.edge_counts[train])]
        )
        return encode_schema(schema) | {"edge_labels": edge_labels.tolist()}

    def encode_graphs(self, record: dict[str, Any]) -> Molecules:
        """Return the model's inputs by the schema `record`. Each node's degree is a further feature."""
        node_count = len(self.listed.graph_numbers)
        degrees = np.log1p(np.bincount(self.listed.canonical_edges[0].ravel(), minlength=node_count), dtype=np.float32)
        features = self._node_data.encode_features(decode_schema(record))
        # Kind 0 is any label that no training graph has.
        edge_kinds = 1 + pd.Index(record["edge_labels"]).get_indexer(pd.Index(self._edge_labels))
        return Molecules(
            self.graphs,
            np.zeros((node_count, 1), np.int16),
            edge_kinds[:, None],
            self.listed.ids,
            self.labels,
            self.splits,
            (1,),
            (1 + len(record["edge_labels"]),),
            sp.hstack([sp.csr_array(features), sp.csr_array(degrees[:, None])], format="csr"),
        )
