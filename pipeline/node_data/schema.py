"""The schema of a user's node data: the role of each column, and the encoder of each feature."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_name_list
from pipeline.node_data.columns import ColumnSettings, normalise_text
from pipeline.node_data.datatypes import Split
from pipeline.node_data.encoders import (
    CategoryEncoder,
    Encoder,
    Matrix,
    NumberEncoder,
    decode_encoder,
    encode_encoder,
    fit_number_encoder,
)
from pipeline.node_data.label_copies import is_label_copy
from pipeline.node_data.labels import Labels
from pipeline.tables.table import Table

_ID_SUFFIX = re.compile(r"(?i:(^|[^a-z])(u?u?id|idx|index|key|no|number|row))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Roles:
    """The names of the columns or arrays with each role."""

    id: str
    labels: list[str]
    splits: list[str]
    features: list[str]


@dataclass(frozen=True)
class Schema:
    """`roles`, with an encoder for each feature, or in `omitted` the reason why it has none."""

    roles: Roles
    encoders: list[Encoder]
    omitted: dict[str, str]

    def __str__(self) -> str:
        groups = {"ids": [self.roles.id], "labels": self.roles.labels, "splits": self.roles.splits}
        for kind, encoder_class in (("numeric", NumberEncoder), ("categorical", CategoryEncoder)):
            groups[f"{kind} features"] = [item.name for item in self.encoders if isinstance(item, encoder_class)]
        for name, reason in self.omitted.items():
            groups.setdefault(f"omitted, {reason}", []).append(name)
        return "\n".join(f"  {role}: {format_name_list(names, 20)}" for role, names in groups.items() if names)


def encode_schema(schema: Schema) -> dict[str, Any]:
    """Return the record of `schema` in a seed's directory."""
    roles = schema.roles
    return {
        "roles": {"id": roles.id, "labels": roles.labels, "splits": roles.splits, "features": roles.features},
        "encoders": list(map(encode_encoder, schema.encoders)),
        "omitted": schema.omitted,
    }


def decode_schema(record: dict[str, Any]) -> Schema:
    """Return the schema that `record` encodes."""
    roles = Roles(*(record["roles"][key] for key in ("id", "labels", "splits", "features")))
    return Schema(roles, list(map(decode_encoder, record["encoders"])), record["omitted"])


