"""The forms in which a model gets its features."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from specformer.ops.dropout import apply_dropout
from specformer.ops.sparse import SparseMatrix, create_sparse_matrix
from specformer.ops.streamed import StreamedMatrix

Features = Tensor | SparseMatrix | StreamedMatrix


def convert_features(device: torch.device, features: np.ndarray | sp.csr_array) -> Features:
    """Return `features` for `device`: streamed if they are on the disk, and otherwise as a tensor or a SparseMatrix."""
    if isinstance(features, np.memmap):
        return StreamedMatrix(features)
    if isinstance(features, np.ndarray):
        return torch.from_numpy(features).to(device)
    return create_sparse_matrix(features, device)


def drop_features(features: Features, p: float, training: bool) -> Features:
    """Return `features` with dropout of probability `p`, if `training`."""
    if not (training and p):
        return features
    if isinstance(features, SparseMatrix):
        # A zero stays zero whether or not it is dropped.
        return features.replace_values(apply_dropout(features.values, p, True))
    return features.apply_dropout(p) if isinstance(features, StreamedMatrix) else apply_dropout(features, p, True)
