"""A batch of molecules as flat tensors, sorted by size so that molecules of one size can be stacked."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.graph_collections.molecules import Molecules
from pipeline.graphs.collection import compute_offsets, concatenate_ranges
from pipeline.solver.batched import CollectionSpectra
from specformer.models.encoder.attention_pattern import AttentionPattern, compute_attention
from specformer.models.graph.pairs import Pairs


class MoleculeStacks(AttentionPattern):
    """The attention pattern in which each molecule's eigenvalues attend only to each other."""

    def __init__(self, eigenvalues: Tensor, eigenvectors: list[Tensor]) -> None:
        super().__init__(eigenvalues)
        self.eigenvectors = eigenvectors

    def stack_rows(self, rows: Tensor) -> list[Tensor]:
        """Return `rows`, one for each atom, as one molecules × atoms × … tensor for each size."""
        shapes = [vectors.shape[:2] for vectors in self.eigenvectors]
        parts = rows.split([shape.numel() for shape in shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, p: float) -> Tensor:
        stacks = zip(*map(self.stack_rows, (query, key, value)), strict=True)
        return torch.cat(
            [compute_attention(queries, keys, values, p).flatten(0, 1) for queries, keys, values in stacks]
        )

    def compute_bases(self, spectra: Tensor) -> Tensor:
        """Return (U diag(G_m) Uᵀ)[i, j] for G = `spectra`, with rows for ordered pairs and columns for heads."""
        return torch.cat(
            [
                torch.bmm(vectors, (vectors.mT[..., None] * gains[:, :, None]).flatten(2)).view(-1, spectra.shape[1])
                for vectors, gains in zip(self.eigenvectors, self.stack_rows(spectra), strict=True)
            ]
        )


@dataclass(frozen=True)
class Batch:
    """There is a message for each atom and no bond, and one for each atom and each kind of bond that it has.

    `atoms` and `bonds` are one-hot, with all tables side by side; the last column of `bonds` is no bond. Any numeric
    features follow in `atoms`.
    """

    graphs: np.ndarray
    sizes: Tensor
    graph_indices: Tensor
    atoms: Tensor
    senders: Tensor
    bonds: Tensor
    pairs: Pairs
    # For each unordered pair, one of its ordered pairs.
    representatives: Tensor
    stacks: MoleculeStacks


def create_batch(
    molecules: Molecules,
    spectra: CollectionSpectra,
    graphs: np.ndarray,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> Batch:
    """Return the `graphs` of `molecules` with their `spectra`, on `device` in `dtype`."""
    collection = molecules.graphs
    graphs = graphs[np.argsort(collection.sizes[graphs], kind="stable")]
    sizes, bond_counts = collection.sizes[graphs].astype(np.int64), collection.edge_counts[graphs]
    graph_offsets, graph_indices = compute_offsets(sizes), np.repeat(np.arange(len(graphs)), sizes)
    atom_count, atom_offsets, pair_starts = (
        len(graph_indices),
        graph_offsets[graph_indices],
        compute_offsets(sizes[graph_indices]),
    )
    receivers, senders = (
        np.repeat(np.arange(atom_count), sizes[graph_indices]),
        concatenate_ranges(atom_offsets, sizes[graph_indices]),
    )

    def get_pair_index(receiver: np.ndarray, sender: np.ndarray) -> np.ndarray:
        return (pair_starts[:-1] - atom_offsets)[receiver] + sender

    upper = np.flatnonzero(receivers < senders)
    representatives, unordered = (
        np.concatenate([get_pair_index(*[np.arange(atom_count)] * 2), upper]),
        np.empty_like(senders),
    )
    unordered[representatives] = np.arange(len(representatives))
    unordered[get_pair_index(senders[upper], receivers[upper])] = unordered[upper]

    rows = concatenate_ranges(collection.edge_starts[graphs], bond_counts)
    ends = collection.edges[rows] + np.repeat(graph_offsets[:-1], bond_counts)[:, None]
    (sources, targets), kinds = np.concatenate([ends, ends[:, ::-1]]).T, np.tile(molecules.bonds[rows], (2, 1))
    codes = np.ravel_multi_index((sources, *kinds.T), (atom_count, *molecules.bond_kinds))
    _, distinct, indices = np.unique(codes, return_index=True, return_inverse=True)
    senders[get_pair_index(targets, sources)] = atom_count + indices
    bonds = np.zeros((atom_count + len(distinct), sum(molecules.bond_kinds) + 1), np.float32)
    bonds[:atom_count, -1], bonds[atom_count:, :-1] = 1, _encode_one_hot(kinds[distinct], molecules.bond_kinds)

    def to_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device, dtype if array.dtype.kind == "f" else None)

    atom_rows = concatenate_ranges(collection.node_starts[graphs], sizes)
    atoms = _encode_one_hot(molecules.atoms[atom_rows], molecules.atom_kinds)
    if molecules.features is not None:
        atoms = np.hstack([atoms, molecules.features[atom_rows].toarray()])
    vectors = [
        to_device(spectra.stack_graphs(collection, equal_size_graphs)[1])
        for equal_size_graphs in np.split(graphs, 1 + np.flatnonzero(np.diff(sizes)))
    ]
    return Batch(
        graphs,
        to_device(sizes),
        to_device(graph_indices),
        to_device(atoms),
        to_device(np.concatenate([np.arange(atom_count), sources[distinct]])),
        to_device(bonds),
        Pairs(*map(to_device, (receivers, senders, unordered, pair_starts))),
        to_device(representatives),
        MoleculeStacks(torch.from_numpy(spectra.eigenvalues[atom_rows]).to(device), vectors),
    )


def _encode_one_hot(categories: np.ndarray, kinds: tuple[int, ...]) -> np.ndarray:
    one_hot = np.zeros((len(categories), sum(kinds)), np.float32)
    np.put_along_axis(one_hot, categories + compute_offsets(np.array(kinds))[:-1], 1, axis=1)
    return one_hot


def split_into_batches(
    sizes: np.ndarray, graphs: np.ndarray, max_graph_count: int, max_pair_count: int
) -> Iterator[np.ndarray]:
    """Yield `graphs` in order, in batches of about `max_graph_count` and `max_pair_count` for these `sizes`.

    A batch never has only one atom, because batch norm needs two.
    """
    pairs, first = compute_offsets(sizes[graphs].astype(np.int64) ** 2), 0
    while first < len(graphs):
        end = min(first + max_graph_count, int(np.searchsorted(pairs, pairs[first] + max_pair_count, "right")) - 1)
        end = max(end, first + 1 + int(sizes[graphs[first]] == 1))
        end += pairs[-1] - pairs[min(end, len(graphs))] == 1
        yield graphs[first:end]
        first = end
