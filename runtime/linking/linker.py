"""People in, tubes out: which boxes may be linked, and what the caller gets back."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry import pairwise_iou
from ..results import Floats, People
from .settings import LinkSettings, Trigger
from .viterbi import PathSpan, Viterbi

# A live source's tube is handed out in pieces of about this length, or it would grow for ever.
PIECE_S = 60.0
_CUT_EVERY_TICKS = 16


@dataclass(frozen=True)
class StartedTube:
    """A tube whose start is certain. `track` is the person's id at `start_tick`."""

    label: int
    track: int
    start_tick: int
    score: float  # the mean so far


@dataclass(frozen=True)
class LinkedTube:
    """A finished tube, from `start_tick` to `end_tick` included."""

    label: int
    track: int
    score: float  # the mean over its detected boxes
    start_tick: int
    end_tick: int
    boxes_xyxy: Floats  # one row a tick


@dataclass(frozen=True)
class LinkUpdate:
    """What became certain. A tube is in `started` of one update and in `ended` of a later one.

    In between, a live linker puts its consecutive `pieces`; `ended` then holds the last of them.
    The score of each is the mean since the start.
    """

    started: list[StartedTube] = field(default_factory=list)
    ended: list[LinkedTube] = field(default_factory=list)
    pieces: list[LinkedTube] = field(default_factory=list)


