"""Label propagation, from the training labels alone or together with a model's predictions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from specformer.ops.sparse import SparseMatrix

STEP_COUNT = 6
# The weight of the mean training label, which is the estimate for a node that no label reaches.
_PRIOR_WEIGHT = 1e-4


def smooth_values(operator: SparseMatrix, values: Tensor, strength: float) -> Tensor:
    """Return weighted means of `values` over each node's surroundings, by `operator` with this `strength`."""
    (totals,) = _diffuse_columns(operator, torch.cat([values, values.new_ones(len(values), 1)], 1), strength)
    return totals[:, :-1] / totals[:, -1:]


def propagate_labels(
    operator: SparseMatrix,
    nodes: Tensor,
    known: Tensor,
    prior: Tensor,
    strength: float,
    steps: tuple[int, ...] = (STEP_COUNT,),
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each node's weighted mean of the labels `known` at `nodes`, and its mean weight, after each of `steps`.

    NaN labels do not count. `prior` is the mean of all labels; `operator` and `strength` are those of `smooth_values`.
    """
    is_known, column_count = ~known.isnan(), known.shape[1]
    columns = torch.cat([known.nan_to_num(), is_known[:, :1] if is_known.all() else is_known], 1)
    initial = columns.new_zeros(operator.shape[0], columns.shape[1])
    initial[nodes] = columns
    for totals in _diffuse_columns(operator, initial, strength, steps):
        weights = totals[:, column_count:] + _PRIOR_WEIGHT
        yield (totals[:, :column_count] + _PRIOR_WEIGHT * prior).div_(weights), weights.mean(1, keepdim=True)


def _diffuse_columns(
    operator: SparseMatrix, initial: Tensor, strength: float, steps: tuple[int, ...] = (STEP_COUNT,)
) -> Iterator[Tensor]:
    """Yield P after each of `steps` of  P ← α C P + (1 − α) P₀,  with C `operator`, α `strength` and P₀ `initial`."""
    state = initial
    for step in range(1, max(steps) + 1):
        state = (operator @ state).lerp_(initial, 1 - strength)
        if step in steps:
            yield state
