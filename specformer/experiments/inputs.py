"""The graph and the node data that a config names."""

__lazy_modules__ = [
    "pipeline.node_data.columns",
    "pipeline.node_data.node_files",
    "pipeline.node_data.schema",
    "pipeline.node_data.split_sources",
    "pipeline.node_data.version_1",
]

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from pipeline.common.errors import InputError
from pipeline.common.locations import get_data_root
from pipeline.common.mapped_arrays import move_to_disk
from pipeline.datasets.loading import is_graph_path, load_graph_file
from pipeline.datasets.registry import get_data_set
from pipeline.graphs.canonical import Graph
from pipeline.node_data.columns import ColumnSettings
from pipeline.node_data.datatypes import NodeData
from pipeline.node_data.node_files import read_nodes
from pipeline.node_data.schema import RawNodeData, Schema, decode_schema, encode_schema
from pipeline.node_data.split_sources import read_split_file
from pipeline.node_data.version_1 import encode_features as encode_version_1_features
from pipeline.readers.options import ReadOptions
from pipeline.readers.registry import detect_format
from specformer.experiments.base import compute_data_digest
from specformer.results.run_directory import FORMAT_VERSION, PORTABLE_VERSION
from specformer.settings.schema import DataConfig
from specformer.spectral.graph_operators import build_neighbour_rows, compute_log_degrees

log = logging.getLogger(__name__)

# Above this fraction of non-zeros, a dense product is faster.
_MAX_SPARSE_DENSITY = 0.2
# Above this one, the fingerprint in a run's settings is that of the dense form.
_MAX_SPARSE_DIGEST_DENSITY = 0.1


