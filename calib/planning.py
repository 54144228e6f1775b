"""Choosing every stage's plan, so that the whole chain stays within its budget."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..engines import Precision
from ..evaluate.agreement import Agreement
from ..evaluate.recording import run_chain
from ..evaluate.worst_frames import WorstFrames
from ..runtime.errors import ActedgeError
from ..runtime.manifest import Manifest, Role
from .gathering import Material, Stretch
from .lowering import Lowered, StageCalibration
from .progress import Progress
from .ranges import Method
from .stage import StageGraphs

logger = logging.getLogger(__name__)

# The share of the budget that a stage may use in each round. The stages' errors add up, so none
# starts with all of it. After the last round, a stage goes up a precision.
_ALLOWANCES = (0.6, 0.3, 0.12)
_SAFER: dict[Precision, Precision] = {"int8": "fp16", "fp16": "fp32"}
# The stages that can be behind each kind of disagreement.
_SUSPECTS: dict[str, tuple[Role, ...]] = {
    "people_matched": ("detector",),
    "keypoint_oks": ("pose", "detector"),
    "labels_unchanged": ("skeleton", "pair", "detector", "pose"),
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
        material: Material,
        method: Method,
        progress: Progress,
    ) -> None:
        self._manifest, self._footage = manifest, material.footage
        self._progress = progress
        self._calibrations = {
            role: StageCalibration(manifest, role, each, material.samples[role], method, progress)
            for role, each in graphs.items()
        }

    def plan(self, precisions: Mapping[Role, Precision]) -> ChainPlan:
        """Start each stage from its precision, and tighten the likeliest culprits until it fits."""
        stages = {role: self._lower(role, precision, 0) for role, precision in precisions.items()}
        if self._footage is None or all(each.plan is None for each in stages.values()):
            return ChainPlan(stages)
        rounds = dict.fromkeys(stages, 0)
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
            logger.info(
                "Beyond the budget (%s). Repairing: %s", "; ".join(shortfalls), ", ".join(culprits)
            )
            for role in culprits:
                stages[role], rounds[role] = self._tighten(role, stages[role], rounds[role])

    def _culprits(self, agreement: Agreement, stages: Mapping[Role, Lowered]) -> list[Role]:
        harms = agreement.harm(self._manifest.budget)
        blamed = {role for name, harm in harms.items() if harm > 1 for role in _SUSPECTS[name]}
        for suspects in (blamed, set(stages)):
            for precision in _SAFER:
                if found := [
                    r for r in stages if r in suspects and stages[r].precision == precision
                ]:
                    return found
        return []

    def _tighten(self, role: Role, lowered: Lowered, done: int) -> tuple[Lowered, int]:
        if done + 1 < len(_ALLOWANCES) and lowered.precision == "int8":
            return self._lower(role, "int8", done + 1), done + 1
        return self._lower(role, _SAFER[lowered.precision], 0), 0

    def _lower(self, role: Role, precision: Precision, round_: int) -> Lowered:
        return self._calibrations[role].lower(precision, _ALLOWANCES[round_])

    def _agreement(
        self, stages: Mapping[Role, Lowered], stretches: Sequence[Stretch]
    ) -> tuple[Agreement, WorstFrames]:
        models = {role: each.simulated().model() for role, each in stages.items()}
        agreement, worst = Agreement(), WorstFrames()
        for done, stretch in enumerate(stretches):
            self._progress("checking the chain", done, len(stretches))
            results = run_chain(self._manifest, models, stretch.source)
            agreement.add_run(stretch.results, results, worst.offer)
        return agreement, worst
