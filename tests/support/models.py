"""Node-level models with random weights, and their literal references."""

import torch

from benchmarks.baselines.literal import LiteralSpecformer
from specformer.models.node.model import Specformer
from specformer.settings.schema import ModelConfig

CLASSES = 5


def create_perturbed_model(features, **options):
    """Return a model with weights of ordinary size, so that attention is far from uniform and every term matters."""
    torch.manual_seed(0)
    model = Specformer(features, CLASSES, ModelConfig(width=16, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def create_reference_model(model):
    reference = LiteralSpecformer(model.input.in_features, CLASSES, model.config)
    reference.copy_weights(model)
    return reference.double()


def assert_near(actual, expected, tolerance, scale=None):
    assert (actual.cpu() - expected).abs().max() <= tolerance * (scale or expected.abs().max())
