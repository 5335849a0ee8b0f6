"""The settings that a search tries."""

import math
from typing import Any

import optuna

from specformer.settings.schema import Config

# A learning rate that decays within this many epochs suits the residual model.
_MAX_RESIDUAL_EPOCHS = 200


def suggest_overrides(trial: optuna.Trial, config: Config, pair_counts: tuple[int, int]) -> dict[str, Any]:
    """Return the overrides of `config` for `trial`. `pair_counts` are the largest k and k_top that it may use.

    A config with a search is tuned as the residual model, and any other as its own kind of model.
    """
    is_residual = config.search is not None or config.model.propagate == "residual"
    share = trial.suggest_categorical("spectrum share", [0, 0.1, 0.3, 1] if is_residual else [0.1, 0.3, 1])
    overrides: dict[str, Any] = {
        "spectrum.k": math.ceil(share * pair_counts[0]),
        "spectrum.k_top": math.ceil(share * pair_counts[1]),
        "model.p_feat": trial.suggest_float("model.p_feat", 0, 0.6, step=0.1),
        "model.p_prop": trial.suggest_float("model.p_prop", 0.1, 0.7, step=0.1),
        "train.lr": trial.suggest_float("train.lr", 2e-3, 3e-2, log=True),
    }
    optimiser = trial.suggest_categorical("train.optimiser", ["adam", "adamw"])
    # AdamW needs about 500 times the decay of Adam for the same effect.
    decay = trial.suggest_float("decay", 2e-5, 4e-3, log=True) * (500 if optimiser == "adamw" else 1)
    overrides |= {"train.optimiser": optimiser, "train.weight_decay": decay}
    choices: dict[str, list[Any]] = {"model.layers": [1, 2], "model.polynomial": [0, 3]}
    if is_residual:
        overrides |= {"model.propagate": "residual", "train.warmup": 5}
        overrides["train.epochs"] = (
            min(config.train.epochs, _MAX_RESIDUAL_EPOCHS) if config.search else config.train.epochs
        )
        choices = {
            "model.layers": [1, 2, 3, 4, 8],
            "model.width": [32, 64, 128],
            "model.convolution": ["gcn", "sage"],
            "model.norm": ["batch", "layer", "none"],
            "model.label_inputs": [0, 0.5, 0.8],
            **{f"model.{name}": [False, True] for name in ("root", "input_layer", "degree_inputs", "neighbour_inputs")},
        }
    overrides |= {key: trial.suggest_categorical(key, values) for key, values in choices.items()}
    return {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in overrides.items()}
