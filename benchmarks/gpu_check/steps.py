"""The steps, the most valuable first: what each measures, and how long it may take."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..speed.suite import CHAIN_ROLES, OURS, OURS_INT8, Measurement, Suite
from ..worker import ROOT, Figures, TaskError, WorkerTask

FOLDER = ROOT / "build/gpu-check"
TEST_LIST = "tests.txt"
LONGEST_STEP_S = 530  # With what earlier steps have left over. Start-up must fit in 9 minutes too.

_SECONDS_A_CONTENDER = 1.0


@dataclass(frozen=True)
class CheckPlan:
    machine: Figures
    folder: Path
    tiny: bool
    test_data: Path | None = None

    @property
    def test_bundles(self) -> Path:
        return Path(os.environ.get("ACTEDGE_TEST_BUNDLES") or ROOT / "build/test-bundles").resolve()

    def starter(self) -> list[Measurement]:
        return [
            self._agreement(OURS, "starter", "FP16"),
            self._agreement(OURS_INT8, "starter-int8", "INT8"),
        ]

    def tests(self) -> list[Measurement]:
        """A file at a time, so that they build side by side and each result is kept."""
        listing = self.folder / TEST_LIST
        if not listing.exists():
            raise TaskError(f"There is no {listing}. `make gpu-bundles` writes it.")
        bundles = [self.test_bundles / name for name in ("starter", "starter-int8")]
        places = {"bundles": str(self.test_bundles), "data": str(self.test_data or "")}
        return [
            Measurement(
                "tests",
                file,
                self.machine,
                {OURS: _check("tests", file=file, **places)},
                inputs=[],
                rounds=0,
                given=[ROOT / file, *bundles],
            )
            for file in listing.read_text().splitlines()
        ]

    def timed(self, *names: str) -> list[Measurement]:
        """Every network's first row, for one source, comes before any second row."""
        suite = Suite(
            self.machine, self.folder, sys.executable, False, _SECONDS_A_CONTENDER, 0, self.tiny
        )
        return [each for rows in zip(*map(suite.measurements, names), strict=True) for each in rows]

    def _agreement(self, who: str, name: str, form: str) -> Measurement:
        bundle, inputs = self.test_bundles / name, []
        if self.test_data:
            folder = self.test_data / "data/actions/gmdcsa24"
            if not (clips := sorted(folder.glob("s1_*.mp4"))):
                raise TaskError(f"There are no clips in {folder}. Check ACTEDGE_TEST_DATA.")
        else:
            clips = [self.folder / "clips/scene.mp4"]
            scene = {"path": str(clips[0]), "height": 480, "people": 3, "seconds": 30, "fps": 10}
            inputs = [WorkerTask(sys.executable, "clips.write_clip", scene)]
        check = _check("agreement", bundle=str(bundle), form=form, clips=list(map(str, clips)))
        return Measurement(
            "agreement",
            f"The starter in {form} on {'a generated scene' if inputs else 'real clips'}",
            self.machine,
            {who: check},
            inputs,
            builds=[_check("build", bundle=str(bundle), role=role) for role in CHAIN_ROLES],
            rounds=0,
            given=[bundle, *clips],
        )


@dataclass(frozen=True)
class CheckStep:
    measurements: Callable[[CheckPlan], list[Measurement]]
    seconds: float
    # The end of the step, when builds are given up so that the engines which exist can be run.
    seconds_to_run: float
    build_level: int


def add_shared_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--tiny", action="store_true", help="the starter's networks in place of the full-size ones")
    add("--folder", type=Path, default=FOLDER, help="for bundles, engines and results")


def _timed(*names: str) -> Callable[[CheckPlan], list[Measurement]]:
    return lambda plan: plan.timed(*names)


def _check(function: str, **arguments: object) -> WorkerTask:
    return WorkerTask(sys.executable, f"checks.{function}", arguments)


# 22 minutes in all. The tests have the starter's level, so that they find its engines built.
STEPS = {
    "starter": CheckStep(CheckPlan.starter, 300, 45, build_level=1),
    "tests": CheckStep(CheckPlan.tests, 180, 180, build_level=1),
    "networks": CheckStep(_timed("nano", "pose", "two-stream", "chain"), 480, 120, build_level=2),
    "resnext": CheckStep(_timed("resnext"), 360, 45, build_level=2),
}
