"""Pose and skeleton networks with seeded weights: full-size golden ones, and tiny ones."""

import numpy as np
import torch

from actedge.models.agcn import Agcn, AgcnConfig
from actedge.models.rtmpose import RtmPose, RtmPoseConfig
from tests.support.synthetic import fill_weights

AGCN_VARIANTS = {
    "mm_coco17": AgcnConfig("mmaction2", "coco17", 60),
    "mm_ntu25": AgcnConfig("mmaction2", "ntu25", 60),
    "orig_ntu25": AgcnConfig("paper", "ntu25", 60),
    "orig_openpose18": AgcnConfig("paper", "openpose18", 400),
}


def golden_rtmpose(test_data, size):
    """RTMPose "t", "s" or "m" with the weights of its golden outputs."""
    golden = np.load(test_data / f"reference/pose/golden/rtmpose_{size}.npz")
    network = RtmPose(RtmPoseConfig.preset(size))
    return fill_weights(network, float(golden["g1"]), float(golden["g2"]))


def golden_agcn(test_data, variant):
    """One of `AGCN_VARIANTS` with the weights of its golden outputs."""
    golden = np.load(test_data / f"reference/agcn/golden/{variant}.npz")
    network = Agcn(AGCN_VARIANTS[variant])
    return fill_weights(network, float(golden["g1"]), float(golden["g2"]), keep=["backbone.A"])


def tiny_rtmpose(size_hw=(64, 48), joints=17, widths=(8, 12, 16, 24, 32), depths=(1, 2, 1, 1)):
    config = RtmPoseConfig(widths, depths, joints, size_hw, hidden=32, key_width=16)
    return fill_weights(RtmPose(config), g2=2.0)


def tiny_agcn(
    flavour="mmaction2", layout="coco17", classes=6, seed=0, slots=2, widths=(8, 8, 16, 16)
):
    """A four-block 2s-AGCN. Different seeds give different networks, as for two streams."""
    network = Agcn(AgcnConfig(flavour, layout, classes, slots, widths))
    fill_weights(network, g2=0.9, keep=["backbone.A"])
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter *= 0.5 + torch.rand(parameter.shape, generator=generator)
    return network


def key_table(path):
    """A table of published keys as {key: (shape, dtype)}."""
    rows = (line.split("\t") for line in path.read_text().splitlines()[1:])
    return {key: (shape, dtype) for key, shape, dtype in rows}


def keys_of(network):
    """A network's state dict in the form of `key_table`."""
    return {
        key: (str(list(tensor.shape)).replace(" ", ""), str(tensor.dtype).removeprefix("torch."))
        for key, tensor in network.state_dict().items()
    }


def record_outputs(modules):
    """A dict that holds each named module's latest output."""
    outputs = {}
    for name, module in modules.items():
        module.register_forward_hook(lambda _, __, out, name=name: outputs.update({name: out}))
    return outputs
