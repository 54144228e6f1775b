"""The rounding that an INT8 export will add to a network, in a form that can be trained through.

An export folds batch norms and reorders channels, and neither moves a grid that has one scale for
an activation and one for each output channel of the weights. So the published network can stand
for the rewritten one.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...calib.int8.placement import is_worthwhile_kernel, is_worthwhile_matrix
from ...calib.int8.planning import SMALLEST_SCALE
from ...calib.int8.ranges import LEVELS

_CONVOLUTIONS = (functional.conv2d, functional.conv3d)


class Int8Rounding(TorchFunctionMode):
    """Within it, each layer that an export would run in INT8 rounds its input and its weights.

    Activations go to a grid `coarseness` times as wide as INT8's. The export runs `streams` such
    networks as the groups of one, which leaves their narrow layers out of INT8.
    """

    def __init__(self, coarseness: float = 1.0, streams: int = 1) -> None:
        super().__init__()
        self._levels, self._streams = LEVELS / coarseness, streams

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _runs_in_int8(func, args, self._streams):
            x, weights, *rest = args
            args = (_rounded_activations(x, self._levels), _rounded_weights(weights), *rest)
        return func(*args, **(kwargs or {}))


def _runs_in_int8(func: Any, args: Any, streams: int) -> bool:
    if func is functional.linear:
        return args[0].ndim > 2 and is_worthwhile_matrix(tuple(args[1].shape))
    if func not in _CONVOLUTIONS:
        return False
    x, weights = args[:2]
    shape, groups = tuple(weights.shape), x.shape[1] // weights.shape[1]
    if x.ndim == 5 and x.shape[2] == 1:  # With one time step left, the export makes it 2D.
        shape = shape[:2] + shape[3:]
    return is_worthwhile_kernel((streams * shape[0], *shape[1:]), streams * groups)


def _rounded_activations(x: Tensor, levels: float) -> Tensor:
    """The export measures its ranges afresh, so the step follows the peaks, gradient and all.

    That is what trains a network to tame the outliers that cost the other values their digits.
    """
    rows = x.flatten(1)
    peaks = rows.gather(1, rows.detach().abs().argmax(dim=1, keepdim=True)).float()
    step = (peaks.abs().amax() / levels).clamp(min=SMALLEST_SCALE)
    with torch.no_grad():
        exact = x.float() / step
        error = exact.round().sub_(exact)
    return torch.addcmul(x, error, step)


def _rounded_weights(weights: Tensor) -> Tensor:
    with torch.no_grad():
        peaks = weights.abs().amax(tuple(range(1, weights.ndim)), keepdim=True)
        steps = (peaks / LEVELS).clamp_(min=torch.finfo(weights.dtype).tiny)
        error = (weights / steps).round_().mul_(steps).sub_(weights)
    return weights + error
