"""The one training loop."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

_WARM_UP = 0.02
_DECAY = 0.7
_REPORTS = 40


def fit(
    network: nn.Module,
    next_loss: Callable[[], Tensor],
    steps: int,
    learning_rate: float,
    final_share: float = 0.0,
) -> list[float]:
    """Train in place and return every step's loss. `next_loss` runs `network` on a new batch.

    The rate warms up, holds, and falls linearly to `final_share` of itself. Parameters that do not
    require gradients stay as they are.
    """
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # Depthwise filters and single outputs have no matrix worth orthogonalising.
    matrices = [p for p in trained if p.ndim > 1 and min(p.shape[:2]) > 2]
    others = [p for p in trained if p.ndim <= 1 or min(p.shape[:2]) <= 2]
    muon, adam = _Muon(matrices), torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)

    network.train()
    losses: list[float] = []
    interval = math.ceil(steps / _REPORTS)
    for step in range(1, steps + 1):
        remaining = min((steps - step + 1) / (_DECAY * steps), 1)
        share = min(step / (_WARM_UP * steps), final_share + (1 - final_share) * remaining)
        loss = next_loss()
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise FloatingPointError(f"The loss is {losses[-1]} at step {step}; lower the rate.")
        for parameter in trained:
            parameter.grad = None
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(trained, 10.0, foreach=True)
        muon.step(learning_rate * share)
        adam.param_groups[0]["lr"] = learning_rate * share
        adam.step()
        if step % interval == 0:
            logger.info("step %d/%d: loss %.3f", step, steps, sum(losses[-interval:]) / interval)
    network.eval()
    return losses


class _Muon:
    """Momentum, orthogonalised by Newton-Schulz iteration (Jordan et al., 2024).

    PyTorch's own takes no convolutions, and computes in bfloat16, which many CPUs only emulate.
    """

    MOMENTUM = 0.9
    WEIGHT_DECAY = 0.05

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for parameter in parameters:
            self._by_shape[parameter.shape].append(parameter)
        self._momenta = {
            shape: torch.zeros(len(group), shape[0], shape[1:].numel())
            for shape, group in self._by_shape.items()
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, group in self._by_shape.items():
            gradients = torch.stack(
                [torch.zeros(shape) if p.grad is None else p.grad for p in group]
            ).flatten(2)
            momentum = self._momenta[shape].lerp_(gradients, 1 - self.MOMENTUM)
            updates = _orthogonalise(gradients.lerp(momentum, self.MOMENTUM))
            # This gives updates the size of Adam's, so that both can share a rate.
            size = 0.2 * math.sqrt(max(updates.shape[1:]))
            for parameter, update in zip(group, updates, strict=True):
                parameter.mul_(1 - rate * self.WEIGHT_DECAY)
                parameter.sub_(update.reshape(shape), alpha=rate * size)


def _orthogonalise(x: Tensor) -> Tensor:
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT
    x = x / (x.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