class Linker:
    """Links one source's people into tubes, a tick at a time.

    Each person in view holds a slot. A box may follow the last box of its own track or, when its
    track is new, that of any track that has just gone missing. It never follows a track that is
    still in view, so the tubes of people who cross do not swap.

    With several `triggers`, a track's id modulo their number says which is its own, and a tube
    passes only between tracks of one trigger.
    """

    def __init__(
        self,
        settings: LinkSettings,
        rate_hz: float,
        label_count: int,
        *,
        live: bool = False,
        triggers: Sequence[Trigger] = (),
    ) -> None:
        triggers = triggers or [Trigger(settings.threshold, settings.min_duration_s)]
        delay_s = settings.max_delay_s
        if live and delay_s is None:
            delay_s = PIECE_S  # Boxes are kept for as long as a decision is put off.
        self._piece_ticks = round(PIECE_S * rate_hz) if live else None
        self._neutral = settings.threshold
        self._thresholds = np.array([trigger.threshold for trigger in triggers])
        self._stretches = bool((self._thresholds != self._neutral).any())
        self._min_lengths = np.array([max(1, round(t.min_duration_s * rate_hz)) for t in triggers])
        self._viterbi = Viterbi(
            label_count,
            settings.threshold,
            smoothing=settings.smoothing_s * rate_hz,
            delay=math.inf if delay_s is None else round(delay_s * rate_hz),
        )
        self._max_gap = round(settings.max_gap_s * rate_hz)
        self._trails = Trails()
        self._tick = 0
        self._after_skip = False
        self._tracks = np.empty(0, np.int64)
        self._last_boxes = np.empty((0, 4), np.float32)
        self._last_ticks = np.empty(0)  # infinite for a free slot

    @property
    def oldest_tick(self) -> int:
        """The earliest tick that a tube not yet ended can include."""
        return int(self._viterbi.oldest_starts().min(initial=self._tick))

    def update(self, people: People) -> LinkUpdate:
        """Take the next tick's people, whose track ids must differ. The first tick is 0."""
        started, ended = self._link(people) if len(people) else ([], [])
        ended += self._viterbi.close_overdue(self._tick)
        ended += self._release(self._last_ticks < self._tick - self._max_gap)
        update = self._report(started, ended)
        if self._piece_ticks and self._tick % _CUT_EVERY_TICKS == 0:
            update.pieces.extend(map(self._piece, self._viterbi.cut(self._piece_ticks)))
        self._tick += 1
        self._after_skip = False
        if self._tick % BLOCK_TICKS == 0:
            self._trails.next_block(self._viterbi.oldest_starts())
        return update

    def skip(self, ticks: int) -> None:
        """Let time pass unseen. It adds to the duration of the tubes that go on, and is no tick."""
        self._viterbi.skip(ticks)
        self._after_skip = True

    def flush(self) -> LinkUpdate:
        """End every open tube and forget everyone. The count of ticks carries on."""
        return self._report([], self._release(np.isfinite(self._last_ticks)))

    def _link(self, people: People) -> tuple[list[PathSpan], list[PathSpan]]:
        boxes, scores = people.boxes_xyxy, people.actions.astype(np.float64)
        evidence = self._evidence(scores, people.tracks) if self._stretches else scores
        same = (people.tracks[:, None] == self._tracks) & (self._last_ticks < np.inf)
        known, known_slots = same.nonzero()
        bonus = np.full(len(people), -np.inf)
        bonus[known[self._passes_gate(known_slots, boxes.take(known, axis=0))]] = 0
        slots = known_slots
        if len(known) < len(people):
            slots = np.full(len(people), -1)
            slots[known] = known_slots
            self._hand_over(slots, bonus, people, evidence)
            slots[slots < 0] = self._free_slots(int((slots < 0).sum()))
            self._tracks[slots] = people.tracks
            self._viterbi.min_lengths[slots, 0] = self._min_lengths[self._trigger_of(people.tracks)]
        self._last_boxes[slots] = boxes
        self._last_ticks[slots] = self._tick
        self._trails.write(self._tick, slots, boxes)
        return self._viterbi.step(self._tick, slots, people.tracks, scores, evidence, bonus)

    def _trigger_of(self, tracks: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(tracks % len(self._thresholds))

    def _evidence(self, scores: NDArray[Any], tracks: NDArray[Any]) -> NDArray[Any]:
        """Scores stretched so that the trigger's threshold falls on that of the settings.

        Just moving the threshold to 0.9 would leave a score of 1 too little to pay for a tube.
        """
        given, neutral = self._thresholds[self._trigger_of(tracks), None], self._neutral
        slope = np.where(scores < given, neutral / given, (1 - neutral) / (1 - given))
        stretched: NDArray[Any] = neutral + (scores - given) * slope
        return stretched

    def _passes_gate(self, slots: NDArray[Any], boxes: Floats) -> NDArray[np.bool_]:
        """Whether each box overlaps the one a tick before it, which after a gap is interpolated."""
        if self._after_skip:
            return np.ones(len(slots), bool)
        elapsed = self._tick - self._last_ticks.take(slots)
        before = boxes - (boxes - self._last_boxes.take(slots, axis=0)) / elapsed[:, None]
        shared = np.minimum(before, boxes)[:, 2:] > np.maximum(before, boxes)[:, :2]
        overlapping: NDArray[np.bool_] = shared[:, 0] & shared[:, 1]
        return overlapping

    def _hand_over(
        self, slots: NDArray[Any], bonus: NDArray[Any], people: People, scores: NDArray[Any]
    ) -> None:
        """Give new tracks (slot -1) the slots of the missing tracks that they best continue."""
        missing = np.isfinite(self._last_ticks)
        missing[slots[slots >= 0]] = False
        lost, new = np.flatnonzero(missing), np.flatnonzero(slots < 0)
        overlaps = pairwise_iou(self._last_boxes[lost], people.boxes_xyxy[new])
        alike = self._trigger_of(self._tracks[lost, None] - people.tracks[new]) == 0
        rows, columns = np.nonzero((overlaps > 0) & alike)
        # A track's own link earns its overlap with or without the action, so there it cancels.
        # A change of track is measured against a perfect overlap.
        lost, new, shortfall = lost[rows], new[columns], overlaps[rows, columns] - 1
        advantage = self._viterbi.advantage(lost, scores[new], shortfall)
        for pair in np.argsort(-advantage, kind="stable")[: np.count_nonzero(advantage)]:
            if missing[lost[pair]] and slots[new[pair]] < 0:
                missing[lost[pair]] = False
                slots[new[pair]], bonus[new[pair]] = lost[pair], shortfall[pair]

    def _free_slots(self, count: int) -> NDArray[Any]:
        short = count - int(np.isinf(self._last_ticks).sum())
        if short > 0:
            self._viterbi.add_slots(short)
            self._trails.add_slots(short)
            self._tracks = np.pad(self._tracks, (0, short))
            self._last_boxes = np.pad(self._last_boxes, ((0, short), (0, 0)))
            self._last_ticks = np.append(self._last_ticks, np.full(short, np.inf))
        return np.flatnonzero(np.isinf(self._last_ticks))[:count]

    def _release(self, leaving: NDArray[np.bool_]) -> list[PathSpan]:
        if not np.count_nonzero(leaving):
            return []
        self._last_ticks[leaving] = np.inf
        return self._viterbi.close_slots(leaving)

    def _report(self, started: list[PathSpan], ended: list[PathSpan]) -> LinkUpdate:
        return LinkUpdate(
            [StartedTube(s.label, s.track, s.start_tick, s.score) for s in started],
            [self._tube(span) for span in ended],
        )

    def _tube(self, span: PathSpan) -> LinkedTube:
        slot, label, track, score, start, end = span
        return LinkedTube(label, track, score, start, end, self._trails.read(slot, start, end))

    def _piece(self, span: PathSpan) -> LinkedTube:
        # Its last box was detected, so both pieces can interpolate from it. The next one keeps it.
        tube = self._tube(span)
        return replace(tube, end_tick=tube.end_tick - 1, boxes_xyxy=tube.boxes_xyxy[:-1])


BLOCK_TICKS = 256


class Trails:
    """Each slot's boxes, in blocks of ticks. A tick without a detection holds NaN."""

    def __init__(self) -> None:
        self._block_start = 0
        self._block = np.empty((0, BLOCK_TICKS, 4), np.float32)
        self._earlier: list[deque[Floats]] = []

    def add_slots(self, count: int) -> None:
        added = np.full((count, BLOCK_TICKS, 4), np.nan, np.float32)
        self._block = np.concatenate([self._block, added])
        self._earlier += [deque() for _ in range(count)]

    def write(self, tick: int, slots: NDArray[Any], boxes_xyxy: Floats) -> None:
        self._block[slots, tick - self._block_start] = boxes_xyxy

    def next_block(self, needed_from: NDArray[np.float64]) -> None:
        """Put the full block away, keeping each slot's boxes from its tick in `needed_from` on."""
        self._block_start += BLOCK_TICKS
        for earlier, block, first in zip(self._earlier, self._block, needed_from, strict=True):
            earlier.append(block.copy())
            while earlier and self._block_start - (len(earlier) - 1) * BLOCK_TICKS <= first:
                earlier.popleft()
        self._block.fill(np.nan)

    def read(self, slot: int, start_tick: int, end_tick: int) -> Floats:
        """One box a tick, with straight lines across the gaps."""
        blocks_back = -((start_tick - self._block_start) // BLOCK_TICKS)
        blocks = [self._earlier[slot][-back] for back in range(blocks_back, 0, -1)]
        first = self._block_start - blocks_back * BLOCK_TICKS
        trail = np.concatenate([*blocks, self._block[slot]])
        boxes: Floats = trail[start_tick - first : end_tick + 1 - first].copy()
        missed = np.isnan(boxes[:, 0])
        if missed.any():
            gaps, seen = np.flatnonzero(missed), np.flatnonzero(~missed)
            for side in boxes.T:
                side[gaps] = np.interp(gaps, seen, side[seen])
        return boxes
