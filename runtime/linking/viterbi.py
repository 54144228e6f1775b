"""Online Viterbi for every person and label at once.

A tube is worth the sum of its links' scores, each less the score of that link between boxes
right at the threshold, minus a fixed cost. Each of its two ends adds half a link from the end box
to itself, so that every box weighs the same. The best set of tubes is wanted.

For one person and label there are two survivors: the best solution so far, and the best one with
a tube still open at the last box. They differ in that last tube alone, so a few numbers stand in
for back-pointers. Once the open survivor has been the best solution, both hold the tube and its
start is certain. Once a fresh start beats carrying on, both have left it and its end is certain.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PRODUCT_WEIGHT = 0.5  # the paper's alpha; its beta, on the overlap, is 1


def link_score(
    before: NDArray[Any] | float, after: NDArray[Any] | float, overlap: NDArray[Any] | float
) -> Any:
    """The worth of joining two boxes, from their scores for one label and their IoU.

    The paper's gate, which allows no link without overlap, is the caller's to apply: the
    published code leaves it out.
    """
    return overlap + before + after + PRODUCT_WEIGHT * before * after


# The planes of the state, each [slots, labels]. They share one array so that a tick gathers and
# scatters its people in one call. A fresh start sets the first five to zero.
_TOTAL = 0  # sum of the open tube's scores
_COUNT = 1  # number of those scores
_LENGTH = 2  # ticks of the open tube that the best solution holds
_REPORTED = 3  # 1 once its start has been returned
_SKIPPED = 4  # ticks' worth of time that has passed unseen since its start
_MEAN = 5  # mean score over `_LENGTH`
_TRACK = 6  # track id at its start
_START = 7  # its first tick
_MARGIN = 8  # the open survivor's worth minus the best solution's
_SCORE = 9  # the last box's evidence
_PIECE = 10  # its first tick that no piece has been cut from
_EMPTY = np.array([0, 0, 0, 0, 0, 0, 0, np.inf, -np.inf, 0, np.inf])[:, None]


class PathSpan(NamedTuple):
    """A tube, or what is left of it after `cut`, without its boxes."""

    slot: int
    label: int
    track: int
    score: float
    start_tick: int
    end_tick: int


class Viterbi:
    """The survivors of each slot (a person) and label. Durations are in ticks."""

    def __init__(self, label_count: int, threshold: float, smoothing: float, delay: float) -> None:
        self._threshold = threshold
        self._neutral = link_score(threshold, threshold, 0.0)
        # Below this floor, a jump in score would pay for cutting a tube in two with no gap.
        self._tube_cost = max(self._neutral * smoothing, PRODUCT_WEIGHT / 2)
        # Of each slot's tubes. One beyond the delay holds back the report, but not the decision.
        self.min_lengths = np.empty((0, 1))
        self._delay = delay
        self._next_deadline = delay
        self._state = np.empty((len(_EMPTY), 0, label_count))

    def oldest_starts(self) -> NDArray[np.float64]:
        """Each slot's earliest tick that may yet be part of a tube."""
        starts: NDArray[np.float64] = self._state[_PIECE].min(axis=1, initial=np.inf)
        return starts

    def add_slots(self, count: int) -> None:
        self.min_lengths = np.concatenate([self.min_lengths, np.ones((count, 1))])
        shape = (len(_EMPTY), count, self._state.shape[2])
        self._state = np.concatenate([self._state, np.broadcast_to(_EMPTY[..., None], shape)], 1)

    def advantage(
        self, slots: NDArray[Any], scores: NDArray[Any], bonus: NDArray[Any]
    ) -> NDArray[Any]:
        """For pairs of a slot and a box: the gain from carrying on over starting afresh.

        It is summed over the labels that the box shows.
        """
        gain = self._carry_on(self._state[:, slots], scores, bonus) - self._fresh(scores)
        total: NDArray[Any] = gain.sum(axis=1, where=(gain > 0) & (scores > self._threshold))
        return total

    def step(
        self,
        tick: int,
        slots: NDArray[Any],
        tracks: NDArray[Any],
        scores: NDArray[Any],
        evidence: NDArray[Any],
        bonus: NDArray[Any],
    ) -> tuple[list[PathSpan], list[PathSpan]]:
        """Give each of `slots` its next box; return the tubes that started and that ended.

        `evidence` decides, and `scores` are averaged into a tube's score. `bonus` is added to the
        link into that box; minus infinity forbids the link.
        """
        state = self._state.take(slots, axis=1)
        carried = self._carry_on(state, evidence, bonus)
        margin = self._fresh(evidence)
        tube_end = margin + self._tube_cost
        carry = carried > margin
        restart = ~carry
        ended = _spans(state, restart & (state[_REPORTED] > 0), slots)

        np.copyto(margin, carried, where=carry)
        np.copyto(state[:_MEAN], 0, where=restart)
        np.copyto(state[_START], tick, where=restart)
        np.copyto(state[_PIECE], tick, where=restart)
        np.copyto(state[_TRACK], tracks[:, None], where=restart)
        state[_TOTAL] += scores
        state[_COUNT] += 1
        state[_SCORE] = evidence

        age = tick - state[_START]
        min_length = self.min_lengths.take(slots, axis=0)
        unsettled = state[_LENGTH] < np.minimum(min_length, max(1, self._delay))
        # Out of time, a tube whose evidence is still growing gets the benefit of the doubt.
        best = (margin + tube_end > 0) | (unsettled & (age >= self._delay) & (tube_end > 0))
        np.negative(tube_end, out=margin, where=best)
        state[_MARGIN] = margin
        np.add(age, 1, out=state[_LENGTH], where=best)
        np.divide(state[_TOTAL], state[_COUNT], out=state[_MEAN], where=best)

        duration = state[_LENGTH] + state[_SKIPPED] * best
        certain = (state[_REPORTED] == 0) & (duration >= min_length)
        state[_REPORTED] += certain
        self._state[:, slots] = state
        return _spans(state, certain, slots), ended

    def skip(self, ticks: int) -> None:
        self._state[_SKIPPED] += max(ticks, 0)

    def close_overdue(self, tick: int) -> list[PathSpan]:
        """Settle for the best solution wherever the survivors have differed for too long."""
        if tick < self._next_deadline:
            return []
        state = self._state
        settled = state[_LENGTH] >= np.minimum(self.min_lengths, max(1, self._delay))
        undecided_since = state[_START] + state[_LENGTH] * settled
        self._next_deadline = undecided_since.min(initial=tick + 1) + self._delay
        return self._close(undecided_since <= tick - self._delay)

    def cut(self, length: int) -> list[PathSpan]:
        """Cut what is certain from the open tubes that have `length` ticks of it.

        A span returned here shares its last tick with what is left, which is never empty.
        """
        state = self._state
        last = state[_START] + state[_LENGTH] - 1
        cells = (state[_REPORTED] > 0) & (last >= state[_PIECE] + length)
        pieces = _spans(state, cells, np.arange(len(cells)))
        np.copyto(state[_PIECE], last, where=cells)
        return pieces

    def close_slots(self, slots: NDArray[Any]) -> list[PathSpan]:
        cells = np.zeros(self._state.shape[1:], bool)
        cells[slots] = True
        return self._close(cells)

    def _close(self, cells: NDArray[np.bool_]) -> list[PathSpan]:
        if not np.count_nonzero(cells):
            return []
        ended = _spans(self._state, cells & (self._state[_REPORTED] > 0), np.arange(len(cells)))
        self._state[:, cells] = _EMPTY
        return ended

    def _carry_on(self, state: NDArray[Any], scores: NDArray[Any], bonus: NDArray[Any]) -> Any:
        return state[_MARGIN] + link_score(state[_SCORE], scores, bonus[:, None] - self._neutral)

    def _fresh(self, scores: NDArray[Any]) -> Any:
        return link_score(scores, scores, -self._neutral) / 2 - self._tube_cost


def _spans(state: NDArray[Any], cells: NDArray[np.bool_], slots: NDArray[Any]) -> list[PathSpan]:
    if not np.count_nonzero(cells):
        return []
    rows, labels = cells.nonzero()
    found = zip(slots[rows].tolist(), labels.tolist(), state[:, cells].T.tolist(), strict=True)
    return [
        PathSpan(
            slot, label, int(c[_TRACK]), c[_MEAN], int(c[_PIECE]), int(c[_START] + c[_LENGTH]) - 1
        )
        for slot, label, c in found
    ]
