"""Timing one network of a bundle."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actedge.engines import Backend, BackendName, Resident, open_backend
from actedge.engines.tensorrt_engine import TensorRTEngine
from actedge.evaluate.parity.stages import raw_error
from actedge.runtime import Bundle
from actedge.runtime.bundle.forms import RESIZING, variants_for
from actedge.runtime.bundle.loading import BuiltImageOps, build_image_ops
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.bundle.model import INPUT, Inputs, Model
from actedge.runtime.bundle.selfcheck import self_check

from ..timing import repeat_ms, settle
from ..worker import Figures, Rounds
from .layers import read_layers

# What the chain brings back to the host.
_FETCHED = {
    "detector": ["boxes", "scores", "actions"],
    "pose": ["keypoints"],
    "skeleton": ["scores"],
    "clips": ["scores"],
    "segments": ["logits", "offsets"],
    "segments.backbone": ["features"],
    "boundaries": ["features", "described"],
}


def load_model(bundle: Bundle, role: Role, backend: Backend) -> Model:
    return Model.load(bundle, role, variants_for(bundle, role, backend)[0], backend)


def forms_and_faults(
    bundle: Bundle, models: Mapping[Role, Model], pixels: BuiltImageOps | None = None
) -> Figures:
    """What runs on a GPU. A fallback or a wrong answer makes its time another thing's."""
    forms: dict[str, str] = {}
    faults = []
    for role, model in models.items():
        if model.backend.name == "tensorrt":
            variant = variants_for(bundle, role, model.backend)[0]
            forms[role] = variant.network.precision.upper()
            faults += [str(c) for c in self_check(bundle, role, variant, model) if not c.passed]
            uncaptured = model.backend.uncaptured.items()
            faults += [f"{name} cannot be a CUDA graph: {why}" for name, why in uncaptured]
    if pixels:
        forms[RESIZING] = pixels.form
        faults += map(str, pixels.fallbacks)
    return {"forms": forms, "faults": list(dict.fromkeys(faults))}


def stored_sample(bundle: Bundle, role: Role) -> NDArray[Any]:
    return bundle.arrays(bundle.manifest.models[role].samples)[INPUT]


def build(bundle: str, backend: BackendName, role: Role | None) -> Rounds:
    """Put a role's engines in the cache or, with no role, those that resize and crop."""
    if role is None:
        build_image_ops(Bundle(bundle), open_backend(backend), recheck=True)
    else:
        load_model(Bundle(bundle), role, open_backend(backend))
    yield {}


def exported(
    bundle: str, backend: BackendName, role: Role, rows: int, streamed: bool, seconds: float
) -> Rounds:
    opened = Bundle(bundle)
    model = load_model(opened, role, open_backend(backend))
    expected = opened.arrays(opened.manifest.models[role].samples)
    sample = expected.pop(INPUT)
    facts: Figures = {"error": raw_error(expected, model.evaluate(sample))}
    facts |= forms_and_faults(opened, {role: model})
    engines = (model.network, model.history if streamed else None)
    if counts := [read_layers(e.inspect()) for e in engines if isinstance(e, TensorRTEngine)]:
        facts["layers"] = sum(count.total for count in counts)
        facts["int8_layers"] = sum(count.int8 for count in counts)
    tick = ticker(model, role, sample, rows, model.backend.upload, streamed)
    for figures in time_ticks(tick, seconds):
        yield figures | facts


def ticker(
    model: Model,
    role: Role,
    sample: NDArray[Any],
    rows: int,
    upload: Callable[[NDArray[Any]], Resident],
    streamed: bool,
) -> Callable[[], object]:
    """One tick's work on `rows` resident inputs. If `streamed`, each clip first takes a frame."""
    fetch = _FETCHED[role]
    parts: list[Inputs]
    if model.history is None:
        batches = model.inputs_for(np.repeat(sample, rows, axis=0))
        parts = [{name: upload(np.asarray(x)) for name, x in batch.items()} for batch in batches]
        return lambda: model.run(parts, fetch)
    parts = [next(model.inputs_for(sample)) for _ in range(rows)]
    frame = upload(sample[0, -1:])

    def tick() -> object:
        if streamed:
            parts[:] = [model.advance(state, frame) for state in parts]
        return model.run(parts, fetch)

    return tick


def time_ticks(tick: Callable[[], object], seconds: float) -> Rounds:
    # A CUDA graph is captured on the second run.
    tick()
    is_slow = repeat_ms(tick, 0)[0] > 1000 * seconds
    yield {}
    while True:
        if not is_slow:
            settle(tick)
        yield {"ms": median(repeat_ms(tick, seconds))}