@dataclass(frozen=True)
class RawNodeData:
    """A user's node data before its features are encoded. `labels` and `splits` are in the graph's node order.

    A feature is one of `matrices`, or a column of `table`. Both are in file order: `node_rows` has the row of each
    node, or −1 for the `missing_ids`. `column_names` has the names of the columns of some matrices.
    """

    table: Table
    matrices: dict[str, Matrix]
    roles: Roles
    settings: ColumnSettings
    labels: Labels
    splits: list[Split]
    node_rows: np.ndarray
    missing_ids: list[Any]
    column_names: dict[str, list[str]] = field(default_factory=dict)
    _parsed_columns: dict[tuple[str, bool], Any] = field(default_factory=dict)

    def fit_schema(self, train: np.ndarray, is_scaled: bool = True) -> Schema:
        """Return the schema that the nodes `train` alone determine. Numbers are standardised if `is_scaled`."""
        rows, encoders, omitted, has_information = self.node_rows[train], list[Encoder](), {}, False
        for name in self.roles.features:
            is_numeric = self._is_numeric(name, rows)
            column_names = self._list_training_columns(name, rows)
            values: Any = (
                self._select_columns(name, column_names) if column_names else self._read_values(name, is_numeric)
            )
            values = values[rows] if is_numeric else values.iloc[rows]
            encoder: Encoder = (
                replace(fit_number_encoder(name, values, is_scaled), column_names=column_names)
                if is_numeric
                else CategoryEncoder(name, sorted(values.dropna().unique()))
            )
            encoded = encoder.encode_values(values)
            is_constant = (encoded.max(axis=0) - encoded.min(axis=0)).sum() == 0 if encoded.shape[1] else True
            is_listed = self.settings.features is not None or name in self.settings.categorical
            if is_constant and not (isinstance(encoder, NumberEncoder) and any(encoder.factors)):
                omitted[name] = "the same in all training rows"
            elif not is_listed and name not in self.matrices and _is_identifier(encoder, values, rows):
                omitted[name] = "different in nearly all training rows"
            else:
                if self.settings.features is None:
                    self._reject_label_copy(name, values, encoded, train)
                encoders.append(encoder)
                has_information |= not is_constant
        if not has_information:
            omitted, encoders = omitted | {item.name: "the same in all training rows" for item in encoders}, []
        return Schema(self.roles, sorted(encoders, key=lambda item: isinstance(item, CategoryEncoder)), omitted)

    def encode_features(self, schema: Schema) -> Matrix:
        """Return a row of features for each node, encoded by `schema`."""
        return self.join_blocks(
            [encoder.encode_values(self._read_encoder_input(encoder)) for encoder in schema.encoders]
        )

    def _read_encoder_input(self, encoder: Encoder) -> Any:
        if encoder.name not in self.matrices and encoder.name not in self.table.frame:
            raise InputError(f"{self.table.path} lacks the feature {encoder.name!r}, which the model has. Add it.")
        if not isinstance(encoder, NumberEncoder):
            return self._read_values(encoder.name, is_numeric=False)
        if encoder.column_names:
            return self._select_columns(encoder.name, encoder.column_names)
        if (values := self._read_values(encoder.name, is_numeric=True)).shape[1] != len(encoder.centres):
            raise InputError(
                f"The feature {encoder.name!r} has {values.shape[1]:,} columns, but had {len(encoder.centres):,} in "
                "training. Give it the same columns."
            )
        return values

    def _list_training_columns(self, name: str, rows: np.ndarray) -> list[str] | None:
        """Return the named columns of the feature `name` that occur in `rows`, or None if it has no such columns."""
        if name not in self.column_names:
            return None
        return [self.column_names[name][index] for index in np.unique(self.matrices[name][rows].nonzero()[1])] or None

    def _select_columns(self, name: str, column_names: list[str]) -> Matrix:
        """Return the matrix `name` with these `column_names`. Those that it lacks are zero."""
        targets = pd.Index(column_names).get_indexer(self.column_names.get(name, []))
        sources = np.flatnonzero(targets >= 0)
        selection = sp.csr_array(
            (np.ones(len(sources)), (sources, targets[sources])), (len(targets), len(column_names))
        )
        return self.matrices[name] @ selection

    def join_blocks(self, blocks: list[Matrix]) -> Matrix:
        """Return the encoded `blocks`, which are in file order, side by side in node order."""
        if not blocks:
            return np.zeros((len(self.node_rows), 0), np.float32)
        if self.missing_ids:
            raise InputError(
                f"{len(self.missing_ids):,} nodes of the graph have no row in {self.table.path}, and so no features: "
                f"{format_name_list(self.missing_ids, 5)}. Add rows for them, whose other cells may be empty; or train "
                "without features, with ",
                Parameter("features", []),
                ".",
            )
        if any(map(sp.issparse, blocks)):
            return sp.hstack(list(map(sp.csr_array, blocks)), format="csr")[self.node_rows]
        return np.hstack(blocks)[self.node_rows]

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of the features in node order. Encoded ones may differ in rounding between machines."""
        digest, rows = hashlib.sha256(), self.node_rows[self.node_rows >= 0]
        for name in self.roles.features:
            if name not in self.matrices and not self._is_stored_as_numbers(name):
                text = self.table.read_text(name, ()).reindex(self.table.frame.index, fill_value="")
                digest.update("\0".join([name, *text.iloc[rows]]).encode(errors="replace"))
                continue
            matrix = self._read_values(name, is_numeric=True)[rows]
            for array in (matrix,) if isinstance(matrix, np.ndarray) else (matrix.data, matrix.indices, matrix.indptr):
                digest.update(np.nan_to_num(np.ascontiguousarray(array, float), nan=np.inf).data)
            digest.update("\0".join([f"{name}{matrix.shape}", *self.column_names.get(name, [])]).encode())
        return digest.digest()

    def _is_stored_as_numbers(self, name: str) -> bool:
        return self.table.frame[name].dtype.kind in "biuf" and name not in self.settings.categorical

    def _is_numeric(self, name: str, rows: np.ndarray) -> bool:
        if name in self.matrices or name in self.settings.categorical:
            return name in self.matrices
        if self._is_stored_as_numbers(name):
            return True
        training_table = Table(self.table.path, self.table.frame[[name]].iloc[rows])
        return training_table.has_vectors(name) or training_table.read_numbers(name) is not None

    def _read_values(self, name: str, is_numeric: bool) -> Any:
        """Return the feature `name` in file order: a matrix if `is_numeric`, and otherwise a series of text."""
        if name in self.matrices:
            return self.matrices[name]
        if (name, is_numeric) not in self._parsed_columns:
            if is_numeric:
                values = self.table.read_matrix(name)
            elif self.settings.spelling == "exact":
                values = self.table.read_text(name, ()).reindex(self.table.frame.index)
            else:
                values = normalise_text(self.table.read_text(name)).reindex(self.table.frame.index)
            self._parsed_columns[name, is_numeric] = values
        return self._parsed_columns[name, is_numeric]

    def _reject_label_copy(self, name: str, values: Any, encoded: Matrix, train: np.ndarray) -> None:
        if isinstance(values, pd.Series):
            rows = np.flatnonzero(values.notna())
        else:
            rows = np.arange(len(train)) if sp.issparse(values) else np.flatnonzero(~np.isnan(values).all(axis=1))
        if is_label_copy(encoded[rows], Labels(self.labels.task, self.labels.values[train[rows]], self.labels.names)):
            raise InputError(
                f"{self.table.path}: the feature {name!r} is a copy of the label, so the score would mean nothing. "
                "Remove it, or list the features to use in ",
                Parameter("features"),
                ".",
            )


def _is_identifier(encoder: Encoder, values: Any, rows: np.ndarray) -> bool:
    """Return whether the training `values` of `encoder`, from the file's `rows`, are names or numbers of nodes."""
    if isinstance(encoder, CategoryEncoder):
        return 2 * len(encoder.categories) > values.count()
    if values.shape[1] > 1 or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    is_row_number = len(rows) >= 10 and not np.ptp(values[:, 0] - rows)
    return is_row_number or _ID_SUFFIX.search(encoder.name) is not None
