"""Train Specformer on stored spectra, and predict with it."""

__lazy_modules__ = [
    "specformer.api",
    "specformer.settings.schema",
    "specformer.spectral.eigenvectors",
    "specformer.models.node.model",
    "specformer.models.node.residual",
]

from specformer.api import load_run, train_run
from specformer.models.node.model import Specformer
from specformer.models.node.residual import ResidualSpecformer
from specformer.settings.schema import ModelConfig
from specformer.spectral.eigenvectors import Eigenvectors

__all__ = ["Eigenvectors", "ModelConfig", "ResidualSpecformer", "Specformer", "load_run", "train_run"]
