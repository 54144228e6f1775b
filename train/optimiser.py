"""Muon for matrices and Adam for the rest, and the learning rate's schedule."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from .task import Schedule

_WARM_UP = 0.02
_DECAY = 0.7
_MOMENTUM = 0.9


class Optimiser(torch.optim.AdamW):
    """AdamW, or for matrices momentum orthogonalised by Newton-Schulz (Muon: Jordan et al., 2024).

    PyTorch's Muon takes no convolutions, and computes in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._schedule = schedule
        groups: dict[tuple[float, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                factors = (
                    f for start, f in schedule.rate_factors.items() if name.startswith(start)
                )
                # Depthwise filters and single outputs have no matrix worth orthogonalising.
                is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) > 2
                groups[next(factors, 1.0), is_matrix].append(parameter)
        super().__init__(
            [
                {
                    "params": parameters,
                    "factor": factor,
                    "muon": is_matrix and schedule.optimiser == "muon",
                    "weight_decay": schedule.weight_decay * is_matrix,
                }
                for (factor, is_matrix), parameters in groups.items()
            ],
            betas=(0.9, 0.99),
            # FP16's loss scaler trusts a fused optimiser to skip overflowed steps by itself.
            # False, unlike None, would also make a GPU step one tensor at a time.
            fused=next(network.parameters()).is_cpu or None,
        )

    def set_rate(self, step: int) -> float:
        """Set and return the rate of a step, counted from 1."""
        steps, final = self._schedule.steps, self._schedule.final_share
        remaining = min((steps - step + 1) / (_DECAY * steps), 1)
        share = min(step / (_WARM_UP * steps), final + (1 - final) * remaining)
        for group in self.param_groups:
            group["lr"] = self._schedule.learning_rate * share * group["factor"]
        return self._schedule.learning_rate * share

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in (group for group in self.param_groups if group["muon"]):
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                self._muon_step(parameters, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _muon_step(self, parameters: list[Tensor], rate: float, weight_decay: float) -> None:
        directions = []
        for parameter in parameters:
            state, gradient = self.state[parameter], parameter.grad
            assert gradient is not None
            if not state:  # Adam expects a step count in whatever state it loads.
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            directions.append(gradient.lerp(momentum, _MOMENTUM).flatten(1))
            parameter.grad = None  # So that Adam passes it by.
        updates = _orthogonalise(torch.stack(directions))
        # This gives updates the size of Adam's, so that both can share a rate.
        size = 0.2 * math.sqrt(max(updates.shape[1:]))
        for parameter, update in zip(parameters, updates, strict=True):
            parameter.mul_(1 - rate * weight_decay)
            parameter.sub_(update.reshape(parameter.shape), alpha=rate * size)


def _orthogonalise(x: Tensor) -> Tensor:
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT
    x = x / (x.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
