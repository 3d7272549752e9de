"""AdamW, and Muon (Jordan et al.) for the layers' weight matrices. Neither synchronizes with the GPU."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from empathflow.data_contracts.settings.training import TrainSettings
from empathflow.model.networks.network import Network
from empathflow.model.runs.checkpoint import OptimizerState

ADAMW_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.98,
    "eps": 1e-9,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = 5 * [(3.4445, -4.775, 2.0315)]


class Optimizer:
    """Updates each trainable parameter with AdamW or Muon.

    torch's Muon updates one matrix at a time, with a learning rate that a CUDA graph cannot replay. torch's optimizer
    classes also import its compiler, which takes seconds.
    """

    def __init__(self, network: Network, settings: TrainSettings, precision: torch.dtype) -> None:
        self.settings = settings
        self.precision = precision
        self.parameters = {name: weights for name, weights in network.named_parameters() if weights.requires_grad}
        self.learning_rate = torch.zeros((), device=next(network.parameters()).device)
        self.state: OptimizerState = {}
        self._names_by_shape: dict[torch.Size, list[str]] = defaultdict(list)  # for Muon
        self._names_by_weight_decay: dict[float, list[str]] = defaultdict(list)  # for AdamW
        for name, parameter in self.parameters.items():
            is_matrix = parameter.dim() > 1
            self.state[name] = {"momentum": torch.zeros_like(parameter)}
            if is_matrix and settings.optimiser == "muon" and network.is_muon_parameter(name):
                self._names_by_shape[parameter.shape].append(name)
            else:
                self._names_by_weight_decay[settings.weight_decay if is_matrix else 0.0].append(name)
                self.state[name] |= {"square": torch.zeros_like(parameter), "step": parameter.new_zeros(())}

    @property
    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]

    @torch.no_grad()
    def step(self) -> None:
        if self.settings.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.parameters.values(), self.settings.max_gradient_norm, foreach=True)
        for weight_decay, names in self._names_by_weight_decay.items():
            self._apply_adamw_update(names, weight_decay)
        for names in self._names_by_shape.values():
            self._apply_muon_update(*self._collect_tensors(names, "momentum"))
        if self.learning_rate.is_cuda:  # a replayed step adds to the gradients that it was captured with
            torch._foreach_zero_(self.gradients)
        else:
            for parameter in self.parameters.values():
                parameter.grad = None

    def load_state(self, optimizer_state: OptimizerState) -> None:
        for name, parameter_state in optimizer_state.items():
            for key, value in parameter_state.items():
                self.state[name][key].copy_(value)

    def _collect_tensors(self, names: list[str], *state_keys: str) -> list[list[Tensor]]:
        """Return the parameters that have a gradient, their gradients, and their state for each of `state_keys`."""
        gradients_by_name = {name: gradient for name in names if (gradient := self.parameters[name].grad) is not None}
        state_tensors = ([self.state[name][key] for name in gradients_by_name] for key in state_keys)
        return [[self.parameters[name] for name in gradients_by_name], [*gradients_by_name.values()], *state_tensors]

    def _apply_adamw_update(self, names: list[str], weight_decay: float) -> None:
        parameters, gradients, momenta, squares, steps = self._collect_tensors(names, "momentum", "square", "step")
        adamw(
            parameters,
            gradients,
            momenta,
            squares,
            [],
            steps,
            lr=self.learning_rate,
            weight_decay=weight_decay,
            **ADAMW_OPTIONS,
        )

    def _apply_muon_update(self, matrices: list[Tensor], gradients: list[Tensor], momenta: list[Tensor]) -> None:
        """Apply orthogonalized Nesterov momentum, scaled to the size of an AdamW step."""
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MUON_MOMENTUM)
        updates = compute_orthogonal_matrices(torch.stack(gradients), self.precision)
        updates *= self.learning_rate * 0.2 * max(matrices[0].shape) ** 0.5
        torch._foreach_mul_(matrices, 1 - self.learning_rate * self.settings.weight_decay)
        torch._foreach_sub_(matrices, updates.unbind())


def compute_orthogonal_matrices(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Return the [count, rows, columns] `matrices` with every singular value near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    estimate: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(precision)
    for a, b, c in NEWTON_SCHULZ_COEFFICIENTS:
        gram = estimate.mT @ estimate if is_tall else estimate @ estimate.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        left, right = (estimate, polynomial) if is_tall else (polynomial, estimate)
        estimate = torch.baddbmm(estimate, left, right, beta=a)
    return estimate.float()