class NodeInputs:
    """The graph and the node data that `config` names, for a run of `format_version`. Data sets are under `root`.

    With the `schema` of a trained model, a table needs only that model's features.
    """

    _features: np.ndarray | sp.csr_array

    def __init__(
        self,
        config: DataConfig,
        root: str | Path | None,
        format_version: int = FORMAT_VERSION,
        schema: "Schema | None" = None,
    ) -> None:
        self._config, self._is_version_1 = config, format_version == 1
        options = ReadOptions.from_attributes(config)
        if format_version < PORTABLE_VERSION and Path(config.graph).is_file():
            # The run's weights belong to the graph as that version read it: any other text was an edge list.
            name = detect_format(Path(config.graph))
            options = replace(options, format=name if name in ("arrays", "mtx", "parquet") else "edgelist")
        self.graph, node_table = load_graph_file(config.graph, root, options)
        # A user's features are encoded again for each training set. Only the latest encoding is kept.
        self._raw_data: RawNodeData | None = None
        self._schema: Schema | None = None
        self._train = np.zeros(0, int)
        if (
            nodes := node_table
            if config.nodes in (None, config.graph) and node_table
            else config.nodes and Path(config.nodes)
        ):
            columns = create_column_settings(config, format_version)
            self.graph, raw_data = read_nodes(nodes, self.graph, columns, schema)
            self.labels, self.splits = raw_data.labels, raw_data.splits
            if self._is_version_1:
                self._set_features(encode_version_1_features(raw_data))
            else:
                self._raw_data = raw_data
        elif is_graph_path(config.graph):
            raise InputError(f"{config.graph} has edges but no labels. Set data.nodes to a table of labels.")
        else:
            reject_column_settings(config)
            data_set, root = get_data_set(config.graph), get_data_root(root)
            data = data_set.load_node_data(root, config.features != [])
            self.labels = data.labels
            self.splits = (config.split == "fixed" and data_set.load_fixed_splits(root)) or data.splits
            if not data.features.shape[0] == len(data.labels) == self.graph.n:
                raise InputError(
                    f"{self.graph.name} has {self.graph.n:,} nodes, but features for {data.features.shape[0]:,} and "
                    f"labels for {len(data.labels):,}. Delete its files to download them again."
                )
            self._set_features(data.features[:, :0] if config.features == [] else data.features)
        if config.split_file:
            self.splits = read_split_file(Path(config.split_file), self.graph, config.id)

    @property
    def has_table(self) -> bool:
        return self._raw_data is not None

    def get_data(self, train: np.ndarray, is_streamed: bool = False) -> NodeData:
        """Return the node data, with a user's features encoded by the schema of the training nodes `train`.

        If `is_streamed`, dense features move to the disk, and are returned as a memory map.
        """
        if self._raw_data and not np.array_equal(train, self._train):
            is_scaled = not (self._config.normalise_features or self._config.filter)
            self._apply_schema(self._raw_data, self._raw_data.fit_schema(train, is_scaled), train)
        if is_streamed and type(self._features) is np.ndarray:
            self._features = move_to_disk(self._features)
        features = (
            np.asarray(self._features) if isinstance(self._features, np.memmap) and not is_streamed else self._features
        )
        return NodeData(features, self.labels, self.splits)

    def bind_schema(self, train: np.ndarray, record: dict[str, Any] | None) -> dict[str, Any] | None:
        """Use the schema `record` for the nodes `train`, or fit one. Return its record, or None if none is needed."""
        if self._raw_data and record and (schema := decode_schema(record)) != self._schema:
            self._apply_schema(self._raw_data, schema, train)
        elif record:
            self._train = train
        self.get_data(train)
        return encode_schema(self._schema) if self._schema else None

    def compute_digest(self) -> str:
        """Return a checksum of the features, the labels and the splits."""
        if self._raw_data:
            arrays = [np.frombuffer(self._raw_data.digest, np.uint8)]
        elif isinstance(features := _densify_features(self._features, _MAX_SPARSE_DIGEST_DENSITY), np.ndarray):
            arrays = [features] + [np.array(features.shape)] * (not self._is_version_1)
        else:
            arrays = [features.data, features.indices.astype(np.int64)]
            arrays += [] if self._is_version_1 else [features.indptr.astype(np.int64), np.array(features.shape)]
        # Renamed classes change the meaning of the predictions.
        names = [] if self._is_version_1 else [np.frombuffer("\0".join(self.labels.names).encode(), np.uint8)]
        return compute_data_digest(arrays + names, self.labels, self.splits)

    def _apply_schema(self, raw_data: "RawNodeData", schema: "Schema", train: np.ndarray) -> None:
        if str(schema) != str(self._schema):
            log.info("%s:\n%s", raw_data.table.path.name, schema)
        self._set_features(raw_data.encode_features(schema))
        self._schema, self._train = schema, train

    def _set_features(self, features: np.ndarray | sp.csr_array) -> None:
        is_first_encoding = self._schema is None
        self.has_features = features.shape[1] > 0
        if not self.has_features:
            if is_first_encoding:
                log.info("There are no features, so each node is described by its position in the graph.")
            features = _build_structural_features(self.graph)
        if self._config.normalise_features:
            features = sp.diags_array(1 / np.maximum(features.sum(axis=1), 1)) @ features
        self._features = _densify_features(features, _MAX_SPARSE_DENSITY).astype(np.float32, copy=False)


def _densify_features(features: np.ndarray | sp.csr_array, max_density: float) -> np.ndarray | sp.csr_array:
    is_too_dense = isinstance(features, sp.csr_array) and features.nnz > max_density * np.prod(features.shape)
    return features.toarray() if is_too_dense else features  # type: ignore[union-attr]


def reject_column_settings(config: DataConfig) -> None:
    """Raise InputError if `config` has settings for a table, which a named data set cannot apply."""
    for key in ("id", "label", "task", "unlabelled", "features", "categorical", "spelling", "smiles", "split_time"):
        if getattr(config, key):
            raise InputError(
                f"data.{key} applies to a user's table, but {config.graph} is a data set with its own columns. "
                "Remove the key."
            )


def create_column_settings(config: DataConfig, format_version: int) -> "ColumnSettings":
    """Return the settings of `config` for reading a table, in a run of `format_version`."""
    return ColumnSettings(
        config.id,
        config.label or [],
        config.task,
        config.unlabelled,
        config.features,
        config.categorical or [],
        config.spelling,
        format_version == 1,
        config.split_time,
        config.ratios,
    )


def _build_structural_features(graph: Graph) -> sp.csr_array:
    """Return each node's neighbours and degree in `graph`."""
    degrees = compute_log_degrees(graph.adjacency)[:, None]
    return sp.csr_array(
        sp.hstack([build_neighbour_rows(graph.adjacency), sp.csr_array(degrees / max(degrees.max(), 1))])
    )
