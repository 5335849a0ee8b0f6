"""Adam without PyTorch's optimiser classes, whose import of the compiler costs two seconds and 130 MB."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from specformer.settings.schema import TrainConfig


class Optimiser:
    """The Adam or AdamW of `config` for `model`. Its state dict has the layout of `torch.optim.Adam`'s."""

    def __init__(self, model: torch.nn.Module, config: TrainConfig) -> None:
        self.learning_rate, self._config = config.lr, config
        self._parameters = list(model.parameters())
        self._state: dict[int, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have gradients."""
        active = {index: parameter for index, parameter in enumerate(self._parameters) if parameter.grad is not None}
        for index in active.keys() - self._state.keys():
            moments = {name: torch.zeros_like(active[index]) for name in ("exp_avg", "exp_avg_sq")}
            self._state[index] = moments | {"step": torch.zeros((), device=active[index].device)}
        means, squares, steps = (
            [self._state[index][name] for index in active] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        gradients: list[Any] = [parameter.grad for parameter in active.values()]
        adam(
            list(active.values()), gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False,
            lr=self.learning_rate, beta1=0.9, beta2=self._config.beta2, eps=1e-8,
            weight_decay=self._config.weight_decay, decoupled_weight_decay=self._config.optimiser == "adamw",
        )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, record: dict[str, Any]) -> None:
        self._state = {
            index: {name: tensor.to(self._parameters[index].device) for name, tensor in state.items()}
            for index, state in record["state"].items()
        }
