"""Making what a measurement needs and taking it, unless that has been done already."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import TypeAlias

from actedge.common.files import replacing, sha256_of
from actedge.runtime.bundle.folder import MANIFEST_NAME

from ..worker import ROOT, Figures, TaskError, WorkerTask
from .suite import Measurement

log = logging.getLogger(__name__)

Result: TypeAlias = dict[str, Figures]  # By contender.

# The files whose change outdates a bundle, a clip or a result.
SOURCES = {
    "bundles.export": (
        "export/**/*.py calib/**/*.py models/**/*.py scenes/*.py recipes/*.toml recipes/*/*.txt "
        "recipes/*/*.safetensors runtime/bundle/manifest.py runtime/**/settings.py "
        "benchmarks/tasks/bundles.py benchmarks/recipes.py benchmarks/weights.py"
    ),
    "clips.write_clip": "scenes/*.py runtime/video/writer.py benchmarks/tasks/clips.py",
    "result": (
        "runtime/**/*.py engines/**/*.py models/**/*.py evaluate/**/*.py benchmarks/tasks/*.py "
        "benchmarks/timing.py"
    ),
}


class MeasurementRunner:
    """Unless it `exports`, it takes the inputs as they are, and so needs no PyTorch."""

    def __init__(self, folder: Path, jobs: int, exports: bool = True) -> None:
        self._folder, self._jobs, self._exports = folder, jobs, exports
        self._builds: dict[str, TaskError | None] = {}
        exporters = ("actedge", "torch", "onnx", "onnxsim") if exports else ()
        self.versions = {name: version(name) for name in exporters}
        self._code = {kind: _checksum_of_sources(globs) for kind, globs in SOURCES.items()}

    def make_inputs(self, measurements: Sequence[Measurement]) -> None:
        if self._exports:
            self._together(self._make, (task for each in measurements for task in each.inputs))
        for path in (path for each in measurements for path in each.paths):
            if not path.exists():
                raise TaskError(f"There is no {path}. `make gpu-bundles` makes it.")

    def prepare(self, measurements: Sequence[Measurement], deadline_s: float | None = None) -> None:
        """Export, and build the engines of whatever is still to be timed, several at once."""
        self.make_inputs(measurements)
        pending = [each for each in measurements if not self._result_path(each).exists()]
        build = partial(self._build, deadline_s=deadline_s)
        self._together(build, (task for each in pending for task in each.builds))

    def failure_of(self, build: WorkerTask) -> TaskError | None:
        return self._builds.get(repr(build))

    def result(self, measurement: Measurement, deadline_s: float | None = None) -> Result:
        """A result with faults is not kept, so that the next run tries again."""
        self.prepare([measurement], deadline_s)
        path, title = self._result_path(measurement), f"{measurement.table}: {measurement.title}"
        if path.exists():
            log.info("Reusing %s", title)
            result: Result = json.loads(path.read_text())["result"]
            return result
        log.info("%s %s", "Timing" if measurement.rounds else "Running", title)
        result = _time(measurement, deadline_s)
        if not faults_of(result):
            record = {"title": title, "machine": measurement.machine, "result": result}
            with replacing(path) as scratch:
                scratch.write_text(json.dumps(record, indent=1))
        return result

    def _together(self, action: Callable[[WorkerTask], None], tasks: Iterable[WorkerTask]) -> None:
        with ThreadPoolExecutor(self._jobs) as pool:
            started = [pool.submit(action, task) for task in {repr(t): t for t in tasks}.values()]
            try:
                errors = [future.exception() for future in started]
            finally:
                pool.shutdown(cancel_futures=True)
        if error := next(filter(None, errors), None):
            raise error

    def _make(self, task: WorkerTask) -> None:
        path = Path(task.arguments["path"])
        stamp = path.with_name(f"{path.name}.made-from")
        key = _key(task.arguments, self._code[task.function], self.versions)
        if path.exists() and stamp.exists() and stamp.read_text() == key:
            return
        log.info("Making %s", path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        task.run()
        stamp.write_text(key)

    def _build(self, task: WorkerTask, deadline_s: float | None) -> None:
        """Each is tried once, since a refusal may take minutes."""
        if repr(task) not in self._builds:
            what = task.arguments["role"] or "imaging"
            log.info("Building the %s engines of %s", what, Path(task.arguments["bundle"]).name)
            self._builds[repr(task)] = None
            try:
                task.run(deadline_s)
            except TaskError as error:
                self._builds[repr(task)] = error
        if failure := self.failure_of(task):
            raise failure

    def _result_path(self, measurement: Measurement) -> Path:
        key = _key(
            [(task.function, task.arguments) for task in measurement.contenders.values()],
            measurement.rounds,
            measurement.machine,
            # A manifest holds the checksum of every file in its bundle.
            [sha256_of(p / MANIFEST_NAME if p.is_dir() else p) for p in measurement.paths],
            self._code["result"],
            self.versions,
        )
        return self._folder / "results" / f"{key}.json"


def faults_of(result: Result) -> list[str]:
    """Whatever ran in another form than was asked for, or gave wrong answers."""
    return [f"{who}: {fault}" for who, each in result.items() for fault in each.get("faults", ())]


def _time(measurement: Measurement, deadline_s: float | None) -> Result:
    """The contenders take turns, so that a slow spell of the machine falls on them all."""
    if not measurement.rounds:
        return {who: task.run(deadline_s) for who, task in measurement.contenders.items()}
    with ExitStack() as stack:
        workers = {
            who: stack.enter_context(task.start(deadline_s))
            for who, task in measurement.contenders.items()
        }
        # The first turn loads and warms up, and nobody is timed until all have had it.
        _, *turns = (
            {who: next(rounds) for who, rounds in workers.items()}
            for _ in range(1 + measurement.rounds)
        )
    result = {}
    for who in workers:
        rounds_ms = [turn[who]["ms"] for turn in turns]
        result[who] = turns[-1][who] | {"ms": median(rounds_ms), "rounds_ms": rounds_ms}
    return result


def _checksum_of_sources(globs: str) -> str:
    return _key([sha256_of(path) for glob in globs.split() for path in sorted(ROOT.glob(glob))])


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
