"""The features, labels and splits of a graph's nodes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pipeline.node_data.labels import Labels

# The values of the `split` column of predictions, and the names of OGB's split files.
SPLIT_NAMES = ("train", "valid", "test")


class Split(NamedTuple):
    """Row numbers: of nodes or, in a collection, of graphs."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def encode_split(split: Split) -> dict[str, np.ndarray]:
    """Return the rows of each part of `split`, by the part's stored name."""
    return dict(zip(SPLIT_NAMES, split, strict=True))


@dataclass(frozen=True)
class NodeData:
    """A row of features (which may have no columns) and labels for each node, and the data's own splits, if any."""

    features: np.ndarray | sp.csr_array
    labels: Labels
    splits: list[Split] = field(default_factory=list)
