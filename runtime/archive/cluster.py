"""A pool of Ray actors, each with one pipeline, that outlives the death of any of them."""

from __future__ import annotations

import logging
import platform
import shutil
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from ...common.errors import ActedgeError
from ...engines import EngineError
from .connection import connected
from .store import Receipt, Store
from .work import BadVideo, Choices, Job, Setup, VideoWorker

logger = logging.getLogger(__name__)

# A video that ends this many workers is taken to be the cause.
ATTEMPTS = 3


class ArchiveWorker:
    """A `VideoWorker` in an actor. It returns errors, since Ray wraps those that are raised."""

    def start(self, setup: Setup) -> Choices | ActedgeError:
        try:
            self._worker = VideoWorker(setup)
        except ActedgeError as error:
            return ActedgeError(f"A worker on {platform.node()} cannot start. {error}")
        return self._worker.choices

    def process(self, job: Job, scratch: Path) -> Receipt | ActedgeError:
        try:
            return self._worker.process(job, scratch)
        except EngineError:
            raise  # After a fault on the GPU, another worker must take this one's place.
        except ActedgeError as error:
            return error


def on_cluster(
    jobs: Sequence[Job], setup: Setup, store: Store, address: str, workers: int | None
) -> Generator[tuple[Job, Receipt | BadVideo]]:
    cpus = setup.threads or 1
    with connected(address, workers and workers * cpus):
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        plan = plan_workers([node["Resources"] for node in nodes if node["Alive"]], setup, workers)
        logger.info("Workers: %d, on %s.", min(plan.count, len(jobs)), plan.setup.backend)
        with closing(_Pool(jobs, plan, store)) as pool:
            yield from pool.run()


@dataclass(frozen=True)
class WorkerPlan:
    count: int
    cpus: int
    gpus: int
    setup: Setup


def plan_workers(
    nodes: Sequence[dict[str, float]], setup: Setup, workers: int | None
) -> WorkerPlan:
    """A worker for each GPU, or where there is none, for each `threads` cores."""
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if setup.backend == "tensorrt" or (setup.backend == "auto" and gpus):
        plan = WorkerPlan(workers or gpus, 0, 1, replace(setup, backend="tensorrt"))
        lack = "no GPU. Start its nodes with --num-gpus, or pass --backend onnxruntime"
    else:
        cpus = setup.threads or 1
        fit = sum(int(node.get("CPU", 0)) // cpus for node in nodes)
        setup = replace(setup, backend="onnxruntime", threads=cpus)
        plan = WorkerPlan(workers or fit, cpus, 0, setup)
        lack = f"no node with {cpus} free cores. Lower --threads"
    if not plan.count:
        raise ActedgeError(f"Ray has {lack}. If the cluster grows on demand, give --workers.")
    return plan


class _Pool:
    """Only a worker that has started is given a video, so one that waits for a GPU holds none."""

    def __init__(self, jobs: Sequence[Job], plan: WorkerPlan, store: Store) -> None:
        # Largest first, so that the run does not end with one worker on a long video.
        self._waiting = deque(sorted(jobs, key=lambda job: -job.inputs.video_bytes))
        self._size, self._setup, self._store = plan.count, plan.setup, store
        self._actors: Any = ray.remote(num_cpus=plan.cpus, num_gpus=plan.gpus)(ArchiveWorker)
        self._starting: dict[Any, Any] = {}
        self._busy: dict[Any, tuple[Any, Job, Path]] = {}
        self._deaths: Counter[Job] = Counter()
        self._false_starts = 0

    def run(self) -> Iterator[tuple[Job, Receipt | BadVideo]]:
        while self._waiting or self._busy:
            self._start_workers()
            (call,), _ = ray.wait([*self._busy, *self._starting])
            try:
                answer = ray.get(call)
            except RayError as error:
                answer = error
            if isinstance(answer, ActedgeError) and not isinstance(answer, BadVideo | RayError):
                raise answer
            if call in self._starting:
                self._started(self._starting.pop(call), answer)
            else:
                yield from self._finished(*self._busy.pop(call), answer)

    def close(self) -> None:
        for actor in (*self._starting.values(), *(actor for actor, *_ in self._busy.values())):
            ray.kill(actor)

    def _start_workers(self) -> None:
        # The first starts alone: it chooses the precisions, and fills the cache of engines.
        most = self._size if self._setup.choices else 1
        wanted = min(most - len(self._busy), len(self._waiting))
        while len(self._starting) < wanted:
            actor = self._actors.remote()
            self._starting[actor.start.remote(self._setup)] = actor

    def _started(self, actor: Any, answer: Choices | RayError) -> None:
        if isinstance(answer, RayError):
            ray.kill(actor)
            self._false_starts += 1
            if self._false_starts >= ATTEMPTS:
                message = (
                    f"Workers die as they start: {_cause(answer)} Every node needs this version "
                    "of actedge; `actedge doctor` there shows what it lacks."
                )
                if not (self._busy or self._starting):
                    raise ActedgeError(message)
                logger.warning("Going on with one worker fewer. %s", message)
                self._size = max(self._size - 1, 1)
            return
        self._false_starts = 0
        self._setup = replace(self._setup, choices=self._setup.choices or answer)
        self._assign(actor)

    def _finished(
        self, actor: Any, job: Job, scratch: Path, answer: Receipt | BadVideo | RayError
    ) -> Iterator[tuple[Job, Receipt | BadVideo]]:
        if isinstance(answer, RayError):
            ray.kill(actor)
            shutil.rmtree(scratch, ignore_errors=True)
            self._deaths[job] += 1
            if self._deaths[job] < ATTEMPTS:
                logger.warning("Trying %s again, as its worker was lost.", job.source)
                self._waiting.appendleft(job)
            else:
                yield job, BadVideo(f"{job.source} ended {ATTEMPTS} workers: {_cause(answer)}")
            return
        self._assign(actor)
        if isinstance(answer, Receipt):
            self._store.commit(scratch, job.place, answer)
            for warning in answer.warnings:
                logger.warning("%s", warning)
        yield job, answer

    def _assign(self, actor: Any) -> None:
        if not self._waiting:
            ray.kill(actor)  # Its GPU goes back to the cluster.
            return
        job, scratch = self._waiting.popleft(), self._store.new_scratch()
        self._busy[actor.process.remote(job, scratch)] = actor, job, scratch


def _cause(error: RayError) -> str:
    """Ray's messages end with the reason, after a traceback or a list of identifiers."""
    return str(error).strip().rpartition("\n")[2].rstrip(".") + "."
