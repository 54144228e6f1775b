"""What a manifest says of the clips stage."""

from __future__ import annotations

from typing import Annotated, TypeAlias

import msgspec

from ...bundle.settings import Fraction, Settings
from ..contract import Analysis

NAME = "clips"
FRAMES = 16

Stride: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=FRAMES)]


class ClipSettings(Settings, frozen=True, kw_only=True):
    stride: Stride = 8
    threshold: Fraction = 0.0
    # Equal for bundles whose descriptors can be compared, whatever their precision or classifier.
    fingerprint: str = ""
    # Where the classifier is a linear SVM on the descriptor.
    svm_bias: list[float] | None = None
    # The log-odds that two videos show the same action are linear in their similarity vector.
    same_weights: list[float] | None = None
    same_bias: float = 0.0

    @classmethod
    def of(cls, analysis: Analysis) -> ClipSettings:
        return msgspec.convert(analysis.settings, cls)
