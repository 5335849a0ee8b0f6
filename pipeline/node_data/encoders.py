"""Encoders of feature columns. Each is fitted on the training rows, and encodes a row regardless of all others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

type Matrix = np.ndarray | sp.csr_array

# The fraction of values at each end that does not affect a column's centre and scale.
_WINSORISED_FRACTION = 0.01
# Beyond this many standard deviations, values grow logarithmically, so that an outlier cannot dominate its neighbours.
_LINEAR_RANGE = 5
_BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True)
class NumberEncoder:
    """Maps each column of the feature `name` to (value − centre) × factor, and a missing value to 0.

    Each of `marked_columns` gets another column that marks its missing values. Without `is_scaled`, values are kept.
    `column_names` identify the columns of sparse features that have names.
    """

    name: str
    centres: list[float]
    factors: list[float]
    marked_columns: list[int]
    is_scaled: bool = True
    column_names: list[str] | None = None

    def encode_values(self, values: Matrix) -> Matrix:
        """Return the encoded rows of the matrix `values`, as float32."""
        centres, factors = np.array(self.centres), np.array(self.factors)
        if not isinstance(values, np.ndarray):
            offsets = sp.csr_array(np.ones((values.shape[0], 1))) @ sp.csr_array(centres[None])
            matrix = sp.csr_array((values - offsets) @ sp.diags_array(factors))
            matrix.data = self._compress_outliers(matrix.data)
            return matrix.astype(np.float32)
        encoded = np.empty((len(values), len(centres) + len(self.marked_columns)), np.float32)
        for start in range(0, len(values), row_count := max(1, _BLOCK_ENTRIES // len(centres))):
            scaled = (values[start : start + row_count] - centres) * factors
            encoded[start : start + row_count, : len(centres)] = self._compress_outliers(np.nan_to_num(scaled))
        encoded[:, len(centres) :] = np.isnan(values[:, self.marked_columns])
        return encoded

    def _compress_outliers(self, values: np.ndarray) -> np.ndarray:
        if self.is_scaled:
            outliers = values[is_outlier := np.abs(values) > _LINEAR_RANGE]
            values[is_outlier] = np.sign(outliers) * (_LINEAR_RANGE + np.log1p(np.abs(outliers) - _LINEAR_RANGE))
        return values


@dataclass(frozen=True)
class CategoryEncoder:
    """Maps the text feature `name` to one column for each of `categories`. Other values give a row of zeros."""

    name: str
    categories: list[str]

    def encode_values(self, values: pd.Series) -> Matrix:
        """Return the one-hot rows of the text `values`."""
        rows = np.flatnonzero((codes := pd.Index(self.categories).get_indexer(values)) >= 0)
        entries = np.ones(len(rows), np.float32), (rows, codes[rows])
        return sp.csr_array(entries, shape=(len(values), len(self.categories)))


type Encoder = NumberEncoder | CategoryEncoder


def fit_number_encoder(name: str, values: Matrix, is_scaled: bool) -> NumberEncoder:
    """Return the encoder of the feature `name`, whose training rows are `values`. It scales if `is_scaled`."""
    centres, factors = np.zeros(values.shape[1]), np.ones(values.shape[1])
    marked_columns = np.flatnonzero(np.isnan(values).any(axis=0)).tolist() if isinstance(values, np.ndarray) else []
    if is_scaled and isinstance(values, np.ndarray):
        centres, factors = np.array([_fit_column(column) for column in values.T]).T
    elif is_scaled:
        # The same as `_fit_column`, without a loop over the mostly zero columns.
        (matrix := sp.csc_array(values)).eliminate_zeros()
        counts = np.diff(matrix.indptr)
        medians = pd.Series(np.abs(matrix.data), dtype=float).groupby(np.repeat(range(len(counts)), counts)).median()
        factors[medians.index] = 1 / medians
        for index in np.flatnonzero(2 * counts >= matrix.shape[0]):
            centres[index], factors[index] = _fit_column(matrix[:, [index]].toarray().ravel())
    return NumberEncoder(name, centres.tolist(), factors.tolist(), marked_columns, is_scaled)


def _fit_column(values: np.ndarray) -> tuple[float, float]:
    """Return the centre and the factor of the column `values`. A mostly zero column is not centred."""
    known = np.sort(values[~np.isnan(values)]).astype(float)
    if not len(known):
        return 0, 0
    centre = 0
    if 2 * np.count_nonzero(known) >= len(known):
        cut = min(int(np.ceil(_WINSORISED_FRACTION * len(known))), (len(known) - 1) // 2)
        clipped, centre = known.clip(known[cut], known[-1 - cut]), known[len(known) // 2]
        if np.ptp(clipped):
            return clipped.mean(), 1 / clipped.std()
    if len(deviations := np.abs(known[known != centre] - centre)):
        return centre, 1 / np.median(deviations)
    # A word that no training row has still reaches those rows through their neighbours, so a zero column is kept.
    return centre, float(centre == 0)


def encode_encoder(encoder: Encoder) -> dict[str, Any]:
    """Return the record of `encoder` in a seed's schema."""
    if isinstance(encoder, CategoryEncoder):
        return {"name": encoder.name, "categories": encoder.categories}
    return {
        "name": encoder.name,
        "centres": encoder.centres,
        "factors": encoder.factors,
        "marked_columns": encoder.marked_columns,
        "is_scaled": encoder.is_scaled,
    } | ({} if encoder.column_names is None else {"column_names": encoder.column_names})


def decode_encoder(record: dict[str, Any]) -> Encoder:
    """Return the encoder that `record` describes."""
    if "categories" in record:
        return CategoryEncoder(record["name"], record["categories"])
    return NumberEncoder(
        record["name"],
        record["centres"],
        record["factors"],
        record["marked_columns"],
        record["is_scaled"],
        record.get("column_names"),
    )
