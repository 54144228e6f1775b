"""Finding what is left to do, handing it out, and moving results into place."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...common.errors import ActedgeError
from ...common.files import sha256_of
from ...engines import BackendName
from ..bundle.folder import MANIFEST_NAME, Bundle
from ..config import Config, load_config
from ..live import is_live_address
from ..video.find import expand_folder
from .store import EVENTS, FRAMES, TUBES, Provenance, Receipt, Store
from .work import BadVideo, Job, Outcome, Setup, VideoWorker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """An outcome for every video, in natural order."""

    outcomes: list[Outcome]

    @property
    def folder(self) -> Path:
        """The deepest folder that holds all the results."""
        return Path(os.path.commonpath([outcome.folder for outcome in self.outcomes]))

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]


def process_archive(
    bundle: str | os.PathLike[str],
    *folders: str | os.PathLike[str],
    output: str | os.PathLike[str],
    config: str | os.PathLike[str] | Config | None = None,
    ray: str | None = None,
    workers: int | None = None,
    frames: bool = True,
    backend: BackendName = "auto",
    threads: int | None = None,
    hardware_decoding: bool = False,
    past_only: bool = False,
    as_source: str | None = None,
    progress: Callable[[Outcome, int], None] = lambda outcome, total: None,
) -> Summary:
    """Run a bundle on each video in `folders` whose results in `output` are missing or outdated.

    `ray` is a cluster's address, or "local" for a private one on this machine; without it, the
    work is done in this process. `config` gives rules and thresholds, and zones to the videos
    that are its sources, or with `as_source` to all. `progress` gets each outcome, and the number
    of videos.
    """
    if workers is not None and (not ray or workers < 1):
        raise ActedgeError("A number of workers must be at least 1, and needs Ray: --ray local.")
    opened = Bundle(bundle)
    if not opened.manifest.takes_video:
        raise ActedgeError(f"The bundle {bundle} is a skeleton stage alone, and takes no video.")
    given = load_config(config) if isinstance(config, str | os.PathLike) else config or Config()
    # Addresses and outputs may hold passwords, which have no business on a cluster.
    sources = {name: replace(source, url="-") for name, source in given.sources.items()}
    used = replace(given, sources=sources, outputs=Config().outputs)
    setup = Setup(
        opened.folder.absolute(),
        sha256_of(opened.folder / MANIFEST_NAME),
        used,
        (FRAMES, TUBES, EVENTS) if frames else (TUBES, EVENTS),
        backend,
        threads,
        hardware_decoding,
        past_only,
    )
    videos = _find_videos(folders)
    identities = given.identify([os.fspath(video) for video in videos], as_source)
    store = Store(Path(output))
    outcomes: dict[str, Outcome] = {}

    def report(outcome: Outcome) -> None:
        outcomes[outcome.source] = outcome
        progress(outcome, len(videos))

    with store.locked():
        jobs = []
        for video in videos:
            planned = _plan(video, identities[os.fspath(video)], setup, store)
            if isinstance(planned, Job):
                jobs.append(planned)
            else:
                report(planned)
        logger.info("%d of %d videos are to be processed.", len(jobs), len(videos))
        if jobs:
            if ray:
                from .cluster import on_cluster

                finished = on_cluster(jobs, setup, store, ray, workers)
            else:
                finished = _in_this_process(jobs, setup, store)
            with closing(finished):
                for job, result in finished:
                    report(_outcome(job, result))
    return Summary([outcomes[os.fspath(video)] for video in videos])


def _find_videos(given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Each video once. None is opened, so that a bad one shows only in its turn."""
    videos: dict[str, Path] = {}
    for item in given:
        path = Path(item)
        if not path.is_file() and is_live_address(os.fspath(item)):
            # The address is left out of the message, since it may hold a password.
            raise ActedgeError("An archive is files. For cameras and streams, use `actedge run`.")
        if not path.exists():
            raise ActedgeError(f"There is no file or folder at {path}.")
        found = [p for p in expand_folder(path) if not p.is_dir()] if path.is_dir() else [path]
        if not found:
            raise ActedgeError(f"{path} holds no videos. For images, use `actedge run`.")
        for video in found:
            videos.setdefault(os.path.realpath(video), video)
    return list(videos.values())


def _digest(config: Config, identity: str, past_only: bool) -> str:
    settings: list[object] = [config.rules, config.linking, config.detector, past_only]
    # Only where they matter, so that results made without them stay up to date.
    if config.tracking:
        settings.append(config.tracking)
    if any(rule.sources or rule.zones for rule in config.rules_of(identity).values()):
        settings += [identity, config.zones_of(identity)]
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()


def _plan(video: Path, identity: str, setup: Setup, store: Store) -> Job | Outcome:
    source, place = os.fspath(video), store.place_of(video)
    try:
        status = video.stat()
    except OSError as error:
        return Outcome(source, place, f"Cannot read {source}: {error.strerror}.")
    config_sha256 = _digest(setup.config, identity, setup.past_only)
    inputs = Provenance(setup.manifest_sha256, config_sha256, status.st_size, status.st_mtime_ns)
    job = Job(source, video.absolute(), place, inputs, identity)
    receipt = store.current(place, inputs, setup.files)
    return _outcome(job, receipt, reused=True) if receipt else job


def _outcome(job: Job, result: Receipt | BadVideo, reused: bool = False) -> Outcome:
    if isinstance(result, BadVideo):
        return Outcome(job.source, job.place, str(result))
    warnings = tuple(result.warnings)
    return Outcome(job.source, job.place, None, reused, result.frames, result.tubes, warnings)


def _in_this_process(
    jobs: Sequence[Job], setup: Setup, store: Store
) -> Generator[tuple[Job, Receipt | BadVideo]]:
    with closing(VideoWorker(setup)) as worker:
        for job in jobs:
            scratch = store.new_scratch()
            try:
                receipt = worker.process(job, scratch)
            except BadVideo as error:
                yield job, error
            else:
                store.commit(scratch, job.place, receipt)
                yield job, receipt
