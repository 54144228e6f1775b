"""The runtime's front door: a bundle in, results out."""

from __future__ import annotations

import logging
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from ..common.cores import allowed_cores
from ..common.errors import ActedgeError
from ..engines import BackendName, Precision, open_backend
from .bundle.folder import Bundle
from .bundle.forms import RESIZING, UNCAPTURED, Fallback
from .bundle.loading import build_image_ops, build_model
from .bundle.manifest import Role
from .config import Config, load_config
from .live import LiveSource, is_live_address
from .people.chain import Chain
from .results import Floats, FrameResult, Image
from .rules.events import EventRules
from .streams.scheduler import run_sources
from .streams.sources import Given, Opened, check_joints, open_sources
from .timings import Timings

logger = logging.getLogger(__name__)

# A GPU is kept busy by batches. A CPU gains nothing from them, and each open source holds memory.
_SOURCES_AT_ONCE = {"tensorrt": 8, "onnxruntime": 2}
# Looking ahead, a file holds dozens of decoded frames.
_LOOKING_AHEAD_AT_ONCE = 2


class Pipeline(AbstractContextManager["Pipeline"]):
    """A bundle loaded on a backend. Use it from one thread.

    >>> with Pipeline("build/starter") as pipeline:
    ...     for result in pipeline.run("clip.mp4"):
    ...         print(result.frame, result.people.boxes_xyxy, result.tubes)

    Engines are built and self-checked when they are not in the cache; `recheck` repeats the check.
    A stage that is refused takes a safer form, as `forms` and `fallbacks` tell.
    `config` is a site's config file, of which all but `[outputs]` applies here.
    With `past_only`, a feature bank does not look ahead in files, just as in live sources.
    `for_cameras`, which a config with cameras implies, leaves half of a CPU to their decoders.
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | Bundle,
        backend: BackendName = "auto",
        *,
        config: str | PathLike[str] | Config | None = None,
        threads: int | None = None,
        hardware_decoding: bool = False,
        recheck: bool = False,
        past_only: bool = False,
        for_cameras: bool = False,
    ) -> None:
        self._hardware_decoding = hardware_decoding
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        self.config = (
            load_config(config) if isinstance(config, str | PathLike) else config or Config()
        )
        manifest = self.config.apply(self.bundle.manifest)
        self._stopping = False
        if not threads and (
            for_cameras or any(map(is_live_address, self.config.addresses.values()))
        ):
            # ONNX Runtime's threads spin as they wait for each other, so on a busy machine two
            # are slower than one.
            threads = max(1, allowed_cores() // 2)
        self.backend = open_backend(backend, threads=threads)
        logger.info(
            "Backend: %s %s on %s", self.backend.name, self.backend.version, self.backend.device
        )
        try:
            built = {r: build_model(self.bundle, r, self.backend, recheck) for r in manifest.models}
            image_ops = build_image_ops(self.bundle, self.backend, recheck)
        except BaseException:
            self.backend.close()
            raise
        self._built, self._image_ops = built, image_ops
        self._uncaptured = self._capture_failures()
        self.variants = {role: each.form.variant for role, each in built.items()}
        models = {role: each.model for role, each in built.items()}
        self.chain = Chain(manifest, models, image_ops.ops, past_only)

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
    def forms(self) -> dict[str, str]:
        """The form in which each stage runs, such as "FP16", and where "resizing" does."""
        forms = {role: each.form.name for role, each in self._built.items()}
        forms[RESIZING] = self._image_ops.form
        return forms | {each.stage: UNCAPTURED.format(each.refused) for each in self._uncaptured}

    @property
    def fallbacks(self) -> list[Fallback]:
        """The forms that this device refused, at this start or an earlier one, and why."""
        refused = [fallback for each in self._built.values() for fallback in each.fallbacks]
        return [*refused, *self._image_ops.fallbacks, *self._uncaptured]

    @property
    def timings(self) -> Timings:
        """Frames and time, summed over every `run` so far."""
        return self.chain.timings

    def open(self, *sources: Given) -> list[Opened]:
        """The sources that `run` would read."""
        given = sources or (self.config.addresses,)
        return open_sources(self.bundle.manifest, *given, hardware=self._hardware_decoding)

    def run(
        self,
        *sources: Given,
        at_once: int | None = None,
        as_source: str | Mapping[str, str] | None = None,
    ) -> Generator[FrameResult]:
        """Yield results from files, folders and addresses, or else from the config's sources.

        Files give one for every frame, and run `at_once` at a time. Live sources all run at once,
        until `stop`, and also give notices, whose `is_frame` is false. With `as_source`, they all
        take the zones and rules of that source of the config; a mapping gives each its own.
        """
        opened = self.open(*sources)
        if isinstance(as_source, Mapping):
            identities = as_source
        else:
            identities = self.config.identify([source.name for source in opened], as_source)
            for rule in self.config.idle_rules(identities.values()):
                logger.warning("rules.%s is for other sources, and is not used.", rule)
        rules = EventRules(self.config, self.labels, self.chain.manifest, identities)
        self._stopping = False
        usual = _SOURCES_AT_ONCE[self.backend.name]
        if self.chain.look_ahead_ticks and not all(isinstance(s, LiveSource) for s in opened):
            usual = _LOOKING_AHEAD_AT_ONCE
        at_once = at_once or usual
        return run_sources(self.chain, opened, at_once, rules, lambda: self._stopping)

    def stop(self) -> None:
        """End `run` after closing its tubes. Safe from any thread, and from a signal handler."""
        self._stopping = True

    def estimate_pose(self, image: Image, boxes_xyxy: ArrayLike) -> Floats:
        """[N, joints, 3] keypoints for boxes of your own in an RGB image."""
        if not self.bundle.manifest.pose:
            raise ActedgeError(f"The bundle {self.bundle.folder} has no pose stage.")
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ActedgeError(
                f"An image is uint8 RGB [height, width, 3], not {image.dtype} {list(image.shape)}."
            )
        boxes = np.asarray(boxes_xyxy, np.float32).reshape(-1, 4)
        return self.chain.estimate_pose(image, boxes)

    def classify_skeletons(self, keypoints: ArrayLike, frame_hw: tuple[int, int]) -> Floats:
        """Probabilities of `skeleton_labels` for a whole clip, [people, frames, joints, 3]."""
        if not self.chain.classifier:
            raise ActedgeError(f"The bundle {self.bundle.folder} has no skeleton stage.")
        clip = np.asarray(keypoints, np.float32)
        if clip.ndim != 4 or clip.shape[3] != 3 or not clip.size:
            raise ActedgeError(f"A clip is [people, frames, joints, 3], not {list(clip.shape)}.")
        check_joints(self.bundle.manifest, "The clip", clip.shape[2])
        return self.chain.classifier.classify(clip, frame_hw)

    def close(self) -> None:
        self.backend.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _capture_failures(self) -> list[Fallback]:
        """Every CUDA graph is captured as its engine loads, which can fail at any start."""
        owners = {
            graph.file.name: (RESIZING, self._image_ops.form)
            for graph in self.bundle.manifest.imaging.values()
        } | {
            each.form.variant.network.file.name: (role, each.form.name)
            for role, each in self._built.items()
        }
        return [
            Fallback(*owners[name], "capture", reason)
            for name, reason in self.backend.uncaptured.items()
            if name in owners
        ]
