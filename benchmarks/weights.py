"""Seeded weights, for timing and testing networks whose checkpoints are not at hand."""

from __future__ import annotations

import zlib
from collections.abc import Collection
from typing import TypeVar

import numpy as np
import torch
from torch import nn

_Network = TypeVar("_Network", bound=nn.Module)


def fill_weights(
    network: _Network, g1: float = 1.0, g2: float = 1.0, keep: Collection[str] = (), seed: int = 0
) -> _Network:
    """Overwrite every float tensor but those in `keep` with a draw seeded by its key.

    `g1` scales vectors and `g2` matrices and kernels; they keep a deep network's outputs in range.
    """
    for key, tensor in network.state_dict().items():
        if not tensor.is_floating_point() or key in keep:
            continue
        random, shape = np.random.RandomState(zlib.crc32(key.encode(), seed)), tuple(tensor.shape)
        if key.endswith("running_var"):
            values = random.uniform(0.5, 1.5, shape)
        elif key.endswith(("running_mean", "bias")):
            values = random.normal(0, 0.1, shape)
        elif tensor.ndim <= 1:
            values = random.uniform(0.5, 1.0, shape) * g1
        else:
            values = random.normal(0, g2 / np.sqrt(tensor.numel() / shape[0]), shape)
        tensor.copy_(torch.from_numpy(np.asarray(values, np.float32)))
    return network.eval()
