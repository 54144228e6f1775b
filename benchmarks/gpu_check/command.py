"""Run the checks that need a GPU, step by step and under deadlines, and print their table.

What has passed, on this hardware and with this code, is not done again.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from actedge.common.cores import allowed_cores

from ..console import TableRow, add_selection
from ..speed.runner import MeasurementRunner, Result, faults_of
from ..speed.suite import Measurement
from ..worker import Figures, OutOfTimeError, TaskError, WorkerTask
from .steps import LONGEST_STEP_S, STEPS, CheckPlan, add_shared_options
from .table import FAILED, NOT_RUN, OUT_OF_TIME, PASSED, SKIPPED, ResultTable, cells, row, title_of

log = logging.getLogger(__name__)

_BYTES_A_BUILD = 4 << 30  # A guess, which keeps a Jetson from running out of memory.
_SECONDS_TO_START = 60


def main(parser: ArgumentParser) -> int:
    arguments = _parse(parser)
    os.environ["ACTEDGE_CACHE"] = str(arguments.folder / "cache")
    due_s = time.monotonic()
    machine = _machine()
    table = ResultTable(arguments.folder, machine, STEPS, arguments.tiny)
    for name in arguments.steps:
        start_s = time.monotonic()
        due_s += STEPS[name].seconds * arguments.slack
        deadline_s = min(due_s, start_s + LONGEST_STEP_S * arguments.slack)
        log.info("Step %s, for at most %.0f s", name, deadline_s - start_s)
        try:
            _run_step(name, arguments, table, deadline_s)
        except TaskError as error:
            table.rows[name] = [row("", _verdict([error], []), [str(error)])]
            table.save()
        log.info("Step %s took %.0f s", name, time.monotonic() - start_s)
    print(table, end="")
    log.info("The table is in %s", table.path)
    verdicts = {each["Result"] for name in arguments.steps for each in table.rows[name]}
    return 0 if verdicts <= {PASSED, SKIPPED} else 1


def _machine() -> Figures:
    describe = WorkerTask(sys.executable, "machine.describe", {"backend": "tensorrt"})
    return describe.run(time.monotonic() + _SECONDS_TO_START)


def _run_step(name: str, arguments: Namespace, table: ResultTable, deadline_s: float) -> None:
    step = STEPS[name]
    level = step.build_level if arguments.level is None else arguments.level
    os.environ["ACTEDGE_BUILD_LEVEL"] = str(level)
    data = os.environ.get("ACTEDGE_TEST_DATA")
    # The machine's fingerprint has the level in it.
    plan = CheckPlan(
        _machine(), arguments.folder, arguments.tiny, Path(data).resolve() if data else None
    )
    measurements = step.measurements(plan)
    runner = MeasurementRunner(arguments.folder, arguments.jobs, exports=False)
    runner.make_inputs(measurements)
    rows = table.rows[name] = [row(title_of(each), NOT_RUN) for each in measurements]
    table.save()
    with suppress(TaskError):  # It comes up again in the rows that it spoils.
        runner.prepare(measurements, deadline_s - step.seconds_to_run * arguments.slack)
    timed = any(each.rounds for each in measurements)
    pool = ThreadPoolExecutor(1 if timed else arguments.jobs)
    try:
        started = {pool.submit(_row, runner, m, deadline_s): i for i, m in enumerate(measurements)}
        for future in as_completed(started):
            rows[started[future]] = future.result() | {"Level": str(level)}
            table.save()
    finally:
        pool.shutdown(cancel_futures=True)


def _row(runner: MeasurementRunner, measurement: Measurement, deadline_s: float) -> TableRow:
    """A contender whose engines are missing is left out, and the others are still measured."""
    errors: dict[str, TaskError] = {}
    for who, task in measurement.contenders.items():
        for build in measurement.builds:
            own = build.arguments["bundle"] == task.arguments["bundle"]
            if own and (error := runner.failure_of(build)):
                errors[f"{who}, building {build.arguments['role'] or 'resizing'}"] = error
                others = {w: t for w, t in measurement.contenders.items() if w != who}
                measurement = replace(measurement, contenders=others)
    result: Result = {}
    if measurement.contenders:
        try:
            result = runner.result(replace(measurement, builds=[]), deadline_s)
        except TaskError as failure:
            errors["running"] = failure
    faults = faults_of(result)
    reasons = [*(f"{what}: {error}" for what, error in errors.items()), *faults]
    verdict = _verdict(list(errors.values()), faults)
    if any(figures.get("skipped") for figures in result.values()):
        verdict = SKIPPED
    log.info("%s: %s", title_of(measurement), "; ".join([verdict, *reasons]))
    return row(title_of(measurement), verdict, reasons) | cells(measurement, result)


def _verdict(errors: list[TaskError], faults: list[str]) -> str:
    if faults or not all(isinstance(error, OutOfTimeError) for error in errors):
        return FAILED
    return OUT_OF_TIME if errors else PASSED


def _parse(parser: ArgumentParser) -> Namespace:
    jobs = max(1, min(allowed_cores(), round(psutil.virtual_memory().total / _BYTES_A_BUILD)))
    add = parser.add_argument
    add_selection(parser, "steps", STEPS)
    add("--jobs", type=int, default=jobs, metavar="N", help=f"builds to run at once; here {jobs}")
    add("--level", type=int, choices=range(6), help="the builder's, in place of each step's own")
    add("--slack", type=float, default=1.0, metavar="X", help="multiplies every time limit")
    add_shared_options(parser)
    arguments = parser.parse_args()
    for name in "jobs", "slack":
        if not 0 < getattr(arguments, name) <= 1000:
            parser.error(f"--{name} must be above 0, and at most 1000")
    arguments.steps = [name for name in STEPS if name in arguments.steps]
    arguments.folder = arguments.folder.resolve()
    return arguments
