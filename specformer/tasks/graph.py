"""Molecule prediction: one training epoch and one evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline.common.errors import InputError, Parameter
from pipeline.common.text import format_size
from pipeline.graph_collections.molecules import Molecules
from pipeline.node_data.datatypes import Split, encode_split
from pipeline.solver.batched import CollectionSpectra
from specformer.models.encoder.condensed_attention import condense_attention
from specformer.models.graph.batch import Batch, create_batch, split_into_batches
from specformer.models.graph.model import GraphSpecformer
from specformer.ops.products import use_dynamic_shapes
from specformer.results.metrics import choose_metric
from specformer.settings.schema import Config, ModelConfig
from specformer.tasks.base import LearnedFilters, Task
from specformer.training.loop import Score
from specformer.training.objective import create_objective, encode_objective
from specformer.training.optimiser import Optimiser
from specformer.training.placement import get_available_bytes, measure_baseline_bytes

# Evaluation batches are sized to fit the cache on a CPU, and to amortise the kernel launches on a GPU.
_EVALUATION_ENTRIES = {"cpu": 1 << 21, "cuda": 1 << 26}
_PLOTTED_MOLECULE_COUNT = 200


def estimate_bytes_per_pair(model: ModelConfig) -> int:
    """Return the training memory of `model` for each atom pair. It counts a GPU's gathers, which need the most."""
    return 4 * model.width * (7 + 6 * (1 if model.variant == "small" else model.layers))


def estimate_fixed_bytes(molecules: Molecules, model: ModelConfig, memory: str | float | None = None) -> float:
    """Return the memory that `molecules` and `model` need for any batch size, under the limit `memory`."""
    weights, data_bytes = 16 * 12 * model.layers * model.width**2, 60 * len(molecules.atoms)
    data_bytes += 0 if molecules.features is None else 24 * molecules.features.nnz
    # The typical figure is a lower bound, so that batches do not depend on small differences between processes.
    baseline_bytes = max(measure_baseline_bytes(data_bytes, limit) for limit in (None, memory))
    return baseline_bytes + data_bytes + weights + 5 * molecules.graphs.pair_starts[-1]


def compute_max_pair_count(
    molecules: Molecules, model: ModelConfig, device: torch.device, memory: str | float | None
) -> int:
    """Return the number of atom pairs in a batch of `molecules` that `model` can train on `device` within `memory`."""
    available_bytes, base_bytes = (
        get_available_bytes(device, memory),
        estimate_fixed_bytes(molecules, model, memory) * (device.type == "cpu"),
    )
    size = int(molecules.graphs.sizes[largest := molecules.graphs.sizes.argmax()])
    if (required_bytes := base_bytes + size**2 * estimate_bytes_per_pair(model)) > available_bytes:
        raise InputError(
            f"The graph {str(molecules.ids[largest])[:40]!r} has {size:,} nodes, with which this model needs about "
            f"{format_size(required_bytes)}, but it has {format_size(available_bytes)}. Raise ",
            Parameter("memory"),
            ", or remove the graph.",
        )
    return int((available_bytes - base_bytes) / estimate_bytes_per_pair(model))


def create_model(molecules: Molecules, output_count: int, config: ModelConfig) -> GraphSpecformer:
    """Return a new model of `config`, from the inputs of `molecules` to `output_count` outputs."""
    return GraphSpecformer(molecules.atom_kinds, molecules.bond_kinds, output_count, config, molecules.feature_count)


@dataclass(frozen=True)
class BatchSource:
    molecules: Molecules
    spectra: CollectionSpectra
    device: torch.device
    max_pair_count: int

    def iterate_batches(
        self, graphs: np.ndarray, max_graph_count: int, max_pair_count: float = np.inf
    ) -> Iterator[Batch]:
        """Yield `graphs` in batches of at most `max_graph_count` molecules and `max_pair_count` pairs."""
        for part in split_into_batches(
            self.molecules.graphs.sizes, graphs, max_graph_count, int(min(max_pair_count, self.max_pair_count))
        ):
            yield create_batch(self.molecules, self.spectra, part, self.device)

    @torch.no_grad()
    @use_dynamic_shapes()
    def compute_outputs(self, model: GraphSpecformer, rows: np.ndarray, embeddings: bool = False) -> Tensor:
        """Return the outputs or `embeddings` of `model` for `rows`.

        Batches are formed by size, which changes no result.
        """
        order = np.argsort(self.molecules.graphs.sizes[rows], kind="stable")
        batches = self.iterate_batches(
            rows[order], len(rows), _EVALUATION_ENTRIES[self.device.type] // model.config.width
        )
        model.eval()
        return torch.cat([model(batch, embeddings) for batch in batches])[np.argsort(order)]


class MoleculeTask(Task):
    model: GraphSpecformer
    metric: str

    def __init__(self, config: Config, batch_source: BatchSource, split: Split) -> None:
        molecules, labels = batch_source.molecules, batch_source.molecules.labels
        self.batch_source, self.split, self._batch_size = batch_source, split, config.train.batch
        self.metric = choose_metric(labels.task, config.train.metric)
        self.objective = create_objective(labels, split.train, config.train.class_weights)
        self.model = create_model(molecules, len(labels.names), config.model)
        self.model.to(batch_source.device)

    @use_dynamic_shapes()
    def train_epoch(self, optimiser: Optimiser) -> float:
        self.model.train()
        # In place: a small tensor kept from each step would fragment the heap.
        total, labels = torch.zeros((), device=self.batch_source.device), self.batch_source.molecules.labels.values
        for batch in self.batch_source.iterate_batches(
            self.split.train[torch.randperm(len(self.split.train)).numpy()], self._batch_size
        ):
            optimiser.zero_grad()
            loss = self.objective.compute_mean_loss(self.model(batch), labels[batch.graphs])
            loss.backward()
            optimiser.step()
            total += loss.detach() * len(batch.graphs)
        return total.item() / len(self.split.train)

    def evaluate(self, part: str) -> Score:
        rows = encode_split(self.split)[part]
        result = self.objective.score_part(
            self.metric, self.compute_outputs(rows), self.batch_source.molecules.labels.values, self.split, part
        )
        # These entries let new molecules be predicted without the training data.
        return result._replace(
            details={
                **result.details,
                "objective": encode_objective(self.objective),
                "atom_kinds": self.batch_source.molecules.atom_kinds,
            }
        )

    def compute_outputs(self, rows: np.ndarray, embeddings: bool = False) -> Tensor:
        return self.batch_source.compute_outputs(self.model, rows, embeddings)

    def get_predictor(self) -> Self:
        return self

    @torch.no_grad()
    def compute_learned_filters(self) -> LearnedFilters:
        encoder, gains, spectra = self.model.eval().encoder, [], []
        for batch in self.batch_source.iterate_batches(
            self.split.test[:_PLOTTED_MOLECULE_COUNT], _PLOTTED_MOLECULE_COUNT
        ):
            gains.append(encoder(encoder.encode_eigenvalues(batch.stacks.points), batch.stacks).cpu().numpy())
            spectra += [part.cpu().numpy() for part in batch.stacks.points.split(batch.sizes.tolist())]
        return LearnedFilters(
            1 - np.concatenate(spectra),
            np.concatenate(gains),
            condense_attention(encoder, spectra, lambda eigenvalues: 1 - eigenvalues),
            f"For up to {_PLOTTED_MOLECULE_COUNT} test graphs, whose operator has the eigenvalues 1 − λ.",
        )
