"""How soon events are delivered, and what linking online costs, for a starter's bundle.

The networks run once on each generated scene, and their people are linked in several ways.
"""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from actedge.evaluate.scoring import record, scene_truth
from actedge.evaluate.tubes import ActionTube, video_map
from actedge.runtime import Pipeline
from actedge.runtime.bundle.manifest import Manifest
from actedge.runtime.config import Config, Rule
from actedge.runtime.geometry import iou
from actedge.runtime.linking.timeline import Timeline
from actedge.runtime.results import Event, Floats, FrameResult
from actedge.runtime.video import ArraySource
from actedge.scenes import Scene
from tests.support.replay import ReplayedRules

from ..console import TableRow, markdown

FIRST_TEST_SEED = 2000
RULES = {
    "none": Config(),
    "threshold 0.3": Config(rules={"low": Rule(threshold=0.3)}),
    "threshold 0.6": Config(rules={"high": Rule(threshold=0.6)}),
}
# One action blends into the next over up to 0.9 s, and the true label changes half-way.
_EARLIEST_S = 0.45
_LEAST_IOU = 0.3
_IOU_THRESHOLDS = (0.2, 0.5, 0.75)


@dataclass(frozen=True)
class TrueAction:
    person: int
    label: str
    start_s: float
    end_s: float
    # Nobody else's box touches theirs in the first second.
    alone: bool


@dataclass(frozen=True)
class FilmedScene:
    """A scene filmed at the bundle's rate: what the networks saw, and what is true."""

    results: list[FrameResult]
    tubes: list[ActionTube]
    actions: list[TrueAction]
    boxes_xyxy: Floats  # [frames, people, 4]


def film(pipeline: Pipeline, seed: int) -> FilmedScene:
    scene, fps = Scene(seed), pipeline.bundle.manifest.rate_hz
    times_s = scene.times(fps)
    source = ArraySource(str(seed), ((time_s, scene.render(time_s)) for time_s in times_s))
    boxes = np.stack([scene.truth(time_s).boxes_xyxy for time_s in times_s])
    actions = []
    for tube in scene.tubes(fps):
        # The action began between two frames. The last moment without it counts as its start.
        earlier = times_s[tube.start_frame] - np.arange(1, 11) / (10 * fps)
        label = scene.truth(times_s[tube.start_frame]).labels[tube.person]
        start_s = next((t for t in earlier if scene.truth(t).labels[tube.person] != label), 0.0)
        first_second = boxes[tube.start_frame : tube.start_frame + round(fps)]
        touching = (iou(first_second[:, [tube.person]], first_second) > 0).any(axis=0)
        end_s = times_s[tube.end_frame]
        actions.append(TrueAction(tube.person, tube.label, start_s, end_s, touching.sum() == 1))
    return FilmedScene(
        [replace(result, picture=None) for result in pipeline.run(source)],
        scene_truth(scene, fps),
        actions,
        boxes,
    )


def relink(take: FilmedScene, manifest: Manifest) -> FilmedScene:
    first = take.results[0]
    timeline = Timeline(first.source, first.people.labels, manifest.linking, manifest.rate_hz)
    results = []
    for result in take.results:
        timeline.add(result.frame, result.time_s, result.people, 1)
        if result is take.results[-1]:
            timeline.close_tubes()
        tubes, events = timeline.take()
        results.append(replace(result, tubes=tubes, events=events))
    return replace(take, results=results)


def start_delays(
    take: FilmedScene, rules: ReplayedRules
) -> tuple[dict[TrueAction, float], list[Event]]:
    """From each action's start to the frame that delivers its event; and the surplus events."""
    delays_s, surplus = dict.fromkeys(take.actions, np.inf), []
    for result in map(rules.replay, take.results):
        for event in (event for event in result.events if event.type == "start"):
            person = _person_meant(take, event)
            waiting = [
                action
                for action, delay_s in delays_s.items()
                if delay_s == np.inf
                and action.person == person
                and action.label == event.label
                and action.start_s - _EARLIEST_S <= result.time_s
                and event.time_s <= action.end_s
            ]
            if waiting:
                delays_s[waiting[0]] = result.time_s - waiting[0].start_s
            else:
                surplus.append(event)
    return delays_s, surplus


def _person_meant(take: FilmedScene, event: Event) -> int | None:
    """Whose true boxes the event's track follows best in its first second, if anyone's."""
    overlaps = np.mean(
        [
            iou(box, take.boxes_xyxy[result.frame])
            for result in take.results
            if 0 <= result.time_s - event.time_s <= 1
            for box in result.people.boxes_xyxy[result.people.tracks == event.track]
        ],
        axis=0,
    )
    return int(overlaps.argmax()) if overlaps.max() >= _LEAST_IOU else None


def delay_rows(takes: Sequence[FilmedScene], config: Config, manifest: Manifest) -> list[TableRow]:
    labels = takes[0].results[0].people.labels
    measured = [start_delays(take, ReplayedRules(config, labels, manifest)) for take in takes]
    rows = []
    for name, wanted in (("all", labels), ("falls", ("fall",))):
        pairs = [(s, a.alone) for d, _ in measured for a, s in d.items() if a.label in wanted]
        if not any(np.isfinite(delay_s) for delay_s, _ in pairs):
            continue
        every, alone = map(np.array, zip(*pairs, strict=True))
        in_time = every <= 1 + 1e-9
        median, p95, worst = np.percentile(every[np.isfinite(every)], (50, 95, 100))
        rows.append(
            {
                "Actions": f"{name} ({len(every)})",
                "Median": f"{median:.2f} s",
                "p95": f"{p95:.2f} s",
                "Worst": f"{worst:.2f} s",
                "Within 1 s": f"{in_time.mean():.1%}",
                "When alone": f"{in_time[alone].sum()} of {alone.sum()}",
                "Missed": str(np.isinf(every).sum()),
                "Surplus": str(sum(e.label in wanted for _, events in measured for e in events)),
            }
        )
    return rows


def map_row(takes: Sequence[FilmedScene]) -> TableRow:
    pairs = [(take.tubes, record(take.results).tubes) for take in takes]
    return {f"video-mAP@{t}": f"{100 * video_map(pairs, t).mean:.1f}" for t in _IOU_THRESHOLDS}


def main(parser: ArgumentParser) -> None:
    parser.add_argument("bundle")
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_TEST_SEED, help="tune from 500000")
    arguments = parser.parse_args()
    with Pipeline(arguments.bundle, threads=1) as pipeline:
        manifest = pipeline.bundle.manifest
        takes = [film(pipeline, arguments.first_seed + index) for index in range(arguments.scenes)]
    unlimited = msgspec.structs.replace(manifest.linking, max_delay_s=None)
    offline = [relink(take, msgspec.structs.replace(manifest, linking=unlimited)) for take in takes]
    delays = [
        {"Rule": name} | row
        for name, config in RULES.items()
        for row in delay_rows(takes, config, manifest)
    ]
    maps = [{"Tubes": "online"} | map_row(takes), {"Tubes": "offline"} | map_row(offline)]
    for rows in (delays, maps):
        print(markdown(rows), end="\n\n")
