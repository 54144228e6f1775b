"""Zeiler and Fergus's deconvolution for C3D: from one activation back to the pixels behind it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .c3d import C3d


class Activations(NamedTuple):
    # [1, channels, time, height, width], rectified and not yet pooled.
    maps: Tensor
    # For each pool on the way, by the layer before it: where its maxima were.
    switches: dict[str, Tensor]


@torch.inference_mode()
def activate(network: C3d, clip: Tensor, layer: str) -> Activations:
    x, switches = clip, {}
    for name, conv, pool in network.layers():
        x = conv(x).relu()
        if name == layer:
            break
        if pool:
            x, switches[name] = functional.max_pool3d(x, pool, return_indices=True)
    return Activations(x, switches)


@torch.inference_mode()
def deconvolve(network: C3d, activations: Activations, layer: str, channel: int) -> Tensor:
    """The strongest activation of a channel, projected to the clip's shape.

    This is not the gradient: the signal itself is rectified on its way down, and the masks of the
    forward pass are not used.
    """
    chosen = activations.maps[0, channel]
    x = torch.zeros(activations.maps.shape)
    x[0, channel].view(-1)[chosen.argmax()] = chosen.max()
    layers = list(network.layers())
    below = layers[: [name for name, _, _ in layers].index(layer) + 1]
    for name, conv, pool in reversed(below):
        if pool and name != layer:
            x = functional.max_unpool3d(x, activations.switches[name], pool)
        x = functional.conv_transpose3d(x.relu(), conv.weight, padding=1)
    return x
