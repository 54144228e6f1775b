"""What is measured, in the order of its importance."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from ..worker import Figures, WorkerTask

TableName: TypeAlias = Literal[
    "networks", "chain", "scaling", "start-up", "long video", "agreement", "tests"
]

EAGER, PLAIN, OURS, OURS_INT8 = "PyTorch eager", "Plain export", "actedge", "actedge INT8"

# Title, recipe, role, and the rows that one source gives the network.
_NETWORKS = {
    "nano": ("YOWOv2 nano", "nano", "detector", 1),
    "pose": ("RTMPose-t", "nano", "pose", 1),
    "two-stream": ("2s-AGCN, MMAction2's, two streams, 4 people", "nano", "skeleton", 4),
    "resnext": ("YOWO ResNeXt-101", "resnext", "detector", 1),
    "agcn": ("2s-AGCN, the paper's, one stream, 4 people", "agcn", "skeleton", 4),
    "large": ("YOWOv2 large", "large", "detector", 1),
    "c3d": ("C3D", "c3d", "clips", 1),
    "tsm18": ("Segments: TSM-18, 8 frames of 112x112", "tsm18", "segments.backbone", 1),
    "tsm50": ("Segments: TSM-50, 8 frames of 224x224", "tsm50", "segments.backbone", 1),
    "actionformer": ("Segments: fusion and ActionFormer, 64 steps", "tsm18", "segments", 1),
    "boundaries": ("Boundaries: ResNet-50 with MotionSqueeze", "boundaries", "boundaries", 1),
}
# The frames that a network as published encodes for each answer, where actedge encodes one.
_WINDOWS = {"boundaries": 10}
NAMES = ("chain", *_NETWORKS, "scaling", "hour")

CHAIN_ROLES = ("detector", "pose", "skeleton", None)
_STARTER_FPS = 10


@dataclass(frozen=True)
class Measurement:
    """One row of a table."""

    table: TableName
    title: str
    machine: Figures
    contenders: dict[str, WorkerTask]
    # Each writes the bundle or the clip at its argument "path".
    inputs: list[WorkerTask]
    builds: list[WorkerTask] = field(default_factory=list)
    rounds: int = 3  # With none, each contender runs once and is not timed.
    # Other files and bundles that the result depends on.
    given: list[Path] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [*(Path(task.arguments["path"]) for task in self.inputs), *self.given]


@dataclass(frozen=True)
class Suite:
    machine: Figures
    folder: Path
    device_python: str
    has_eager: bool
    seconds: float
    video_minutes: float
    tiny: bool

    def measurements(self, name: str) -> list[Measurement]:
        if name == "chain":
            return [self._chain(people) for people in (1, 4)]
        if name == "scaling":
            return list(self._scaling())
        if name == "hour":
            return [self._hour()]
        return [self._network(name, sources) for sources in ((1, 8) if self._on_gpu else (1,))]

    @property
    def _on_gpu(self) -> bool:
        return bool(self.machine["backend"] == "tensorrt")

    def _network(self, name: str, sources: int, rounds: int = 5) -> Measurement:
        title, recipe, role, rows = _NETWORKS[name]
        recipe = self._recipe(recipe)
        window = _WINDOWS.get(name, 1)
        bundles = self._bundles(recipe, window)
        shared = {"role": role, "rows": rows * sources, "seconds": self.seconds / rounds}
        published = shared | {"rows": rows * sources * window}
        contenders = self._eager(
            "network", recipe=recipe, bundle=bundles[PLAIN].arguments["path"], **published
        ) | {
            who: self._on_device(
                "networks.exported",
                bundle,
                streamed=who != PLAIN,
                **(published if who == PLAIN else shared),
            )
            for who, bundle in bundles.items()
        }
        title += f", {sources} sources" if sources > 1 else ""
        inputs = list(bundles.values())
        builds = self._builds(inputs, role)
        return Measurement("networks", title, self.machine, contenders, inputs, builds, rounds)

    def _chain(self, people: int) -> Measurement:
        recipe = self._recipe("nano")
        bundles, clip = self._bundles(recipe), self._clip(720, people, 10)
        shared = {"clip": clip.arguments["path"], "seconds": self.seconds}
        contenders = self._eager("chain", recipe=recipe, **shared) | {
            who: self._on_device(
                "chains.simple_loop" if who == PLAIN else "chains.ours", bundle, **shared
            )
            for who, bundle in bundles.items()
        }
        builds = self._builds(list(bundles.values()), *CHAIN_ROLES)
        inputs = [*bundles.values(), clip]
        return Measurement("chain", _scene(720, people), self.machine, contenders, inputs, builds)

    def _scaling(self) -> Iterator[Measurement]:
        bundle = self._bundles(self._recipe("nano"))[OURS]
        builds = self._builds([bundle], *CHAIN_ROLES)

        def row(
            table: TableName, function: str, height: int, people: int, **more: float
        ) -> Measurement:
            clip = self._clip(height, people, 2)
            task = self._on_device(function, bundle, clip=clip.arguments["path"], **more)
            title = _scene(height, people)
            return Measurement(table, title, self.machine, {OURS: task}, [bundle, clip], builds)

        sizes = [(height, 4) for height in (240, 720, 1080, 2160)]
        crowds = [(720, people) for people in (0, 1, 8, 32)]
        for height, people in sizes + crowds:
            yield row("scaling", "chains.ours", height, people, seconds=self.seconds / 3)
        yield row("start-up", "lifetime.start_up", 720, 4)

    def _hour(self) -> Measurement:
        bundle, clip = self._bundles("starter")[OURS], self._clip(240, 3, 60, _STARTER_FPS)
        task = self._on_device(
            "lifetime.long_video", bundle, clip=clip.arguments["path"], minutes=self.video_minutes
        )
        title, builds = f"Starter, {_scene(240, 3)}", self._builds([bundle], *CHAIN_ROLES)
        return Measurement(
            "long video", title, self.machine, {OURS: task}, [bundle, clip], builds, rounds=1
        )

    def _recipe(self, name: str) -> str:
        return f"tiny-{name}" if self.tiny else name

    def _bundles(self, recipe: str, window: int = 1) -> dict[str, WorkerTask]:
        dialect, usual = self.machine["dialect"], "fp16" if self._on_gpu else "fp32"
        precisions = {PLAIN: usual, OURS: usual} | ({OURS_INT8: "int8"} if self._on_gpu else {})
        tasks = {}
        for who, precision in precisions.items():
            name = f"{recipe}-{'plain' if who == PLAIN else 'rewritten'}-{dialect}-{precision}"
            batch = window if who == PLAIN and window > 1 else None
            name += f"-batch{batch}" if batch else ""
            arguments = {
                "path": str(self.folder / "bundles" / name),
                "recipe": recipe,
                "rewrite": who != PLAIN,
                "dialect": dialect,
                "precision": precision,
                "batch": batch,
            }
            tasks[who] = WorkerTask(sys.executable, "bundles.export", arguments)
        return tasks

    def _clip(self, height: int, people: int, seconds: float, fps: int = 30) -> WorkerTask:
        if self.tiny:
            seconds, fps = 1, _STARTER_FPS
        path = self.folder / "clips" / f"{height}p{fps}-{people}-people-{seconds}s.mp4"
        arguments = {"height": height, "people": people, "seconds": seconds, "fps": fps}
        return WorkerTask(sys.executable, "clips.write_clip", {"path": str(path), **arguments})

    def _builds(self, bundles: list[WorkerTask], *roles: str | None) -> list[WorkerTask]:
        if not self._on_gpu:
            return []
        return [self._on_device("networks.build", b, role=role) for b in bundles for role in roles]

    def _on_device(self, function: str, bundle: WorkerTask, **arguments: object) -> WorkerTask:
        where = {"bundle": bundle.arguments["path"], "backend": self.machine["backend"]}
        return WorkerTask(self.device_python, function, where | arguments)

    def _eager(self, function: str, **arguments: object) -> dict[str, WorkerTask]:
        arguments["backend"] = self.machine["backend"]
        task = WorkerTask(sys.executable, f"eager.{function}", arguments)
        return {EAGER: task} if self.has_eager else {}


def _scene(height: int, people: int) -> str:
    return f"{height}p, {people} {'person' if people == 1 else 'people'}"
