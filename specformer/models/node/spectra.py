"""The learned filters at the eigenvalues of one graph."""

import torch
from torch import Tensor

from specformer.models.encoder.attention_pattern import AttentionPattern
from specformer.models.encoder.encoder import SpectrumEncoder
from specformer.models.encoder.grid import Grid
from specformer.spectral.eigenvectors import Eigenvectors


def compute_spectra(encoder: SpectrumEncoder, eigenvectors: Eigenvectors, attention: str) -> Tensor:
    """Return G, each head of `encoder` at each eigenvalue of `eigenvectors`, with "grid" or "exact" `attention`."""
    if not len(eigenvectors.eigenvalues):
        return encoder.decode.weight.new_zeros(0, encoder.config.heads)
    return encoder(*get_encoder_input(encoder, eigenvectors, attention))


def get_encoder_input(
    encoder: SpectrumEncoder, eigenvectors: Eigenvectors, attention: str
) -> tuple[Tensor, AttentionPattern]:
    """Return the encoding and the `attention` pattern that `encoder` takes for `eigenvectors`, which caches them."""
    weight, values = encoder.decode.weight, eigenvectors.eigenvalues
    key = "encoding", attention, encoder.config.width, weight.dtype
    if key not in eigenvectors.cache:
        pattern = (
            AttentionPattern(torch.tensor(values, device=weight.device))
            if attention == "exact"
            else Grid(values, weight.device, weight.dtype)
        )
        eigenvectors.cache[key] = encoder.encode_eigenvalues(pattern.points), pattern
    return eigenvectors.cache[key]
