"""Time PyTorch eager, the plain export and actedge side by side, and print Markdown tables.

Whatever is already done, on this hardware and with this code, is not done again.
"""

from __future__ import annotations

import logging
import shutil
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from actedge.cli.options import positive

from ..worker import ROOT, TaskError, WorkerTask
from .runner import MeasurementRunner, faults_of
from .suite import NAMES, Suite
from .tables import TINY_NOTE, report

log = logging.getLogger(__name__)


def main(parser: ArgumentParser) -> int:
    arguments = _parse(parser)
    runner, suites = MeasurementRunner(arguments.folder, arguments.jobs), _suites(arguments)
    names = [name for name in NAMES if name in arguments.only]
    plans = [[each for name in names for each in suite.measurements(name)] for suite in suites]
    if arguments.jobs > 1:
        with suppress(TaskError):  # It comes up again with the measurement that it spoils.
            runner.prepare([each for plan in plans for each in plan])
    failures, reports = [], []
    for plan in plans:
        done = []
        for measurement in plan:
            try:
                result = runner.result(measurement)
                if faults := faults_of(result):
                    raise TaskError("; ".join(faults))
                done.append((measurement, result))
            except TaskError as error:
                failures.append(f"{measurement.table}: {measurement.title}. {error}")
        if done:
            reports.append(report(done, runner.versions))
    if arguments.tiny:
        print(TINY_NOTE, end="\n\n")
    print("\n".join(reports), end="")
    for failure in failures:
        log.error("Failed %s", failure)
    return 1 if failures else 0


def _suites(arguments: Namespace) -> list[Suite]:
    suites: list[Suite] = []
    for backend in [arguments.backend] if arguments.backend else ["auto", "onnxruntime"]:
        if any(suite.machine["backend"] == backend for suite in suites):
            continue
        machine = WorkerTask(
            arguments.device_python, "machine.describe", {"backend": backend}
        ).run()
        on_cpu = machine["backend"] == "onnxruntime"
        has_eager = on_cpu or WorkerTask(sys.executable, "eager.has_cuda").run()["cuda"]
        if not has_eager:
            log.warning("This PyTorch cannot use the GPU, so it is left out of the GPU's tables.")
        suites.append(
            Suite(
                machine,
                arguments.folder,
                arguments.device_python,
                has_eager,
                arguments.seconds,
                arguments.video_minutes,
                arguments.tiny,
            )
        )
    return suites


def _parse(parser: ArgumentParser) -> Namespace:
    add = parser.add_argument
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=", ".join(NAMES))
    add("--backend", choices=("tensorrt", "onnxruntime"), help="by default, all that there are")
    add("--device-python", default=sys.executable, metavar="PATH", help="runs the engines")
    add("--jobs", type=positive, default=1, metavar="N", help="exports and builds to run at once")
    add("--seconds", type=_length, default=2.0, help="for a network, or for a turn of the chain")
    add("--video-minutes", type=_length, default=60.0, metavar="M", help="of video, for `hour`")
    add("--tiny", action="store_true", help="try the command out on the starter's networks")
    add("--folder", type=Path, default=ROOT / "build/benchmarks", help="for bundles and results")
    arguments = parser.parse_args()
    if not (python := shutil.which(arguments.device_python)):
        parser.error(f"--device-python: there is no program {arguments.device_python}")
    # Not resolved, since a virtual environment's Python is a link out of it.
    arguments.device_python = str(Path(python).absolute())
    arguments.folder = arguments.folder.resolve()
    return arguments


def _length(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)
