"""The graph-level Specformer as its equations read: each batch is padded to its largest molecule.

It is the baseline of the molecule benchmark, and the reference of the tests.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.literal import get_literal_name
from pipeline.graph_collections.molecules import Molecules
from specformer.settings.schema import ModelConfig


class Padded(NamedTuple):
    """`bonds` counts its categories from 1, and 0 is no bond."""

    real: Tensor
    atoms: Tensor
    bonds: Tensor
    eigenvalues: Tensor
    eigenvectors: Tensor


def decompose_molecule(molecules: Molecules, graph: int) -> tuple[np.ndarray, ...]:
    """Return the atoms, the bond matrix, and the eigenpairs of D̃^(-1/2) Ã D̃^(-1/2) for `graph` of `molecules`."""
    graphs = molecules.graphs
    rows, size = slice(*graphs.edge_starts[graph : graph + 2]), graphs.sizes[graph]
    bonds = np.zeros((size, size, len(molecules.bond_kinds)), int)
    for (i, j), kinds in zip(graphs.edges[rows], molecules.bonds[rows], strict=True):
        bonds[i, j] = bonds[j, i] = kinds + 1
    adjacency = (bonds[..., 0] > 0) + np.eye(size)
    scale = np.diag(adjacency.sum(1) ** -0.5)
    atoms = molecules.atoms[slice(*graphs.node_starts[graph : graph + 2])].astype(int)
    return atoms, bonds, *np.linalg.eigh(scale @ adjacency @ scale)


def pad_molecules(molecules: list[tuple[np.ndarray, ...]], dtype: torch.dtype) -> Padded:
    size = max(len(molecule[0]) for molecule in molecules)

    def stack(arrays: list[np.ndarray], axes: int) -> Tensor:
        widths = [[(0, (size - len(array)) * (axis < axes)) for axis in range(array.ndim)] for array in arrays]
        return torch.tensor(np.stack(list(map(np.pad, arrays, widths))))

    atoms, bonds, values, vectors = map(list, zip(*molecules, strict=True))
    real = stack([np.ones(len(array), bool) for array in atoms], 1)
    return Padded(real, stack(atoms, 1), stack(bonds, 2), stack(values, 1).to(dtype), stack(vectors, 2).to(dtype))


def apply_masked_norm(norm: nn.Module, values: Tensor, real: Tensor) -> Tensor:
    return torch.zeros_like(values).index_put((real,), norm(values[real]))


class Block(nn.Module):
    def __init__(self, config: ModelConfig, first: bool) -> None:
        super().__init__()
        d = config.width
        self.embed = nn.Linear(d + 1, d) if first else nn.Identity()
        self.attention_norm, self.feed_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.attention = nn.MultiheadAttention(d, config.heads, config.p_tran, batch_first=True)
        self.feed = nn.Sequential(nn.Linear(d, d), nn.GELU(), nn.Linear(d, d))
        self.decode = nn.Linear(d, config.heads)


class Mixer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(config.heads + 1, config.width), nn.Linear(config.width, config.width)
        self.norms = nn.ModuleList(nn.BatchNorm1d(config.width) for _ in range(2 * (config.mixer == "softmax")))


class Layer(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.message = nn.Linear(d, d)
        self.feed = nn.Sequential(
            nn.Linear(d, d), nn.BatchNorm1d(d), nn.ReLU(), nn.Linear(d, d), nn.BatchNorm1d(d), nn.ReLU()
        )


class LiteralGraphSpecformer(nn.Module):
    def __init__(
        self, atom_kinds: tuple[int, ...], bond_kinds: tuple[int, ...], outputs: int, config: ModelConfig
    ) -> None:
        super().__init__()
        self.config, self.atom_kinds, self.bond_kinds, d = config, atom_kinds, bond_kinds, config.width
        blocks, mixers = {"small": (1, 1), "medium": (1, config.layers), "large": (config.layers,) * 2}[config.variant]
        self.encoders = nn.ModuleList(Block(config, not block) for block in range(blocks))
        self.mixers = nn.ModuleList(Mixer(config) for _ in range(mixers))
        self.convolutions = nn.ModuleList(Layer(d) for _ in range(config.layers))
        self.output = nn.Linear(d, outputs)
        self.atom_table, self.bond_table = (
            nn.Parameter(torch.randn(sum(kinds), d)) for kinds in (atom_kinds, bond_kinds)
        )
        self.register_buffer("no_bond", torch.zeros(1, d))

    def copy_weights(self, fast: nn.Module) -> None:
        self.load_state_dict({get_literal_name(name): value for name, value in fast.state_dict().items()})

    def drop(self, values: Tensor, p: float) -> Tensor:
        return functional.dropout(values, p, self.training)

    def forward(self, batch: Padded) -> Tensor:
        config, real, u, d = self.config, batch.real, batch.eigenvectors, self.config.width
        pairs = real[:, :, None] & real[:, None, :]
        x = sum(
            functional.embedding(batch.atoms[..., c], table)
            for c, table in enumerate(self.atom_table.split(self.atom_kinds))
        )
        tables = [
            torch.cat([self.no_bond / len(self.bond_kinds), table]) for table in self.bond_table.split(self.bond_kinds)
        ]
        e = sum(functional.embedding(batch.bonds[..., c], table) for c, table in enumerate(tables))
        phases = batch.eigenvalues[..., None] * 100 * 10000 ** (-2 * torch.arange(d // 2).to(u) / d)
        z = torch.cat([batch.eigenvalues[..., None], phases.sin(), phases.cos()], 2)
        for number, layer in enumerate(self.convolutions):
            if number < len(self.encoders):
                block = self.encoders[number]
                normed = block.attention_norm(z := block.embed(z))
                z = z + self.drop(block.attention(normed, normed, normed, ~real, need_weights=False)[0], config.p_tran)
                z = z + self.drop(block.feed(block.feed_norm(z)), config.p_tran)
                bases = [u @ torch.diag_embed(g) @ u.mT for g in block.decode(z).unbind(2)]
                b = torch.stack([torch.diag_embed(real.to(u)), *bases], 3)
            if number < len(self.mixers):
                mixer, w = self.mixers[number], b
                for step, linear in enumerate((mixer.first, mixer.second)):
                    w = functional.gelu(
                        apply_masked_norm(mixer.norms[step], linear(w), pairs) if mixer.norms else linear(w)
                    )
                if mixer.norms:
                    w = self.drop(w, config.p_attn).masked_fill(~real[:, None, :, None], -torch.inf).softmax(2)
                else:
                    w = w * pairs[..., None]
            x = x + self.drop((w * functional.gelu(layer.message(x[:, None] + e))).sum(2), config.p_feat)
            x = x + self.drop(apply_masked_norm(layer.feed, x, real), config.p_feat)
        return self.output((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))
