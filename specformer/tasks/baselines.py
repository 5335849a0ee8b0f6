"""Cheap baselines: a constant, one that ignores the edges, and one that ignores the features."""

import numpy as np
import torch

from pipeline.node_data.datatypes import Split
from pipeline.node_data.labels import Labels
from specformer.results.metrics import choose_best, compute_score
from specformer.settings.schema import Config, ModelConfig, TrainConfig
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.smoothing import propagate_labels
from specformer.training.objective import create_objective

_STRENGTHS = (0.2, 0.5, 0.8, 0.95)


def create_mlp_config(config: Config) -> Config:
    """Return `config` with an MLP of one hidden layer as its model. It trains for no more epochs than `config`."""
    model = ModelConfig(propagate="residual", convolution="none", spectral_layers=0, layers=1, width=64, p_prop=0.5)
    epochs = min(config.train.epochs, 200)
    train = TrainConfig(lr=0.01, weight_decay=5e-4, epochs=epochs, patience=50, metric=config.train.metric)
    return config.model_copy(update={"model": model, "train": train})


def score_constant(labels: Labels, split: Split, metric: str) -> float:
    """Return the test `metric` of predicting the mean of the training `labels` of `split` for every row."""
    values, true = labels.values[split.train], labels.values[split.test]
    if labels.task == "classes":
        mean = np.bincount(values, minlength=len(labels.names)) / len(values)
    else:
        mean = np.ma.masked_invalid(values.astype(float)).mean(0).filled(0)
    return compute_score(metric, np.broadcast_to(mean, (len(true), len(mean))), true)


def score_label_propagation(graph: Eigenvectors, labels: Labels, split: Split, metric: str) -> dict[str, float]:
    """Return the validation and test `metric` of propagating the training `labels` of `split` over `graph`.

    The strength is chosen on validation.
    """
    objective = create_objective(labels, split.train)
    known = objective.expand_targets(objective.encode_targets(labels.values[split.train], graph.device))
    nodes, prior = torch.tensor(split.train, device=graph.device), known.nanmean(0).nan_to_num()

    def score_part(strength: float, part: int) -> float:
        ((estimates, _),) = propagate_labels(graph.get_operator("gcn"), nodes, known, prior, strength)
        outputs = objective.convert_to_outputs(estimates)
        return objective.score_outputs(metric, outputs[split[part]], labels.values[split[part]]).metric

    scores = {strength: score_part(strength, 1) for strength in _STRENGTHS}
    strength = choose_best(metric, scores, scores.__getitem__)
    return {"valid": scores[strength], "test": score_part(strength, 2)}
