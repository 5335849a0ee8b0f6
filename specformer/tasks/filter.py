"""Learning a known filter from one signal and its filtered copy (the paper's Table 1), for many signals at once."""

import copy
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.node_data.datatypes import NodeData
from specformer.models.encoder.attention_pattern import AttentionPattern
from specformer.models.encoder.condensed_attention import condense_attention
from specformer.models.encoder.grid import Grid, GridQueries
from specformer.models.node.model import Specformer
from specformer.models.node.spectra import get_encoder_input
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.base import LearnedFilters, Task
from specformer.training.loop import Score
from specformer.training.optimiser import Optimiser

FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "low-pass": lambda values: np.exp(-10 * values**2),
    "high-pass": lambda values: 1 - np.exp(-10 * values**2),
    "band-pass": lambda values: np.exp(-10 * (values - 1) ** 2),
    "band-rejection": lambda values: 1 - np.exp(-10 * (values - 1) ** 2),
    "comb": lambda values: np.abs(np.sin(np.pi * values)),
    "narrow-band": lambda values: np.exp(-100 * (values - 1) ** 2),
}


class _Pointwise(nn.Module):
    """The parts of `model` that do not involve U: its MLP on a signal's values, and its layers' gain at each λ."""

    def __init__(self, model: Specformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, values: Tensor, encoding: Tensor, pattern: AttentionPattern) -> tuple[Tensor, Tensor]:
        spectra, mix = self.model.encoder(encoding[None], pattern)[0], self.model.mix[..., 0]
        gain, *later_gains = (mix[:, :1] + mix[:, 1:] @ spectra.T).unbind()
        for factor in later_gains:
            gain = gain * factor
        return self.model.embed_features(values[None, :, None]).flatten(), gain


class Ensemble(nn.Module):
    """A model for each signal, as a row of `weights`; and for each its best weights so far, with their error."""

    best_weights: Tensor
    best_errors: Tensor

    def __init__(self, models: list[Specformer]) -> None:
        super().__init__()
        self.weights = nn.Parameter(
            torch.stack([nn.utils.parameters_to_vector(model.parameters()) for model in models])
        )
        self.register_buffer("best_weights", self.weights.detach().clone())
        self.register_buffer("best_errors", torch.full((len(models),), torch.inf))


