"""Make the bundles, clips and list of tests that `make gpu-check` takes. This needs no GPU."""

from __future__ import annotations

import subprocess
import sys
from argparse import ArgumentParser

from ..speed.runner import MeasurementRunner
from ..worker import ROOT, TaskError
from .steps import STEPS, TEST_LIST, CheckPlan, add_shared_options

_DIALECTS = {"8": "tensorrt8", "10": "tensorrt"}


def main(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", nargs="+", choices=STEPS, default=STEPS, help="by default, all")
    add("--tensorrt", choices=_DIALECTS, help="by default both; 10 also serves 11 and RTX")
    add_shared_options(parser)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if "tests" in arguments.steps:
        (folder / TEST_LIST).write_text("".join(f"{file}\n" for file in _files_with_gpu_tests()))
    runner = MeasurementRunner(folder, jobs=1)
    for version in [arguments.tensorrt] if arguments.tensorrt else _DIALECTS:
        plan = CheckPlan(
            {"backend": "tensorrt", "dialect": _DIALECTS[version]}, folder, arguments.tiny
        )
        for name in arguments.steps:
            runner.make_inputs(STEPS[name].measurements(plan))


def _files_with_gpu_tests() -> list[str]:
    """They are found here, since collecting every test needs PyTorch."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise TaskError(f"The tests cannot be collected:\n{done.stdout}{done.stderr}")
    return sorted({line.partition("::")[0] for line in done.stdout.splitlines() if "::" in line})
