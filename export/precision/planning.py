"""Choosing every stage's plan, so that the whole chain stays within its budget."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...calib.int8.ranges import Method
from ...common.errors import ActedgeError
from ...common.progress import Progress
from ...engines import Precision
from ...evaluate.parity.agreement import Agreement, WorstFrames
from ...evaluate.parity.recording import run_chain
from ...runtime.bundle.manifest import Manifest, Role, stage_of
from ..footage.gathering import CalibrationSet, Excerpt
from .graphs import StageGraphs
from .lowering import Lowered, StageCalibration

logger = logging.getLogger(__name__)

# The share of the budget that a stage may use at first. The stages' errors add up.
_FIRST_ALLOWANCE = 0.6
# How often a stage's harm is cut, by half or more, before the whole stage goes up a precision.
_MOST_CUTS = 2
# A round takes a run over the footage, so after this many, all the suspects are repaired at once.
_PATIENT_ROUNDS = 3
_SAFER: dict[Precision, Precision] = {"int8": "fp16", "fp16": "fp32"}
# The stages that can be behind each kind of disagreement.
_SUSPECTS: dict[str, tuple[Role, ...]] = {
    "people_matched": ("detector", "bank"),
    "keypoint_oks": ("pose", "detector", "bank"),
    "labels_unchanged": ("skeleton", "pair", "detector", "bank", "pose"),
}


@dataclass(frozen=True)
class ChainPlan:
    stages: dict[Role, Lowered]
    # With FP32, on the footage kept for the check. None for an export without footage.
    agreement: Agreement | None = None
    worst_frames: WorstFrames = field(default_factory=WorstFrames)
    # More than 1 means that the check itself rejected a plan, so its figures are a little kind.
    plans_checked: int = 1


class Planner:
    def __init__(
        self,
        manifest: Manifest,
        graphs: Mapping[Role, StageGraphs],
        calibration_set: CalibrationSet,
        method: Method,
        progress: Progress,
    ) -> None:
        self._manifest, self._footage = manifest, calibration_set.footage
        self._graphs, self._progress = graphs, progress
        self._calibrations = {
            role: StageCalibration(
                manifest, role, each, calibration_set.samples[role], method, progress
            )
            for role, each in graphs.items()
        }

    def plan(
        self, precisions: Mapping[Role, Precision], others: Mapping[Role, Lowered] | None = None
    ) -> ChainPlan:
        """Start stages from `precisions`, or as in `others`, and tighten them until all fits."""
        stages = dict(others or {}) | {
            role: self._calibrations[role].lower(precision, _FIRST_ALLOWANCE)
            for role, precision in precisions.items()
        }
        if self._footage is None or all(each.plan is None for each in stages.values()):
            return ChainPlan(stages)
        cuts: Counter[tuple[Role, Precision]] = Counter()
        harm_alone: dict[Role, float] = {}
        checked = 0
        while True:
            agreement, worst = self._agreement(stages, self._footage.choice)
            if not agreement.shortfalls(self._manifest.budget):
                checked += 1
                agreement, worst = self._agreement(stages, self._footage.check)
            shortfalls = agreement.shortfalls(self._manifest.budget)
            if not shortfalls:
                return ChainPlan(stages, agreement, worst, checked)
            culprits = self._culprits(agreement, stages)
            if not culprits:
                raise ActedgeError(
                    f"Even in FP32 the chain is beyond its budget ({'; '.join(shortfalls)}). "
                    "Allow for rounding in the recipe's [budget]."
                )
            if len(culprits) > 1 and cuts.total() < _PATIENT_ROUNDS:
                for role in set(culprits) - harm_alone.keys():
                    harm_alone[role] = self._harm_alone(role, stages[role], self._footage.choice)
                culprits = [max(culprits, key=harm_alone.__getitem__)]
            logger.info(
                "Beyond the budget (%s). Repairing: %s", "; ".join(shortfalls), ", ".join(culprits)
            )
            excess = max(agreement.harm(self._manifest.budget).values())
            for role in culprits:
                lowered, stage = stages[role], self._calibrations[role]
                cuts[role, lowered.precision] += 1
                harm_alone.pop(role, None)
                allowance = lowered.harm / max(excess, 2)
                if cuts[role, lowered.precision] <= _MOST_CUTS and stage.has_room(
                    lowered, allowance
                ):
                    stages[role] = stage.lower(lowered.precision, allowance)
                else:
                    stages[role] = stage.lower(_SAFER[lowered.precision], _FIRST_ALLOWANCE)

    def safer_plans(self, role: Role, lowered: Lowered) -> Iterator[Lowered]:
        """`lowered`, then ever safer plans for its stage, of which the last is FP32."""
        stage, cuts = self._calibrations[role], 0
        while lowered.plan is not None:
            yield lowered
            if cuts < _MOST_CUTS and stage.has_room(lowered, lowered.harm / 2):
                lowered, cuts = stage.lower(lowered.precision, lowered.harm / 2), cuts + 1
            else:
                lowered = stage.lower(_SAFER[lowered.precision], _FIRST_ALLOWANCE)
        yield lowered

    def _culprits(self, agreement: Agreement, stages: Mapping[Role, Lowered]) -> list[Role]:
        harms = agreement.harm(self._manifest.budget)
        analysing = tuple(role for role in stages if stage_of(role) in self._manifest.analyses)
        behind = _SUSPECTS | {"segments_unchanged": analysing}
        blamed = {role for name, harm in harms.items() if harm > 1 for role in behind[name]}
        for suspects in (blamed, set(stages)):
            for precision in _SAFER:
                if found := [
                    r for r in stages if r in suspects and stages[r].precision == precision
                ]:
                    return found
        return []

    def _harm_alone(self, role: Role, lowered: Lowered, excerpts: Sequence[Excerpt]) -> float:
        """What one stage does to the chain. A box that moves a little can move joints a lot."""
        exact = {other: Lowered(graphs) for other, graphs in self._graphs.items()}
        agreement, _ = self._agreement(exact | {role: lowered}, excerpts)
        return max(agreement.harm(self._manifest.budget).values())

    def _agreement(
        self, stages: Mapping[Role, Lowered], excerpts: Sequence[Excerpt]
    ) -> tuple[Agreement, WorstFrames]:
        models = {role: each.simulated().model() for role, each in stages.items()}
        agreement, worst = Agreement(), WorstFrames()
        for done, excerpt in enumerate(excerpts):
            self._progress("checking the chain", done, len(excerpts))
            results = run_chain(self._manifest, models, excerpt.source)
            agreement.add_run(excerpt.results, results, worst.offer)
        return agreement, worst
