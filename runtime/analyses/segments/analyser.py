"""Ticks to snippets, snippets to features, and features to spans."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...bundle.model import INPUT, Model
from ...results import Image
from ..contract import Analysis, Span
from .candidates import Candidates
from .settings import SegmentSettings
from .windows import Windows

HEAD, BACKBONE = "segments", "segments.backbone"


def follow(analysis: Analysis, models: Mapping[str, Model], live: bool) -> SegmentFollower:
    return SegmentFollower(analysis, models[BACKBONE], models[HEAD], live)


class SegmentFollower:
    """Each frame goes through the backbone once, however many windows hold it."""

    def __init__(self, analysis: Analysis, backbone: Model, head: Model, live: bool) -> None:
        self._settings = msgspec.convert(analysis.settings, SegmentSettings)
        self._labels, self._backbone, self._head = analysis.labels, backbone, head
        # A live source's work is spread evenly, so that it holds up no other.
        self._batch_frames = self._settings.snippet_frames * (1 if live else backbone.max_batch)
        self._frames: list[Image] = []
        self._ticks = 0
        self._windows = Windows(self._settings, self._detect)

    @property
    def oldest_tick(self) -> float:
        return max(self._settings.ticks(self._windows.oldest_step), 0)

    def add(self, frame: Image) -> list[Span]:
        self._frames.append(frame)
        self._ticks += 1
        return self._encode() if len(self._frames) == self._batch_frames else []

    def finish(self) -> list[Span]:
        self._frames += self._frames[-1:] * (-len(self._frames) % self._settings.snippet_frames)
        spans = self._encode() if self._frames else []
        return spans + self._spans(self._windows.finish())

    def _encode(self) -> list[Span]:
        frames, self._frames = np.stack(self._frames), []
        snippets = frames.reshape(-1, self._settings.snippet_frames, *frames.shape[1:])
        features = self._backbone.run([{INPUT: snippets}], ["features"])["features"]
        return self._spans(self._windows.add(features))

    def _detect(
        self, features: NDArray[Any], mask: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        outputs = self._head.run([{"features": features, "mask": mask}])
        return outputs["logits"], outputs["offsets"]

    def _spans(self, found: Candidates) -> list[Span]:
        return spans_of(found, self._settings, self._labels, self._ticks)


def spans_of(
    found: Candidates, settings: SegmentSettings, labels: list[str], ticks: int
) -> list[Span]:
    """The segments in order of time, cut to a video of `ticks`."""
    spans = []
    for row in np.argsort(found.bounds[:, 0], kind="stable"):
        start, end = (
            min(max(settings.ticks(each), 0), ticks) for each in found.bounds[row].tolist()
        )
        if start < end:
            spans.append(Span(labels[found.labels[row]], float(found.scores[row]), start, end))
    return spans
