"""torch's optimisers, by their functional forms. Their classes import torch's compiler, which takes a second."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamax import adamax
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

Method = Literal["adam", "adamax", "rmsprop", "sgd"]

# What each keeps for a parameter, by torch's names.
_KEPT = {
    "adam": ("exp_avg", "exp_avg_sq", "step"),
    "adamax": ("exp_avg", "exp_inf", "step"),
    "rmsprop": ("square_avg", "step"),
    "sgd": ("momentum_buffer",),
}
_BETAS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class Optimizer:
    """With torch's defaults, but that SGD has a momentum of 0.9, and Adam decays weights as AdamW does."""

    def __init__(self, method: Method, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self.method, self.parameters, self.weight_decay = method, list(parameters), weight_decay
        self.state: dict[int, dict[str, Tensor]] = {}  # by the parameter's number

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def restore(self, number: int, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self._state_of(number).items():
            tensor.copy_(saved[name])

    @torch.no_grad()
    def step(self, rate: float) -> None:
        numbers = [number for number, parameter in enumerate(self.parameters) if parameter.grad is not None]
        weights = [self.parameters[number] for number in numbers]
        gradients: list[Any] = [weight.grad for weight in weights]
        kept: list[Any] = [[self._state_of(number)[name] for number in numbers] for name in _KEPT[self.method]]
        shared: dict[str, Any] = {"lr": rate, "weight_decay": self.weight_decay, "maximize": False}
        match self.method:
            case "adam":
                shared |= {"fused": True, "decoupled_weight_decay": True, "amsgrad": False}
                adam(weights, gradients, kept[0], kept[1], [], kept[2], **_BETAS, **shared)
            case "adamax":
                adamax(weights, gradients, kept[0], kept[1], kept[2], **_BETAS, **shared)
            case "rmsprop":
                shared |= {"alpha": 0.99, "eps": 1e-8, "momentum": 0, "centered": False}
                rmsprop(weights, gradients, kept[0], [], [], kept[1], **shared)
            case "sgd":
                sgd(weights, gradients, kept[0], momentum=0.9, dampening=0, nesterov=False, **shared)

    def _state_of(self, number: int) -> dict[str, Tensor]:
        if number not in self.state:
            weight = self.parameters[number]
            # Only the fused form reads its count of steps on the device. The others would wait for it there.
            count = torch.zeros((), device=weight.device if self.method == "adam" else "cpu")
            self.state[number] = {
                name: count if name == "step" else torch.zeros_like(weight) for name in _KEPT[self.method]
            }
        return self.state[number]
