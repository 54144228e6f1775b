"""Narrow boundary networks, and videos whose boundaries are known."""

import numpy as np
from safetensors.torch import save_file

from actedge.export.stages.boundaries import BoundaryRecipe
from actedge.models.boundaries import BoundaryNet, EncoderConfig, Vclr
from actedge.models.resnet2d import ResNet2dConfig
from actedge.runtime.video import write_video
from tests.support.synthetic import fill_weights

SIZE_HW = (32, 48)
KINDS = ("motion", "pc", "distance")


def narrow_network(kind="motion", width=8):
    resnet = ResNet2dConfig(depths=(1, 1, 1, 1), width=width)
    config = EncoderConfig(resnet, motion_width=0 if kind == "pc" else 16)
    network = Vclr(config) if kind == "distance" else BoundaryNet(config, compares=kind != "pc")
    return fill_weights(network, g2=1.4)


def narrow_table(folder, network, **keys):
    save_file(network.state_dict(), folder / "boundaries.safetensors")
    keys = {"size_hw": SIZE_HW, "threshold": 0.01 if isinstance(network, Vclr) else None} | keys
    return BoundaryRecipe(weights=str(folder / "boundaries.safetensors"), **keys)


def shots(seed, lengths):
    """Each shot is a pattern in colours of its own, sliding sideways."""
    rng, frames = np.random.default_rng(seed), []
    for length in lengths:
        blocks = rng.integers(0, 90, (8, 12, 3)) + rng.integers(0, 166, 3)
        pattern = blocks.repeat(4, 0).repeat(4, 1).astype(np.uint8)
        frames += [np.roll(pattern, 2 * step, axis=1) for step in range(length)]
    return np.stack(frames)


def write_shots(folder, seeds):
    """Videos at 10 fps with one cut each, and the path of the table of those."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["file,time"]
    for seed in seeds:
        first = 12 + 5 * seed % 17
        write_video(folder / f"{seed}.mp4", shots(seed, (first, 40 - first)), 10)
        lines.append(f"{seed}.mp4,{first / 10}")
    (folder / "boundaries.csv").write_text("\n".join(lines))
    return folder / "boundaries.csv"
