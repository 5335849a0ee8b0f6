"""Which eigenvalues attend to which."""

import torch
from torch import Tensor
from torch.nn import functional

from specformer.ops.dropout import apply_dropout

WEIGHTS_PER_BLOCK = 1 << 20


class AttentionPattern:
    """Each of `points` attends to all. Subclasses approximate that, or restrict it to each graph.

    The slices select tokens: `carried` continue after attention, and `outputs` among those are the result.
    """

    queries = keys = carried = outputs = slice(None)

    def __init__(self, points: Tensor) -> None:
        self.points = points

    def attend(self, query: Tensor, key: Tensor, value: Tensor, p: float) -> Tensor:
        """Return the attention of `query` on `key` and `value`, all tokens × heads × head width, with dropout `p`."""
        return compute_attention(query[None], key[None], value[None], p)[0]

    def interpolate_queries(self, at_queries: Tensor) -> Tensor:
        """Return the values at the carried tokens, from those `at_queries`."""
        return at_queries


def compute_attention(query: Tensor, key: Tensor, value: Tensor, p: float, key_bias: Tensor | None = None) -> Tensor:
    """Return the attention of `query` on `key` and `value`, all graphs × tokens × heads × head width.

    `p` is the dropout on the weights, and `key_bias` is added to each key's scores.
    """
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    if p and query.is_cpu and key_bias is None:
        # PyTorch would form all k × k weights at once here, and drop them out slowly.
        blocks = (query * query.shape[3] ** -0.5).split(max(1, WEIGHTS_PER_BLOCK // key[..., 0].numel()), 2)
        attended = torch.cat([apply_dropout((block @ key.mT).softmax(3), p, True) @ value for block in blocks], 2)
    else:
        bias = None if key_bias is None else key_bias.expand(1, 1, query.shape[2], -1).contiguous()
        attended = functional.scaled_dot_product_attention(query, key, value, bias, p)
    return attended.transpose(1, 2)
