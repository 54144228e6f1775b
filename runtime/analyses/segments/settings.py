"""What a recipe says of temporal action detection, and a bundle carries to the device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import msgspec

from ...bundle.settings import Fraction, Settings

# ActionFormer's, below which nothing is a candidate. Average precision is measured down to it.
LEAST_SCORE = 0.001

SnippetFrames: TypeAlias = Annotated[int, msgspec.Meta(ge=2, le=32)]
WindowSteps: TypeAlias = Annotated[int, msgspec.Meta(ge=8, le=2304, multiple_of=4)]
Threshold: TypeAlias = Annotated[float, msgspec.Meta(ge=LEAST_SCORE, le=1)]


class Suppression(Settings, frozen=True, kw_only=True):
    """Gaussian Soft-NMS, as ActionFormer sets it for THUMOS14."""

    sigma: Annotated[float, msgspec.Meta(gt=0, le=10)] = 0.5
    by_class: bool = True
    # Above 0, a segment moves to the mean of the candidates that have this tIoU with it.
    voting: Fraction = 0.0
    # The most segments that a window yields.
    limit: Annotated[int, msgspec.Meta(ge=1, le=2000)] = 200


class SegmentSettings(Settings, frozen=True, kw_only=True):
    """A step is one snippet of ticks. The head sees a window of steps, as a pyramid of levels."""

    snippet_frames: SnippetFrames
    window_steps: WindowSteps
    levels: Annotated[int, msgspec.Meta(ge=1, le=12)]
    threshold: Threshold
    nms: Suppression = Suppression()

    def ticks(self, steps: float) -> float:
        """A step stands at the middle of its snippet."""
        return (steps + 0.5) * self.snippet_frames


def settings_for_scoring(settings: Mapping[str, Any]) -> SegmentSettings:
    """An analysis's settings with no threshold, since average precision ranks every detection."""
    return msgspec.convert({**settings, "threshold": LEAST_SCORE}, SegmentSettings)
