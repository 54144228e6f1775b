"""Where frames are resized and cropped: on the host for a CPU, in a graph for a GPU.

On a GPU, frames are uploaded into one ring buffer, to which those graphs are bound once. So a frame
of any size is read where it was uploaded, with no copy and no change of shape.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np

from ...engines import Backend, Engine, Resident, TensorSpec
from ..bundle.folder import Bundle
from ..bundle.manifest import Manifest
from ..results import Floats, Image
from ..video import Frame
from ..video.planes import LAYOUT_FLOATS, WORD, PlaneLayout, Planes
from .host import crop_people, resize_frame, thinned
from .resampling import resize_filter

# 21 frames of 1080p or 5 of 4K, and as many words as a float can count exactly.
RING = TensorSpec((1 << 24,), np.dtype(np.int32))
RING_BYTES = RING.shape[0] * WORD
# A frame is given to a graph as its layout's vector, and then the word at which it starts.
START = LAYOUT_FLOATS

# The keys of `Manifest.imaging`, from this format on. Earlier ones have graphs that took RGB.
PLANES_FORMAT = 3
RESIZE, CROP = "resize-planes", "crop-planes"
# The columns of the cropping graph's input that follow the frame: left, top, width and height.
REGION = slice(START + 1, START + 5)


class FrameInputs(Protocol):
    """One frame, as the networks take it."""

    def resized(self) -> Resident:
        """The detector's input, uint8 [1, height, width, 3]."""

    def crops(self, regions: Floats) -> Resident:
        """The pose network's input, uint8 [N, height, width, 3]."""


class ImageOps(Protocol):
    """It is called on decoding threads, so it may do host work but must not run an engine."""

    def picture(self, frame: Frame) -> Image | Planes:
        """The form of a frame that costs `prepare` least."""

    def prepare(self, picture: Image | Planes) -> FrameInputs: ...


class HostImageOps:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def picture(self, frame: Frame) -> Image:
        return frame.image

    def prepare(self, picture: Image | Planes) -> FrameInputs:
        assert not isinstance(picture, Planes)
        return _HostInputs(self._manifest, picture)


class _HostInputs:
    def __init__(self, manifest: Manifest, image: Image) -> None:
        self._pose = manifest.pose
        self._image = image
        if stage := manifest.detector:
            # As the bundle's graph does on a GPU. Older bundles have none, and keep their answers.
            if stage.resize == "bicubic" and manifest.format_version >= PLANES_FORMAT:
                image = thinned(image, stage.size_hw)
            self._resized = resize_frame(image, stage.size_hw, stage.resize)

    def resized(self) -> Resident:
        return self._resized[None]

    def crops(self, regions: Floats) -> Resident:
        assert self._pose
        return crop_people(self._image, regions, self._pose.size_hw)


class DeviceImageOps:
    """A frame is uploaded once, as it was decoded. The resized frame and crops never come back."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.backend = backend
        self._manifest = bundle.manifest
        self.engines: dict[str, Engine] = {}
        self.weights = lru_cache(maxsize=64)(self._upload_weights)
        self.colours = lru_cache(maxsize=64)(self._upload_colours)
        self.ring = FrameRing(backend)
        try:
            for name, stored in bundle.manifest.imaging.items():
                graph = replace(bundle.graph(stored), launch="padded")
                self.engines[name] = backend.load(graph, {"ring": self.ring.tensor})
        except BaseException:
            self.unload()
            raise

    def picture(self, frame: Frame) -> Image | Planes:
        planes = frame.planes
        return planes if planes and planes.layout.nbytes <= RING_BYTES else frame.image

    def prepare(self, picture: Image | Planes) -> FrameInputs:
        if isinstance(picture, Planes):
            return _DeviceInputs(self, picture)
        planes = Planes.of_image(picture)
        if planes.layout.nbytes > RING_BYTES:
            return _HostInputs(self._manifest, picture)
        return _DeviceInputs(self, planes)

    def unload(self) -> None:
        while self.engines:
            self.backend.unload(self.engines.popitem()[1])

    def _upload_weights(self, frame_hw: tuple[int, int]) -> Resident:
        stage = self._manifest.detector
        assert stage
        return self.backend.upload(resize_filter(frame_hw, stage.size_hw, stage.resize))

    def _upload_colours(self, layout: PlaneLayout) -> Resident:
        return self.backend.upload(layout.colours)


class _DeviceInputs:
    __slots__ = ("_image_ops", "_layout", "_place", "_resized", "_staged")

    def __init__(self, image_ops: DeviceImageOps, planes: Planes) -> None:
        self._image_ops, self._layout = image_ops, planes.layout
        self._staged = image_ops.backend.stage(planes.buffers)
        self._place: int | None = None
        self._resized: Resident | None = None

    def resized(self) -> Resident:
        if self._resized is None:
            image_ops, layout = self._image_ops, self._layout
            feeds = {
                "colours": image_ops.colours(layout),
                "frame": self._uploaded(1, START + 1),
                "weights": image_ops.weights(layout.size_hw),
            }
            self._resized = image_ops.engines[RESIZE].run_resident(feeds)["resized"]
        return self._resized

    def crops(self, regions: Floats) -> Resident:
        described = self._uploaded(len(regions), REGION.stop)
        described[:, REGION] = regions
        feeds = {"colours": self._image_ops.colours(self._layout), "regions": described}
        return self._image_ops.engines[CROP].run_resident(feeds)["crops"]

    def _uploaded(self, rows: int, columns: int) -> Floats:
        ring = self._image_ops.ring
        if self._place is None or not ring.holds(self._place):
            self._place = ring.write(self._layout, self._staged)
        return describe(self._layout, self._place, rows, columns)


class FrameRing:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.tensor = backend.zeros(RING)
        self._written = 0  # Bytes, counted on through every lap.

    def write(self, layout: PlaneLayout, staged: object) -> int:
        """Upload staged planes over the oldest ones. Returns a place for `holds` and `describe`."""
        size, left = layout.nbytes, RING_BYTES - self._written % RING_BYTES
        place = self._written + (left if size > left else 0)
        self._written = place + size
        self._backend.overwrite(self.tensor, place % RING_BYTES, staged)
        return place

    def holds(self, place: int) -> bool:
        return self._written <= place + RING_BYTES


def describe(layout: PlaneLayout, place: int, rows: int, columns: int) -> Floats:
    """[rows, columns] for a graph, with the frame in the first columns of each row."""
    described = np.empty((rows, columns), np.float32)
    described[:, :START] = layout.vector
    described[:, START] = place % RING_BYTES // WORD
    return described
