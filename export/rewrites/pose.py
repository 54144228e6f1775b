"""RTMPose, rewritten for a target."""

import copy

from torch import nn

from ...models.rtmpose import PyramidPooling, RtmPose
from . import Target
from .pose_pooling import ChainedPooling


def rewrite_pose(network: RtmPose, target: Target | None) -> nn.Module:
    """A copy of `network` with the same inputs and outputs; with no target, an unchanged one."""
    network = copy.deepcopy(network).eval()
    if target == "cpu":
        for name, module in list(network.named_modules()):
            if isinstance(module, PyramidPooling):
                network.set_submodule(name, ChainedPooling(module))
    return network.eval()
