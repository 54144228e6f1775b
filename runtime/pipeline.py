"""The runtime's front door: a bundle in, results out."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from types import TracebackType

import numpy as np
from numpy.typing import ArrayLike

from ..engines import BackendName, Precision, open_backend
from .building import build_model, build_pixels
from .bundle import Bundle
from .chain import Chain
from .errors import ActedgeError
from .manifest import Manifest, Role
from .reading import AnySource
from .results import Floats, FrameResult, Image
from .scheduling import run_sources
from .skeleton.keypoint_files import SUFFIXES, KeypointFile, keypoint_sources
from .skeleton.layouts import JOINT_COUNTS
from .timings import Timings
from .video import find_sources

logger = logging.getLogger(__name__)

# A GPU is kept busy by batches. A CPU gains nothing from them, and each open source holds memory.
_SOURCES_AT_ONCE = {"tensorrt": 8, "onnxruntime": 2}


class Pipeline:
    """A bundle loaded on a backend. Use it from one thread.

    >>> with Pipeline("build/starter") as pipeline:
    ...     for result in pipeline.run("clip.mp4"):
    ...         print(result.frame, result.people.boxes_xyxy, result.tubes)

    Engines are built and self-checked when they are not in the cache; `recheck` repeats the check.
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | Bundle,
        backend: BackendName = "auto",
        *,
        threads: int | None = None,
        hardware_decoding: bool = False,
        recheck: bool = False,
    ) -> None:
        self._hardware_decoding = hardware_decoding
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        manifest = self.bundle.manifest
        self.backend = open_backend(backend, threads=threads)
        logger.info(
            "Backend: %s %s on %s", self.backend.name, self.backend.version, self.backend.device
        )
        try:
            built = {r: build_model(self.bundle, r, self.backend, recheck) for r in manifest.models}
            pixels = build_pixels(self.bundle, self.backend, recheck)
        except BaseException:
            self.backend.close()
            raise
        self.variants = {role: each.variant for role, each in built.items()}
        self.chain = Chain(manifest, {role: each.model for role, each in built.items()}, pixels)

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns of `People.actions`."""
        return self.chain.labels

    @property
    def skeleton_labels(self) -> tuple[str, ...]:
        stage = self.bundle.manifest.skeleton
        return tuple(stage.labels) if stage else ()

    @property
    def precisions(self) -> dict[Role, Precision]:
        return {role: variant.network.precision for role, variant in self.variants.items()}

    @property
    def timings(self) -> Timings:
        """Frames and time, summed over every `run` so far."""
        return self.chain.timings

    def open(self, *sources: str | PathLike[str] | AnySource) -> list[AnySource]:
        """The sources that `run` would read for these files and folders."""
        return open_sources(self.bundle.manifest, *sources, hardware=self._hardware_decoding)

    def run(
        self, *sources: str | PathLike[str] | AnySource, at_once: int | None = None
    ) -> Iterator[FrameResult]:
        """Yield a result for every frame. Sources run `at_once` at a time, and interleave."""
        opened = self.open(*sources)
        return run_sources(self.chain, opened, at_once or _SOURCES_AT_ONCE[self.backend.name])

    def estimate_pose(self, image: Image, boxes_xyxy: ArrayLike) -> Floats:
        """[N, joints, 3] keypoints for boxes of your own in an RGB image."""
        if not self.bundle.manifest.pose:
            raise ActedgeError(f"The bundle {self.bundle.folder} has no pose stage.")
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ActedgeError(
                f"An image is uint8 RGB [height, width, 3], not {image.dtype} {list(image.shape)}."
            )
        boxes = np.asarray(boxes_xyxy, np.float32).reshape(-1, 4)
        return self.chain.estimate_pose([self.chain.pixels.view(image)], [boxes])[0]

    def classify_skeletons(self, keypoints: ArrayLike, frame_hw: tuple[int, int]) -> Floats:
        """Probabilities of `skeleton_labels` for a whole clip, [people, frames, joints, 3]."""
        if not self.chain.classifier:
            raise ActedgeError(f"The bundle {self.bundle.folder} has no skeleton stage.")
        clip = np.asarray(keypoints, np.float32)
        if clip.ndim != 4 or clip.shape[3] != 3 or not clip.size:
            raise ActedgeError(f"A clip is [people, frames, joints, 3], not {list(clip.shape)}.")
        _check_joints(self.bundle.manifest, "The clip", clip.shape[2])
        return self.chain.classifier.classify(clip, frame_hw)

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def open_sources(
    manifest: Manifest, *given: str | PathLike[str] | AnySource, hardware: bool = False
) -> list[AnySource]:
    """Open every source and check that the bundle can take it, before any work is done."""
    sources: list[AnySource] = []
    for item in given:
        if not isinstance(item, str | PathLike):
            sources.append(item)
        elif Path(item).suffix.lower() in SUFFIXES:
            sources += keypoint_sources(item)
        elif Path(item).is_dir() and not (manifest.detector or manifest.pose):
            files = sorted(p for p in Path(item).rglob("*") if p.suffix.lower() in SUFFIXES)
            if not files:
                raise ActedgeError(f"{item} holds no keypoint files ({', '.join(SUFFIXES)}).")
            sources += [source for file in files for source in keypoint_sources(file)]
        else:
            sources += find_sources([item], fps=manifest.rate_hz, hardware=hardware)
    for source in sources:
        if isinstance(source, KeypointFile):
            _check_joints(manifest, source.name, source.joint_count)
        elif not (manifest.detector or manifest.pose):
            raise ActedgeError(
                f"{source.name} is video, but a skeleton stage alone takes keypoint files "
                f"({', '.join(SUFFIXES)})."
            )
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise ActedgeError(
                f"{name} is given {count} times; its results could not be told apart."
            )
    return sources


def open_footage(manifest: Manifest, *given: str | PathLike[str] | AnySource) -> list[AnySource]:
    """Sources that pass through every stage, as calibrating or verifying a bundle requires."""
    sources = open_sources(manifest, *given)
    for source in sources:
        if isinstance(source, KeypointFile) and (manifest.detector or manifest.pose):
            raise ActedgeError(f"{source.name} holds keypoints, and the first stage needs video.")
    return sources


def _check_joints(manifest: Manifest, name: str, joints: int) -> None:
    if not manifest.skeleton:
        raise ActedgeError(f"{name} holds keypoints, but there is no skeleton stage.")
    layout = manifest.skeleton.input.layout
    # COCO's joints are converted for an OpenPose network, and a file with nobody in it has none.
    if joints not in (0, JOINT_COUNTS[layout]) and (joints, layout) != (17, "openpose18"):
        raise ActedgeError(
            f"{name} has {joints} joints a person, but the skeleton stage takes "
            f"{JOINT_COUNTS[layout]} ({layout})."
        )
