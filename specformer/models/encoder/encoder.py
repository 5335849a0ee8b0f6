"""From eigenvalues to learned spectra: the encoding, one transformer block and the decoder."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from specformer.models.encoder.attention_pattern import AttentionPattern
from specformer.ops.dropout import apply_dropout
from specformer.ops.products import Linear, apply_linear
from specformer.settings.schema import ModelConfig

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda spectra: spectra,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Attention(nn.Module):
    """Multi-head self-attention, without its output map."""

    def __init__(self, width: int, heads: int, p: float) -> None:
        super().__init__()
        self.heads, self.p = heads, p
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.bias = nn.Parameter(torch.zeros(3 * width))

    def project(self, tokens: Tensor, part: int) -> Tensor:
        """Return the queries (`part` 0), keys (1) or values (2) of `tokens`, as tokens × heads × head width."""
        projected = apply_linear(tokens, self.weight.chunk(3)[part], self.bias.chunk(3)[part])
        return projected.view(tokens.shape[-2], self.heads, -1)

    def forward(self, tokens: Tensor, pattern: AttentionPattern) -> Tensor:
        queries, keys = tokens[..., pattern.queries, :], tokens[..., pattern.keys, :]
        query, key, value = self.project(queries, 0), self.project(keys, 1), self.project(keys, 2)
        return pattern.attend(query, key, value, self.p * self.training).reshape(queries.shape)


class SpectrumEncoder(nn.Module):
    """G (k × heads) from the k eigenvalues.

    Z = Linear[λ, sin ωλ, cos ωλ],  Z ← Z + drop(MHA(LN Z)),  Z ← Z + drop(FFN(LN Z)),  and then either
    G = φ(Linear(Z)) or, with the attention decoder, G_m = φ(Attention_m(Z) W).
    """

    def __init__(self, config: ModelConfig, has_embedding: bool = True) -> None:
        """Build the encoder of `config`. Without `has_embedding`, its input is the Z of an earlier block."""
        super().__init__()
        width, self.config = config.width, config
        self.embed = Linear(width + 1, width) if has_embedding else nn.Identity()
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention, self.attention_out = Attention(width, config.heads, config.p_tran), Linear(width, width)
        self.feed = nn.Sequential(Linear(width, width), nn.GELU(), Linear(width, width))
        has_attention_decoder = config.decoder == "attention"
        self.decoder_attention = Attention(width, config.heads, config.p_tran) if has_attention_decoder else None
        self.decode = Linear(width // config.heads, 1) if has_attention_decoder else Linear(width, config.heads)

    def encode_eigenvalues(self, eigenvalues: Tensor) -> Tensor:
        """Return [λ, sin ωλ, cos ωλ] for `eigenvalues`. It has no parameters, so callers cache it."""
        exponents = torch.arange(0, self.config.width, 2, dtype=torch.float64, device=eigenvalues.device)
        phases = eigenvalues[:, None] * 100 * 10000 ** (-exponents / self.config.width)
        return torch.cat([eigenvalues[:, None], phases.sin(), phases.cos()], 1).to(self.decode.weight.dtype)

    def compute_group_attention(self, eigenvalues: Tensor, groups: Tensor) -> Tensor:
        """Return the total attention of each of `eigenvalues` on each column of `groups`, averaged over the heads."""
        tokens = self.attention_norm(self.embed(self.encode_eigenvalues(eigenvalues)))
        query, key = (self.attention.project(tokens, part).transpose(0, 1) for part in range(2))
        blocks = (query * query.shape[2] ** -0.5).split(256, 1)
        return torch.cat([(block @ key.mT).softmax(2).mean(0) @ groups for block in blocks])

    def forward(self, encoding: Tensor, pattern: AttentionPattern) -> Tensor:
        """Return G for `encoding`, which is that of the points of `pattern`."""
        return self.compute_tokens_and_spectra(encoding, pattern)[1]

    def compute_tokens_and_spectra(self, encoding: Tensor, pattern: AttentionPattern) -> tuple[Tensor, Tensor]:
        """Return Z and G for `encoding`, which is that of the points of `pattern`."""
        p = self.config.p_tran
        tokens = self.embed(encoding)
        attended = self.attention_out(self.attention(self.attention_norm(tokens), pattern))
        tokens = tokens[..., pattern.carried, :] + apply_dropout(
            pattern.interpolate_queries(attended), p, self.training
        )
        tokens = tokens + apply_dropout(self.feed(self.feed_norm(tokens)), p, self.training)
        if self.decoder_attention is None:
            spectra = self.decode(tokens)
        else:
            heads = self.decoder_attention(tokens, pattern).unflatten(-1, (self.config.heads, -1))
            spectra = pattern.interpolate_queries(self.decode(heads)[..., 0])
        return tokens, _ACTIVATIONS[self.config.activation](spectra[..., pattern.outputs, :])
