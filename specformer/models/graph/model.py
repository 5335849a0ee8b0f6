"""Specformer for graph-level tasks."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from specformer.models.encoder.encoder import SpectrumEncoder
from specformer.models.graph.batch import Batch
from specformer.models.graph.mixer import Mixer
from specformer.models.graph.pairs import PairWeights
from specformer.ops.dropout import apply_dropout
from specformer.ops.products import Linear, compute_product
from specformer.settings.schema import ModelConfig


class Convolution(nn.Module):
    """y_i = Σ_j w_ij ⊙ GELU(Linear(x_j + e_ij)),  x ← x + drop(y),  x ← x + drop(F(x))."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.p, width = config.p_feat, config.width
        self.message = Linear(width, width)
        self.feed = nn.Sequential(
            *(
                module
                for _ in range(2)
                for module in (Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(inplace=True))
            )
        )

    def forward(self, atoms: Tensor, bond_table: Tensor, weights: PairWeights, batch: Batch) -> Tensor:
        # The map is linear, so it is applied to each atom and each kind of bond, not to each pair.
        sender_states = self.message(atoms).index_select(0, batch.senders)
        messages = functional.gelu(sender_states.addmm_(batch.bonds, bond_table @ self.message.weight.T))
        atoms = atoms + apply_dropout(weights(messages), self.p, self.training)
        return atoms + apply_dropout(self.feed(atoms), self.p, self.training)


class GraphSpecformer(nn.Module):
    """Small has one mixer for all layers, Medium one for each, and Large also an encoder block for each.

    `atom_kinds` and `bond_kinds` are the sizes of the embedding tables, which are held side by side. Nodes may
    also have `feature_count` numeric features.
    """

    no_bond: Tensor

    def __init__(
        self,
        atom_kinds: tuple[int, ...],
        bond_kinds: tuple[int, ...],
        outputs: int,
        config: ModelConfig,
        feature_count: int = 0,
    ) -> None:
        super().__init__()
        self.config, is_small = config, config.variant == "small"
        blocks = config.layers if config.variant == "large" else 1
        self.encoders = nn.ModuleList(SpectrumEncoder(config, has_embedding=not block) for block in range(blocks))
        self.mixers = nn.ModuleList(Mixer(config) for _ in range(1 if is_small else config.layers))
        self.convolutions = nn.ModuleList(Convolution(config) for _ in range(config.layers))
        self.output = Linear(config.width, outputs)

        def create_table(rows: int) -> Tensor:
            if is_small and len(atom_kinds) > 1:
                return nn.init.xavier_uniform_(torch.empty(rows, config.width))
            return (1 if is_small else 0.02) * torch.randn(rows, config.width)

        bonds = [create_table(rows + 1) for rows in bond_kinds]
        atoms = list(map(create_table, atom_kinds))
        atoms += [create_table(feature_count) / feature_count**0.5] if feature_count else []
        self.atom_table = nn.Parameter(torch.cat(atoms))
        self.bond_table = nn.Parameter(torch.cat([rows[1:] for rows in bonds]))
        self.register_buffer(
            "no_bond", torch.stack([rows[0] for rows in bonds]).sum(0, keepdim=True) * (len(bonds) > 1)
        )
        for name, module in self.named_modules():
            if isinstance(module, Linear) and not is_small:
                nn.init.normal_(module.weight, std=0.02)
            elif isinstance(module, Linear):
                nn.Linear.reset_parameters(module)
                if name.endswith("attention_out"):
                    nn.init.zeros_(module.bias)

    def forward(self, batch: Batch, embeddings: bool = False) -> Tensor:
        """Return a row of outputs, or with `embeddings` the pooled state, for each graph of `batch`."""
        atoms, bond_table = compute_product(batch.atoms, self.atom_table), torch.cat([self.bond_table, self.no_bond])
        stacks, atom_count = batch.stacks, len(batch.atoms)
        identity = (torch.arange(len(batch.representatives), device=atoms.device) < atom_count).to(atoms)[:, None]
        tokens = self.encoder.encode_eigenvalues(stacks.points)
        for layer, convolution in enumerate(self.convolutions):
            if layer < len(self.encoders):
                encoder = cast(SpectrumEncoder, self.encoders[layer])
                tokens, spectra = encoder.compute_tokens_and_spectra(tokens, stacks)
                bases = torch.cat([identity, stacks.compute_bases(spectra).index_select(0, batch.representatives)], 1)
            if layer < len(self.mixers):
                weights = self.mixers[layer](bases, batch)
            atoms = convolution(atoms, bond_table, weights, batch)
        pooled = (
            atoms.new_zeros(len(batch.sizes), atoms.shape[1]).index_add_(0, batch.graph_indices, atoms)
            / batch.sizes[:, None]
        )
        return pooled if embeddings else self.output(pooled)

    def list_output_weights(self) -> list[str]:
        """Return the names of the weights that belong to particular classes or targets."""
        return ["output.weight", "output.bias"]

    @property
    def encoder(self) -> SpectrumEncoder:
        return cast(SpectrumEncoder, self.encoders[0])