class FilterTask(Task):
    """Each column x of the features has its own model, fitted to U g(Λ) Uᵀ x on the labelled nodes.

    U is the full basis, so by Parseval's identity the squared error is that of the spectral coefficients, minus that of
    the few unlabelled nodes. An epoch therefore makes one pass over U forward and one backward, shared by all the
    models.
    """

    metric = "squared_error"

    def __init__(self, config: Config, data: NodeData, eigenvectors: Eigenvectors) -> None:
        assert config.data.filter is not None
        device, self.eigenvectors, self._filter_name = eigenvectors.device, eigenvectors, config.data.filter
        signals = data.features if isinstance(data.features, np.ndarray) else data.features.toarray()
        models = [Specformer(1, 1, config.model) for _ in signals.T]
        self.model, self._pointwise = Ensemble(models).to(device), _Pointwise(models[0].to(device))
        self._scored_nodes, self._unscored_nodes = (
            np.flatnonzero(mask) for mask in (data.labels.is_labelled, ~data.labels.is_labelled)
        )
        self.signals = torch.tensor(signals, device=device)
        self.true_filter = torch.tensor(FILTERS[config.data.filter](eigenvectors.eigenvalues)).to(self.signals)
        self._targets = self.true_filter[:, None] * eigenvectors.analyse(self.signals)
        # An image has only 256 grey levels, so the MLP is evaluated once for each.
        levels, indices = zip(*(np.unique(signal, return_inverse=True) for signal in signals.T), strict=True)
        self._levels = torch.tensor(np.array([np.resize(row, max(map(len, levels))) for row in levels]), device=device)
        self._level_indices = torch.tensor(np.array(indices), device=device)
        self._pattern = self._full_pattern = get_encoder_input(models[0].encoder, eigenvectors, config.model.attention)[
            1
        ]
        if isinstance(self._pattern, Grid):
            self._pattern = GridQueries(self._pattern)
        self._encoding = models[0].encoder.encode_eigenvalues(self._pattern.points)

    def compute_errors(self) -> Tensor:
        """Return each model's sum of squared errors."""
        embedded, gains = self._evaluate_pointwise(self.model.weights)
        residuals = gains * self.eigenvectors.analyse(embedded) - self._targets
        return residuals.square().sum(0) - self.eigenvectors.synthesise(residuals, self._unscored_nodes).square().sum(0)

    def _evaluate_pointwise(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return, as one column for each row of `weights`, H at the nodes and the gain at the eigenvalues."""
        shapes = {name: parameter.shape for name, parameter in self._pointwise.named_parameters()}

        def apply_model(weights: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
            parts = weights.split([shape.numel() for shape in shapes.values()])
            named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
            return torch.func.functional_call(self._pointwise, named, (levels, self._encoding, self._pattern))

        with warnings.catch_warnings():
            # On the CPU, vmap computes the models' attention sequentially, which suits the cache.
            warnings.filterwarnings("ignore", "There is a performance drop")
            embedded, gains = torch.vmap(apply_model)(weights, self._levels)
        return embedded.gather(1, self._level_indices).T, self._full_pattern.interpolate_queries(gains.T)[
            self._full_pattern.outputs
        ]

    def train_epoch(self, optimiser: Optimiser) -> float:
        optimiser.zero_grad()
        errors, ensemble = self.compute_errors(), self.model
        errors.sum().backward()
        with torch.no_grad():
            has_improved = errors < ensemble.best_errors
            ensemble.best_weights[has_improved], ensemble.best_errors[has_improved] = (
                ensemble.weights[has_improved],
                errors[has_improved],
            )
        optimiser.step()
        return errors.mean().item()

    @torch.no_grad()
    def evaluate(self, part: str) -> Score:
        """Return the score on `part`. The test runs each best model directly, with exact attention."""
        if part == "valid":
            return Score(error := self.model.best_errors.mean().item(), error)
        targets = self.eigenvectors.synthesise(self._targets, self._scored_nodes).double()
        outputs = [
            self.load_best_model(signal)(self.signals[:, signal, None], self.eigenvectors, self._scored_nodes)
            for signal in range(targets.shape[1])
        ]
        errors = (torch.cat(outputs, 1) - targets).square().sum(0)
        r2 = 1 - errors / (targets - targets.mean(0)).square().sum(0)
        return Score(error := errors.mean().item(), error, {"r2": r2.mean().item(), "errors": errors.tolist()})

    def get_predictor(self) -> None:
        return None

    @torch.no_grad()
    def compute_learned_filters(self) -> LearnedFilters:
        """Return each best model's gains times the slope of its MLP, because the two share one scale."""
        embedded, gains = self._evaluate_pointwise(self.model.best_weights)
        centred, eigenvalues = self.signals - self.signals.mean(0), self.eigenvectors.eigenvalues
        return LearnedFilters(
            eigenvalues,
            (gains * (embedded * centred).sum(0) / centred.square().sum(0)).cpu().numpy(),
            condense_attention(self.load_best_model(0).encoder, [eigenvalues]),
            "Each model's gain from input to output. Frequencies that an image lacks do not constrain it.",
            self.true_filter.cpu().numpy(),
            self._filter_name,
        )

    def load_best_model(self, signal: int) -> Specformer:
        """Return the model of column `signal` with its best weights and exact attention."""
        model = copy.deepcopy(self._pointwise.model).eval()
        model.set_attention("exact")
        nn.utils.vector_to_parameters(self.model.best_weights[signal].clone(), model.parameters())
        return model
