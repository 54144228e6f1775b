"""A narrow C3D with seeded weights, and footage whose classes it can learn in seconds."""

import numpy as np
from safetensors.torch import save_file

from actedge.export import load_recipe
from actedge.models.c3d import C3d, C3dConfig, cells_of
from actedge.runtime.video import write_video
from tests.support.synthetic import fill_weights

MOTIONS = ("across", "down", "still")


def tiny_c3d(classes=3, widths=(8, 8, 16, 16, 16), size_hw=(32, 32), pool5="padded", **more):
    return fill_weights(
        C3d(C3dConfig(classes, widths, 32, cells_of(size_hw), **more), pool5), g2=1.4
    )


def recipe_for(network, folder, *settings):
    save_file(network.state_dict(), folder / "c3d.safetensors")
    return load_recipe("c3d-small", [f"clips.weights={folder / 'c3d.safetensors'}", *settings])


def stripes(motion, seed, frames=24, side=48):
    """Stripes that drift, so that one frame does not tell `across` from `still`."""
    rng = np.random.default_rng(seed)
    phase, colour = rng.uniform(0, 6), rng.uniform(100, 127, 3)
    for frame in range(frames):
        wave = np.sin(np.arange(side) / 2 + phase + frame * (motion != "still"))
        image = np.broadcast_to(128 + wave[:, None] * colour, (side, side, 3))
        yield np.ascontiguousarray(image.swapaxes(0, 1) if motion == "down" else image, np.uint8)


def write_classes(folder, seeds):
    """A folder for each of `MOTIONS`, with a video for each seed."""
    for motion in MOTIONS:
        for seed in seeds:
            write_video(folder / motion / f"{seed}.mp4", stripes(motion, seed), 25)
    return folder
