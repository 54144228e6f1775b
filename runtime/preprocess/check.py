"""Comparing the pixels that a GPU resizes and crops with the host's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...common.errors import ActedgeError
from ..bundle.manifest import Manifest
from ..results import Image
from ..video.planes import FORMATS, RGB_COLOURS, Orientation, PlaneLayout, Planes
from .host import resize_frame
from .image_ops import DeviceImageOps, HostImageOps

# Pillow and OpenCV round their filter weights to fixed point.
PIXEL_TOLERANCE = 2

# Taken 1, 3 and 5 at a time, and 5 are padded.
_REGIONS = np.array([[100.5, 50.25, 300, 400], [0, 0, 200, 300], [-900, 300.5, 90, 120]], "f")
# Any mix of the channels will do. This one is gentle, so that rounded positions matter little.
_MIX = np.array([[0.7, 0.8, 0.6], [0, 0.2, 0.5], [0.4, 0, 0]], "f")


def check_pixels(manifest: Manifest, image_ops: DeviceImageOps) -> None:
    if (error := pixel_error(manifest, image_ops)) > PIXEL_TOLERANCE:
        raise ActedgeError(
            f"Resizing and cropping on {image_ops.backend.device} failed their self-check: pixels "
            f"are off by up to {error} grey levels."
        )


def pixel_error(manifest: Manifest, image_ops: DeviceImageOps) -> int:
    """The largest difference, in grey levels, between the device's pixels and the host's.

    The graphs were captured as they loaded, so these runs are replays, each on another picture.
    """
    worst = 0
    for index, (image, picture) in enumerate(_pictures()):
        host, device = HostImageOps(manifest).prepare(image), image_ops.prepare(picture)
        pairs = []
        if manifest.detector:
            pairs.append((host.resized(), device.resized()))
        if manifest.pose:
            regions = np.resize(_REGIONS, (1 + 2 * index, 4))
            pairs.append((host.crops(regions), device.crops(regions)))
        for expected, given in pairs:
            difference = np.asarray(expected, np.int16) - image_ops.backend.download(given)
            worst = max(worst, int(np.abs(difference).max()))
    return worst


def _pictures() -> Iterator[tuple[Image, Image | Planes]]:
    """Landscape RGB, upright RGB with lines that end inside a word, and a decoder's planes."""
    random = np.random.default_rng(0)
    for size_hw in (720, 1280), (853, 481):
        image = resize_frame(random.integers(0, 256, (27, 27, 3), np.uint8), size_hw, "bilinear")
        yield image, image
    yield _planar(image[:852, :480])


def _planar(channels: Image) -> tuple[Image, Planes]:
    """Planes of 4:2:0 and their RGB. FFmpeg's own rounding differs from one CPU to another."""
    luma, chroma = channels[..., 0], channels[::2, ::2, 1:]
    layout = PlaneLayout(
        FORMATS["yuv420p"], luma.shape, Orientation(mirrored_x=True), RGB_COLOURS @ _MIX
    )
    samples = np.dstack([luma, chroma.repeat(2, 0).repeat(2, 1)])
    rgb = (samples[:, ::-1] @ _MIX).round().clip(0, 255).astype(np.uint8)
    return rgb, Planes([luma, chroma[..., 0], chroma[..., 1]], layout)
