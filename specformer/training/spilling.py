"""Activations that wait for the backward pass on the disk, so that memory does not grow with a model's depth."""

import tempfile
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


class _SpilledTensor:
    """A copy of `tensor` in a file in `directory`. The file has no name, so even a killed process leaves nothing."""

    def __init__(self, tensor: Tensor, directory: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._shape, self._dtype, self._device = tensor.shape, tensor.dtype, tensor.device
        self._file.write(_view_bytes(tensor.detach().cpu().contiguous()).data)

    def load(self) -> Tensor:
        tensor = torch.empty(self._shape, dtype=self._dtype)
        self._file.seek(0)
        self._file.readinto(_view_bytes(tensor).data)
        return tensor.to(self._device)


def _view_bytes(tensor: Tensor) -> np.ndarray:
    return tensor.view(-1).view(torch.uint8).numpy()


def spill_activations(directory: Path, node_count: int) -> torch.autograd.graph.saved_tensors_hooks:
    """Return a context in which each saved matrix with `node_count` rows is kept in `directory`."""

    def pack(tensor: Tensor) -> Tensor | _SpilledTensor:
        is_spilled = tensor.ndim == 2 and len(tensor) == node_count and tensor.shape[1] > 1
        return _SpilledTensor(tensor, directory) if is_spilled else tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(
        pack, lambda saved: saved if isinstance(saved, Tensor) else saved.load()
    )
