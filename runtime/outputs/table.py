"""The table of outputs, and every output of a run behind one `write`.

To add one, subclass `BaseOutput`, and give it a row in `OUTPUTS` and a key in `OutputSettings`. A
config file can then name it. For an option of the same name, add a line to cli/run.py.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import Any

from ..results import Event, FrameResult
from .base import BaseOutput, RunContext
from .files.claims import claim_files
from .files.live import LiveEvents, LiveFrames, LiveTubes, LiveVideo
from .files.writers import EventsWriter, FramesWriter, TubesWriter
from .names import digest
from .pictures.annotated import AnnotatedVideo
from .pictures.evidence import Evidence
from .records import TracedEvent, event_line
from .settings import HttpSettings, MqttSettings, OutputSettings
from .status import Status


def _http(settings: HttpSettings, run: RunContext) -> BaseOutput:
    from .http.listener import Listener  # Only a run that uses prometheus-client imports it.

    return Listener(settings, run.status)


def _mqtt(settings: MqttSettings, run: RunContext) -> BaseOutput:
    from .mqtt.publisher import Mqtt  # Likewise paho.

    return Mqtt(settings, run)


# What makes each output from its value in `OutputSettings`. They close from the bottom up, so that
# a broker that is away does not cost a run its files.
OUTPUTS: dict[str, Callable[[Any, RunContext], BaseOutput]] = {
    "http": _http,
    "mqtt": _mqtt,
    "evidence": Evidence,
    "frames": lambda path, run: LiveFrames(path, run) if run.live else FramesWriter(path),
    "events": lambda path, run: LiveEvents(path, run) if run.live else EventsWriter(path),
    "tubes": lambda path, run: LiveTubes(path, run) if run.live else TubesWriter(path),
    "video": lambda path, run: LiveVideo(path, run) if run.live else AnnotatedVideo(path),
}


@contextmanager
def open_outputs(
    settings: OutputSettings,
    *,
    live: bool,
    sources: Sequence[str],
    inputs: Iterable[str | os.PathLike[str]] = (),
    event_delay_s: float = 2.0,
) -> Iterator[OpenOutputs]:
    """Open the outputs that `settings` names, for the results of the sources with these names.

    When `live`, `write` neither waits nor fails, and the outputs are left valid however the block
    ends. Otherwise nothing is dropped, an error is raised, and files appear if the block succeeds.

    No output may replace a source or one of the other `inputs`. `event_delay_s` is the longest
    that a `start` event can come after its time, which evidence clips must reach back.

    Outputs that another run is using are refused, and so are a live run's files unless `live`.
    """
    status = Status(sources if live else (), (settings.http or HttpSettings()).stuck_s)
    run = RunContext(live, sources, status, time.time(), event_delay_s)
    with ExitStack() as stack:
        stack.enter_context(claim_files(settings, run, map(Path, inputs)))
        opened = {
            name: stack.enter_context(make(value, run))
            for name, make in OUTPUTS.items()
            if (value := getattr(settings, name))
        }
        for output in opened.values() if live else ():
            stack.callback(output.finish)
        yield OpenOutputs(opened, run)


class OpenOutputs:
    """What `open_outputs` gives. `url` is the HTTP listener's, if there is one."""

    def __init__(self, opened: dict[str, Any], run: RunContext) -> None:
        self.status, self._live = run.status, run.live
        self.url: str | None = opened["http"].url if "http" in opened else None
        self._outputs: list[BaseOutput] = list(opened.values())
        self._evidence: Evidence | None = opened.get("evidence")
        self._traced = run.live or any(output.wants_ids for output in self._outputs)

    def write(self, result: FrameResult) -> None:
        if result.events and self._traced:
            result = replace(result, events=[self._trace(event) for event in result.events])
        self.status.write(result)
        for output in self._outputs:
            output.write(result)

    def cut_short(self) -> None:
        """A run on files is being stopped. Its results will not replace finished ones."""
        for output in self._outputs:
            output.cut_short()

    def _trace(self, event: Event) -> TracedEvent:
        # A file gives the same results every time, ids included.
        event_id = token_hex(8) if self._live else digest(event_line(event))
        traced = replace(TracedEvent(**vars(event)), id=event_id)
        if self._evidence and event.type == "start":
            return replace(traced, clip=str(self._evidence.folder.path_for(traced)))
        return traced
