"""The tasks that judge answers, and time nothing."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from actedge.engines import open_backend
from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.recording import run_chain
from actedge.evaluate.parity.verification import reference_candidate
from actedge.runtime import Bundle, Pipeline
from actedge.runtime.bundle.loading import build_image_ops, build_model
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.streams.sources import open_footage

from ..worker import Rounds


def build(bundle: str, role: Role | None) -> Rounds:
    """As `actedge build` does, so that after a refusal it is still learnt what does run."""
    if role is None:
        build_image_ops(Bundle(bundle), open_backend("tensorrt"), recheck=True)
    else:
        build_model(Bundle(bundle), role, open_backend("tensorrt"), recheck=True)
    yield {}


def agreement(bundle: str, form: str, clips: list[str]) -> Rounds:
    """The chain on TensorRT, against the bundle's FP32 graphs on ONNX Runtime."""
    found = Agreement()
    with Pipeline(bundle, "tensorrt") as pipeline:
        manifest, reference = pipeline.bundle.manifest, reference_candidate(pipeline.bundle).models
        for source in open_footage(manifest, *clips):
            found.add_run(run_chain(manifest, reference, source), pipeline.run(source))
    faults = [*map(str, pipeline.fallbacks), *found.shortfalls(manifest.budget)]
    if form not in pipeline.forms.values():
        faults.append(f"no stage ran in {form}")
    people, tubes = found.people_matched, found.tubes_unchanged
    if not people.count:
        faults.append("nobody was found, so nothing was compared")
    yield {
        "summary": f"{people.total:.0f} of {people.count} people and {tubes.total:.0f} of "
        f"{tubes.count} tubes match, OKS {found.keypoint_oks.mean:.3f}",
        "forms": pipeline.forms,
        "faults": faults,
    }


def tests(file: str, bundles: str, data: str) -> Rounds:
    import pytest

    os.environ.update(
        ACTEDGE_TEST_BUNDLES=bundles,
        ACTEDGE_TEST_DATA=data,
        ACTEDGE_TEST_CACHE=os.environ["ACTEDGE_CACHE"],
        ACTEDGE_NO_SKIPS="1" if data else "",
    )
    outcomes = _Outcomes()
    status = pytest.main(["-q", "-m", "gpu", "-p", "no:cacheprovider", file], [outcomes])
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.counts.items())
    faults = outcomes.failed or ([f"pytest ended with status {int(status)}"] if status else [])
    yield {"summary": summary, "faults": faults, "skipped": outcomes.counts.keys() == {"skipped"}}


class _Outcomes:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failed: list[str] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.counts[report.outcome] += 1
        if report.failed:
            self.failed.append(f"{report.head_line} failed")
