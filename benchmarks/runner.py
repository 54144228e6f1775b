"""Making what a measurement needs and taking it, unless that has been done already."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import TypeAlias

from actedge.runtime.bundle import MANIFEST_NAME, sha256_of
from actedge.runtime.files import replacing

from .suite import Measurement
from .worker import ROOT, Figures, Task

log = logging.getLogger(__name__)

Result: TypeAlias = dict[str, Figures]  # By contender.

# The files whose change outdates a bundle, a clip or a result.
_SOURCES = {
    "bundles.export": (
        "export/**/*.py calib/*.py models/*.py scenes/*.py recipes/*.toml recipes/*/*.txt "
        "recipes/*/*.safetensors runtime/manifest.py runtime/**/settings.py "
        "benchmarks/bundles.py benchmarks/recipes.py benchmarks/weights.py"
    ),
    "clips.write_clip": "scenes/*.py runtime/video/writer.py benchmarks/clips.py",
    "result": (
        "runtime/**/*.py engines/*.py models/*.py benchmarks/*chain*.py benchmarks/clips.py "
        "benchmarks/eager.py benchmarks/lifetime.py benchmarks/networks.py benchmarks/timing.py"
    ),
}


class Runner:
    def __init__(self, folder: Path, jobs: int) -> None:
        self._folder, self._jobs = folder, jobs
        self._built: list[Task] = []
        self.versions = {name: version(name) for name in ("actedge", "torch", "onnx", "onnxsim")}
        self._code = {kind: _checksum_of_sources(globs) for kind, globs in _SOURCES.items()}

    def prepare(self, measurements: Sequence[Measurement]) -> None:
        """Export, and build the engines of whatever is still to be timed, several at once."""
        self._together(self._make, (task for each in measurements for task in each.inputs))
        pending = [each for each in measurements if not self._result_path(each).exists()]
        self._together(self._build, (task for each in pending for task in each.builds))

    def result(self, measurement: Measurement) -> Result:
        self.prepare([measurement])
        path, title = self._result_path(measurement), f"{measurement.table}: {measurement.title}"
        if path.exists():
            log.info("Reusing %s", title)
        else:
            log.info("Timing %s", title)
            record = {"title": title, "machine": measurement.machine, "result": _time(measurement)}
            with replacing(path) as scratch:
                scratch.write_text(json.dumps(record, indent=1))
        result: Result = json.loads(path.read_text())["result"]
        return result

    def _together(self, action: Callable[[Task], None], tasks: Iterable[Task]) -> None:
        with ThreadPoolExecutor(self._jobs) as pool:
            started = [pool.submit(action, task) for task in {repr(t): t for t in tasks}.values()]
            try:
                errors = [future.exception() for future in started]
            finally:
                pool.shutdown(cancel_futures=True)
        if error := next(filter(None, errors), None):
            raise error

    def _make(self, task: Task) -> None:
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

    def _build(self, task: Task) -> None:
        if task not in self._built:
            what = task.arguments["role"] or "imaging"
            log.info("Building the %s engines of %s", what, Path(task.arguments["bundle"]).name)
            task.run()
            self._built.append(task)

    def _result_path(self, measurement: Measurement) -> Path:
        paths = [Path(task.arguments["path"]) for task in measurement.inputs]
        key = _key(
            [(task.function, task.arguments) for task in measurement.contenders.values()],
            measurement.rounds,
            measurement.machine,
            # A manifest holds the checksum of every file in its bundle.
            [sha256_of(path / MANIFEST_NAME if path.is_dir() else path) for path in paths],
            self._code["result"],
            self.versions,
        )
        return self._folder / "results" / f"{key}.json"


def _time(measurement: Measurement) -> Result:
    """The contenders take turns, so that a slow spell of the machine falls on them all."""
    with ExitStack() as stack:
        workers = {
            who: stack.enter_context(task.start()) for who, task in measurement.contenders.items()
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
