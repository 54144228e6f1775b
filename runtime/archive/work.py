"""One video through one pipeline. The same code runs in the driver and in a Ray worker."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ...common.errors import ActedgeError
from ...common.files import sha256_of
from ...engines import BackendName, Dialect, EngineError, Precision
from ..bundle.folder import MANIFEST_NAME, Bundle
from ..bundle.manifest import Manifest, Role
from ..config import Config
from ..outputs import EventsWriter, FramesWriter, TubesWriter
from ..outputs.base import BaseOutput
from ..pipeline import Pipeline
from ..results import FrameResult
from ..rules.events import EventRules
from ..video import VideoFile
from .store import EVENTS, FRAMES, TUBES, Provenance, Receipt

_WRITERS: dict[str, Callable[[Path], BaseOutput]] = {
    FRAMES: FramesWriter,
    TUBES: TubesWriter,
    EVENTS: EventsWriter,
}

Choices = Mapping[Role, tuple[Dialect, Precision]]


@dataclass(frozen=True)
class Setup:
    """What every worker of a run is told."""

    bundle: Path
    manifest_sha256: str
    config: Config
    files: tuple[str, ...]
    backend: BackendName
    threads: int | None
    hardware_decoding: bool
    past_only: bool = False
    # INT8 or not is decided by timing, which could go either way from one worker to the next.
    choices: Choices = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    source: str  # As the user gave it, which is how `actedge run` names it in results.
    video: Path  # Absolute, since a worker has another working directory.
    place: Path
    inputs: Provenance
    identity: str  # The source of the config whose zones and rules it takes.


@dataclass(frozen=True)
class Outcome:
    """What became of one video. `folder` holds its results, unless there is an `error`."""

    source: str
    folder: Path
    error: str | None = None
    # The results were there already, and up to date.
    reused: bool = False
    frames: int = 0
    tubes: int = 0
    # Such as that the video is cut short.
    warnings: tuple[str, ...] = ()


class BadVideo(ActedgeError):
    """A fault of one video, which must not stop the others."""


class VideoWorker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        bundle = Bundle(setup.bundle)
        if sha256_of(bundle.folder / MANIFEST_NAME) != setup.manifest_sha256:
            raise ActedgeError(
                f"The bundle {bundle.folder} on {platform.node()} is not the one that this run "
                "started with. Give every machine the same bundle, and run again."
            )
        bundle.manifest = _held_to(bundle.manifest, setup.choices)
        self._pipeline = Pipeline(
            bundle,
            setup.backend,
            config=setup.config,
            threads=setup.threads,
            past_only=setup.past_only,
        )
        try:  # Or a mistake in a rule would be blamed on each video in turn.
            EventRules(setup.config, self._pipeline.labels, self._pipeline.chain.manifest)
        except ActedgeError:
            self.close()
            raise

    @property
    def choices(self) -> Choices:
        dialect = self._pipeline.backend.dialect
        return {role: (dialect, each) for role, each in self._pipeline.precisions.items()}

    def process(self, job: Job, scratch: Path) -> Receipt:
        """Write the video's results into `scratch`, which the driver has made."""
        if not scratch.is_dir():
            raise ActedgeError(
                f"{platform.node()} cannot see {scratch.parents[1]}. The output folder must be on "
                "shared storage, at the same path on every machine."
            )
        paths = [scratch / name for name in self._setup.files]
        frames = tubes = crowded_frames = 0
        with ExitStack() as stack:
            warnings = stack.enter_context(_warnings_about(job.source))
            writers = [stack.enter_context(_WRITERS[path.name](path)) for path in paths]
            for result in self._results(job):
                for writer in writers:
                    writer.write(result)
                frames += result.is_frame
                crowded_frames += bool(result.left_out)
                tubes += len(result.tubes) + len(result.segments)
        return Receipt(
            source=job.source,
            inputs=job.inputs,
            file_bytes={path.name: path.stat().st_size for path in paths},
            frames=frames,
            tubes=tubes,
            crowded_frames=crowded_frames,
            warnings=warnings,
            backend=self._pipeline.backend.fingerprint,
            precisions={str(role): each for role, each in self._pipeline.precisions.items()},
        )

    def close(self) -> None:
        self._pipeline.close()

    def _results(self, job: Job) -> Iterator[FrameResult]:
        try:
            video = VideoFile(job.video, hardware=self._setup.hardware_decoding)
            video.name = job.source
            yield from self._pipeline.run(video, as_source={job.source: job.identity})
        except EngineError:
            raise  # After a fault on the GPU, every later video would fail too.
        except ActedgeError as error:
            raise BadVideo(str(error)) from error
        except Exception as error:  # A malformed file can make a decoder raise anything.
            raise BadVideo(f"{job.source} cannot be processed: {error!r}.") from error


def _held_to(manifest: Manifest, choices: Choices) -> Manifest:
    """The manifest in which the precisions that the first worker turned down are fallbacks."""
    models = dict(manifest.models)
    for role, (dialect, precision) in choices.items():
        model = models[role]
        offered = [v for v in model.variants if v.dialect == dialect]
        down = [v for v in offered if v.network.precision != precision]
        if down != offered:  # Or it fell back, and each worker finds its own way down.
            kept = [v for v in model.variants if v not in down]
            models[role] = replace(model, variants=kept, fallbacks=[*down, *model.fallbacks])
    return replace(manifest, models=models)


@contextmanager
def _warnings_about(source: str) -> Iterator[list[str]]:
    messages: list[str] = []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if source in record.getMessage():
                messages.append(record.getMessage())

    keeper, logger = Keeper(logging.WARNING), logging.getLogger("actedge")
    logger.addHandler(keeper)
    try:
        yield messages
    finally:
        logger.removeHandler(keeper)
