"""Ticks to snippets, snippets to features, and features to spans."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...bundle.model import INPUT, Model
from ...results import Image
from ..contract import Analysis, Span
from .candidates import SCORE_FACTOR, Candidates, decode, join, pyramid, soft_nms
from .settings import LEAST_SCORE, SegmentSettings

HEAD, BACKBONE = "segments", "segments.backbone"

# Features [1, channels, steps] and a mask [1, 1, steps], to logits and offsets [1, points, ...].
HeadFunction: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], tuple[NDArray[Any], NDArray[Any]]]

# An action that lasts more windows than this is reported, and goes on as a new segment.
LONGEST_WINDOWS = 64


class SegmentAnalyser:
    """Each frame goes through the backbone once, however many windows hold it."""

    def __init__(self, analysis: Analysis, models: Mapping[str, Model], live: bool) -> None:
        backbone, head = models[BACKBONE], models[HEAD]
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


class Windows:
    """Features in, final segments out. A video that fits one window is treated as published.

    Each point counts only in the window that has it in its middle half, and so has a quarter of a
    window of context on both sides.
    """

    def __init__(self, settings: SegmentSettings, head: HeadFunction) -> None:
        self._settings, self._head = settings, head
        self._places, self._strides = pyramid(settings.window_steps, settings.levels)
        self._features: list[NDArray[Any]] = []
        self._start = 0
        self._waiting = Candidates.none()
        # Weaker candidates can change a reported segment only by voting.
        can_join = max(settings.threshold / SCORE_FACTOR, LEAST_SCORE)
        self._least_score = LEAST_SCORE if settings.nms.voting else can_join

    @property
    def oldest_step(self) -> float:
        return float(self._waiting.bounds[:, 0].min(initial=self._start - 0.5))

    def add(self, features: NDArray[Any]) -> Candidates:
        """Take the next steps, [steps, channels]."""
        self._features += list(features.copy())
        final = Candidates.none()
        # A window waits for one step more, which shows that it is not the last.
        while len(self._features) > self._settings.window_steps:
            final += self._advance(last=False)
        return final

    def finish(self) -> Candidates:
        return self._advance(last=True)

    def _advance(self, last: bool) -> Candidates:
        settings, hop = self._settings, self._settings.window_steps // 2
        edge = self._start - 0.5
        found = self._detect(last)
        earlier, found = join(self._waiting, found, (edge, edge + hop), LONGEST_WINDOWS * 2 * hop)
        horizon = math.inf if last else edge + hop
        final, self._waiting = soft_nms(earlier + found, settings.nms, settings.threshold, horizon)
        del self._features[:hop]
        self._start += hop
        return final

    def _detect(self, last: bool) -> Candidates:
        steps = self._settings.window_steps
        seen = np.stack(self._features[:steps], axis=1)
        features = np.pad(seen, ((0, 0), (0, steps - seen.shape[1])))
        mask = (np.arange(steps) < seen.shape[1]).astype(np.float32)
        logits, offsets = self._head(features[None], mask[None, None])
        first, stop = steps // 4 if self._start else 0, seen.shape[1] if last else 3 * steps // 4
        own = (self._places >= first) & (self._places < stop)
        found = decode(
            logits[0, own],
            offsets[0, own],
            self._places[own],
            self._strides[own],
            self._least_score,
        )
        # What lies in another window is for that one to say.
        inner_edges = -0.5 if self._start else -math.inf, math.inf if last else steps - 0.5
        return replace(found, bounds=found.bounds.clip(*inner_edges) + self._start)
