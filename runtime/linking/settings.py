"""What a recipe can say about linking."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

import msgspec

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=3600)]


class LinkSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Where tubes start and end.

    Attributes:
        threshold: A score above it counts for the action, one below against. Raising it gives
            fewer and shorter tubes.
        smoothing_s: A tube survives a score of zero for this long, and a shallower dip for
            longer. Starting a tube takes as much evidence, so raising it loses brief actions.
        min_duration_s: Shorter tubes are dropped.
        max_gap_s: How long a person may go undetected inside a tube.
        max_delay_s: The longest wait, in video time, before a start or an end is reported.
            `None` or `inf` waits until the answer is certain, which gives the offline solution.
    """

    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.4
    smoothing_s: _Seconds = 0.2
    min_duration_s: _Seconds = 0.2
    max_gap_s: _Seconds = 0.5
    max_delay_s: Annotated[float, msgspec.Meta(ge=0)] | None = 0.8

    def __post_init__(self) -> None:
        if self.max_delay_s is None or self.max_delay_s == math.inf:
            # TOML can only say `inf` and JSON only `null`; both must give equal settings.
            msgspec.structs.force_setattr(self, "max_delay_s", None)
            return
        for name in ("min_duration_s", "max_gap_s"):
            if getattr(self, name) > self.max_delay_s:
                raise ValueError(
                    f"{name} ({getattr(self, name):g}) cannot be longer than max_delay_s "
                    f"({self.max_delay_s:g}); raise max_delay_s"
                )


@dataclass(frozen=True)
class Trigger:
    """A rule's own threshold and minimum duration. The duration may exceed `max_delay_s`."""

    threshold: float
    min_duration_s: float
