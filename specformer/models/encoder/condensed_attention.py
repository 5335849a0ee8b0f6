"""The encoder's attention between low, middle and high frequencies."""

from collections.abc import Callable

import numpy as np
import torch

from specformer.models.encoder.encoder import SpectrumEncoder


@torch.no_grad()
def condense_attention(
    encoder: SpectrumEncoder, spectra: list[np.ndarray], frequencies: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Return the 3 × 3 attention of `encoder` between the thirds of [0, 2], over the graphs' `spectra`.

    Entry (a, b) is the mean, over the queries in third a, of their total weight on third b. `frequencies` maps
    eigenvalues to [0, 2].
    """
    totals, counts = np.zeros((3, 3)), np.zeros((3, 1))
    for eigenvalues in spectra:
        band_masks = np.equal.outer(np.digitize(frequencies(eigenvalues), [2 / 3, 4 / 3]), range(3))
        weight = encoder.decode.weight
        weights = encoder.compute_group_attention(
            torch.tensor(eigenvalues, device=weight.device), torch.tensor(band_masks).to(weight)
        )
        totals, counts = totals + band_masks.T @ weights.cpu().numpy(), counts + band_masks.sum(0)[:, None]
    return totals / np.where(counts, counts, np.nan)
