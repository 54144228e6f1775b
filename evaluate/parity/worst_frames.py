"""The frames on which two runs differ most."""

from __future__ import annotations

from dataclasses import dataclass

from ...runtime.results import FrameResult


@dataclass(frozen=True)
class Difference:
    amount: float
    reference: FrameResult
    other: FrameResult


class WorstFrames:
    """Keeps the worst frame of each of the worst sources, since neighbouring frames look alike."""

    def __init__(self, count: int = 4) -> None:
        self._count = count
        self.differences: list[Difference] = []

    def offer(self, amount: float, reference: FrameResult, other: FrameResult) -> None:
        rivals = [kept for kept in self.differences if kept.other.source == other.source]
        if amount > max((rival.amount for rival in rivals), default=0):
            others = [kept for kept in self.differences if kept.other.source != other.source]
            ranked = sorted(
                [*others, Difference(amount, reference, other)], key=lambda d: -d.amount
            )
            self.differences = ranked[: self._count]
