"""The one table of results. It is written again after each row, and outlasts the run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from actedge.common.files import replacing
from actedge.runtime.bundle.forms import RESIZING

from ..console import TableRow, markdown
from ..speed.runner import Result
from ..speed.suite import OURS, OURS_INT8, PLAIN, Measurement
from ..speed.tables import INT8_NOTE, TINY_NOTE, heading, number, ratio
from ..worker import Figures

PASSED, SKIPPED = "passed", "skipped"
FAILED, OUT_OF_TIME, NOT_RUN = "FAILED", "out of time", "not run"

_COLUMNS = ("Step", "Check", "Result", PLAIN, OURS, OURS_INT8, "Forms", "Level", "Faults")
_LONGEST_FAULT = 300  # The log has the whole of it.
_NOTE = (
    "The starter is compared with its FP32 graphs on ONNX Runtime. The other networks have seeded "
    "weights; each time is the median of alternating turns, and the figure in brackets is the gain "
    "over the plain export in FP16. The chain is YOWOv2 nano, RTMPose-t and two-stream 2s-AGCN on "
    "a generated scene, decoding included. Level is the builder's optimisation level."
)


class ResultTable:
    """Each machine has its own rows, so those of a rehearsal never mix with a real GPU's."""

    def __init__(self, folder: Path, machine: Figures, steps: Iterable[str], tiny: bool) -> None:
        self._head = [*heading(machine, {}), *[TINY_NOTE] * tiny]
        key = hashlib.sha256(json.dumps(self._head).encode()).hexdigest()[:16]
        self._store = folder / "results" / f"table-{key}.json"
        self.path = folder / ("rehearsal.md" if machine["standin"] or tiny else "table.md")
        self.rows: dict[str, list[TableRow]] = {step: [row("", NOT_RUN)] for step in steps}
        if self._store.exists():
            self.rows |= json.loads(self._store.read_text())

    def save(self) -> None:
        for path, text in (self._store, json.dumps(self.rows, indent=1)), (self.path, str(self)):
            with replacing(path) as scratch:
                scratch.write_text(text)

    def __str__(self) -> str:
        rows = [
            dict.fromkeys(_COLUMNS, "") | each | {"Step": step}
            for step, own in self.rows.items()
            for each in own
        ]
        return "\n\n".join([*self._head, f"{_NOTE} {INT8_NOTE}", markdown(rows)]) + "\n"


def row(title: str, verdict: str, faults: Iterable[str] = ()) -> TableRow:
    texts = (" ".join(fault.split())[:_LONGEST_FAULT] for fault in faults)
    return {"Check": title, "Result": verdict, "Faults": "; ".join(texts)}


def title_of(measurement: Measurement) -> str:
    return f"The chain, {measurement.title}" if measurement.table == "chain" else measurement.title


def cells(measurement: Measurement, result: Result) -> TableRow:
    forms = (_forms(figures["forms"]) for figures in result.values() if "forms" in figures)
    return {who: _figure(measurement, result, who) for who in result} | {"Forms": " / ".join(forms)}


def _figure(measurement: Measurement, result: Result, who: str) -> str:
    if not measurement.rounds:
        return str(result[who]["summary"])
    ms = result[who]["ms"]
    figure = f"{number(1000 / ms)} FPS" if measurement.table == "chain" else f"{number(ms)} ms"
    return f"{figure} ({ratio(result, PLAIN, who)})" if PLAIN in result.keys() - {who} else figure


def _forms(forms: dict[str, str]) -> str:
    networks = {stage: form for stage, form in forms.items() if stage != RESIZING}
    named = [f"{stage} {form}" for stage, form in networks.items()]
    if len(distinct := set(networks.values())) == 1:
        named = list(distinct)
    return ", ".join([*named, *([f"{RESIZING} {forms[RESIZING]}"] if RESIZING in forms else [])])
