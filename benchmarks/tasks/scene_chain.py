"""The runtime's chain with a fixed amount of work, whatever its networks' weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from actedge.engines import Engine, Pending, Resident
from actedge.engines.protocol import Feed
from actedge.runtime.bundle.manifest import Manifest, Role
from actedge.runtime.bundle.model import Model, Outputs, Work
from actedge.runtime.people.chain import Chain, Step
from actedge.runtime.people.detection import Detections
from actedge.runtime.preprocess.image_ops import FrameInputs, ImageOps
from actedge.runtime.results import Floats, People

from .clips import truth_path


class SceneChain(Chain):
    """Runs the detector and its decoding on one source, then hands on the clip's own people."""

    def __init__(
        self, manifest: Manifest, models: Mapping[Role, Model], pixels: ImageOps, clip: str
    ) -> None:
        timed = {
            role: replace(
                model,
                network=_TimedEngine(model.network, self),
                history=model.history and _TimedEngine(model.history, self),
            )
            for role, model in models.items()
        }
        super().__init__(manifest, timed, pixels)
        assert manifest.detector
        actions = 0.01 + 0.89 * np.eye(len(manifest.detector.labels), dtype=np.float32)
        with np.load(truth_path(clip)) as truth:
            self._people = [
                Detections(boxes, np.ones(len(boxes), np.float32), actions[labels])
                for boxes, labels in zip(truth["boxes_xyxy"], truth["labels"], strict=True)
            ]
        self._tick = -1

    def work(self, steps: Sequence[Step]) -> Work[list[People]]:
        work = super().work(steps)
        while True:  # Other frames have their turns between these.
            start = perf_counter()
            try:
                submitted = next(work)
            except StopIteration as stop:
                return list(stop.value)
            finally:
                self.timings.add("step", start)
            yield submitted

    def detect(self, steps: Sequence[Step]) -> Work[list[Detections]]:
        yield from super().detect(steps)
        self._tick += steps[0].ticks
        return [self._people[self._tick % len(self._people)]]

    def find_joints(
        self, frames: Sequence[FrameInputs], boxes_xyxy: Sequence[Floats]
    ) -> Work[list[Floats]]:
        keypoints = yield from super().find_joints(frames, boxes_xyxy)
        keypoints[0][..., 2] = 1  # Or the skeleton stage would skip people as unseen.
        return keypoints


class _TimedEngine(Engine):
    def __init__(self, engine: Engine, chain: Chain) -> None:
        self._engine, self._chain = engine, chain
        self.inputs, self.outputs = engine.inputs, engine.outputs

    def run(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Outputs:
        return self.submit(feeds, fetch)()

    def submit(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Pending:
        with self._chain.timings.measure("networks"):
            pending = self._engine.submit(feeds, fetch)

        def wait() -> Outputs:
            with self._chain.timings.measure("networks"):
                return pending()

        return wait

    def run_resident(self, feeds: Mapping[str, Feed]) -> dict[str, Resident]:
        with self._chain.timings.measure("networks"):
            return self._engine.run_resident(feeds)
