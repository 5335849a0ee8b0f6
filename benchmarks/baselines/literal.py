"""Specformer exactly as its equations read: dense U, the full k × k attention, every product over all nodes.

It is the baseline of the trainer's benchmark, and the reference of its tests.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from specformer.settings.schema import ModelConfig

# Where each of the fast model's parameters is here.
_RENAMED = {
    "attention.weight": "attention.in_proj_weight",
    "attention.bias": "attention.in_proj_bias",
    "attention_out": "attention.out_proj",
    "decoder_attention.in_proj_": "decoder_projection.",
    "encoder.": "",
}


def get_literal_name(name: str) -> str:
    for fast, literal in _RENAMED.items():
        name = name.replace(fast, literal)
    return name


class LiteralSpecformer(nn.Module):
    def __init__(self, features: int, classes: int, config: ModelConfig) -> None:
        super().__init__()
        self.config, d, heads = config, config.width, config.heads
        self.embed = nn.Linear(d + 1, d)
        self.attention_norm, self.feed_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.attention = nn.MultiheadAttention(d, heads, config.p_tran)
        self.feed = nn.Sequential(nn.Linear(d, d), nn.GELU(), nn.Linear(d, d))
        if config.decoder == "attention":
            self.decoder_projection, self.decode = nn.Linear(d, 3 * d), nn.Linear(d // heads, 1)
        else:
            self.decode = nn.Linear(d, heads)
        self.input, self.output = nn.Linear(features, d), nn.Linear(d, classes)
        hidden = config.propagate == "hidden"
        self.mix = nn.Parameter(torch.ones(config.layers, 1 + config.polynomial + heads, d if hidden else classes))
        norm = nn.LayerNorm if config.norm == "layer" else nn.BatchNorm1d
        self.norms = nn.ModuleList(norm(d) for _ in range(config.layers if hidden else 0))

    def copy_weights(self, fast: nn.Module) -> None:
        self.load_state_dict({get_literal_name(name): value for name, value in fast.state_dict().items()})

    def drop(self, values: Tensor, p: float) -> Tensor:
        return functional.dropout(values, p, self.training)

    def compute_spectra(self, eigenvalues: Tensor) -> Tensor:
        config, d = self.config, self.config.width
        omega = 100 * 10000 ** (-2 * torch.arange(d // 2).to(eigenvalues) / d)
        phases = torch.outer(eigenvalues, omega)
        z = self.embed(torch.cat([eigenvalues[:, None], phases.sin(), phases.cos()], 1))
        normed = self.attention_norm(z)
        z = z + self.drop(self.attention(normed, normed, normed, need_weights=False)[0], config.p_tran)
        z = z + self.drop(self.feed(self.feed_norm(z)), config.p_tran)
        if config.decoder == "attention":
            heads = zip(*(part.chunk(config.heads, 1) for part in self.decoder_projection(z).chunk(3, 1)), strict=True)
            attended = [self.drop((q @ k.T / q.shape[1] ** 0.5).softmax(1), config.p_tran) @ v for q, k, v in heads]
            spectra = torch.cat([self.decode(head) for head in attended], 1)
        else:
            spectra = self.decode(z)
        return spectra if config.activation == "none" else getattr(torch, config.activation)(spectra)

    def forward(self, x: Tensor, eigenvalues: Tensor, u: Tensor, band_operator: Tensor | None = None) -> Tensor:
        """Return the outputs for `x`, `eigenvalues` and `u`. `band_operator` is B (I − U Uᵀ), for the polynomial."""
        config, g = self.config, self.compute_spectra(eigenvalues)
        h = self.input(self.drop(x, config.p_feat))
        if config.propagate == "logits":
            h = self.drop(self.output(h.relu()), config.p_feat)
        for layer, w in enumerate(self.mix):
            analysed = u.T @ h
            powers = (band_operator.matrix_power(j + 1) @ h for j in range(config.polynomial))
            terms = [h, *powers, *(u @ (g[:, m, None] * analysed) for m in range(config.heads))]
            h = sum(weight * self.drop(term, config.p_prop) for weight, term in zip(w, terms, strict=True))
            if config.propagate == "hidden":
                h = self.norms[layer](h).relu()
        return self.output(self.drop(h, config.p_feat)) if config.propagate == "hidden" else h
