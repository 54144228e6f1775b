"""Does a bundle, on this backend, still give the answers of its reference?"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...engines import Backend, open_backend
from ...runtime.bundle.folder import Bundle
from ...runtime.bundle.forms import Form, variants_for
from ...runtime.bundle.loading import BuiltImageOps, BuiltModel, build_image_ops, build_model
from ...runtime.bundle.manifest import Role, Variant
from ...runtime.bundle.model import INPUT, Model
from ...runtime.bundle.selfcheck import self_check, simulated_outputs
from ...runtime.people.chain import Chain
from ...runtime.streams.reader import AnySource
from ...runtime.streams.scheduler import run_sources
from .agreement import Agreement
from .recording import RecordingModel, run_chain
from .stages import RAW_ERROR_LIMITS, raw_error, raw_outputs, stage_agreement

_SAMPLES_PER_STAGE = 32


@dataclass(frozen=True)
class Candidate:
    """One way of running the bundle."""

    backend: Backend
    forms: Mapping[Role, Form]
    models: Mapping[Role, Model]
    image_ops: BuiltImageOps
    # Whether `run` takes these forms.
    chosen: bool = False

    @property
    def name(self) -> str:
        precisions = sorted({form.precision.upper() for form in self.forms.values()})
        return f"{self.backend.name} {'+'.join(precisions)}"

    @property
    def variants(self) -> dict[Role, Variant]:
        return {role: form.variant for role, form in self.forms.items()}


def reference_candidate(bundle: Bundle) -> Candidate:
    """The bundle's FP32 graphs on ONNX Runtime."""
    backend = open_backend("onnxruntime")
    forms = {role: Form("FP32", model.reference) for role, model in bundle.manifest.models.items()}
    models = {role: Model.load(bundle, role, f.variant, backend) for role, f in forms.items()}
    return Candidate(backend, forms, models, build_image_ops(bundle, backend))


def try_reference(bundle: Bundle) -> None:
    """Run each reference graph once. Where ONNX Runtime is broken, this kills the process."""
    for role, model in reference_candidate(bundle).models.items():
        model.evaluate(bundle.arrays(bundle.manifest.models[role].samples)[INPUT][:1])


def backend_candidates(bundle: Bundle, backend: Backend) -> list[Candidate]:
    """Each precision that the bundle offers on this backend, and the forms that `run` takes.

    An engine that gives wrong answers is left in, for the comparison to explain. One that cannot
    run at all gives way to the form that took its place. This also renews what `run` trusts.
    """
    roles = bundle.manifest.models
    built: dict[Role, BuiltModel] = {}
    for role in roles:
        with suppress(ActedgeError):
            built[role] = build_model(bundle, role, backend, recheck=True)
    offered = {role: _offered(bundle, role, backend, built.get(role)) for role in roles}
    mixes = [{role: ends[end] for role, ends in offered.items()} for end in (0, -1)]
    if len(built) == len(roles):
        mixes.append(built)
    image_ops = build_image_ops(bundle, backend, recheck=True)
    return [
        Candidate(
            backend,
            {role: each.form for role, each in mix.items()},
            {role: each.model for role, each in mix.items()},
            image_ops,
            chosen=mix == built,
        )
        for index, mix in enumerate(mixes)
        if mix not in mixes[:index]
    ]


def _offered(
    bundle: Bundle, role: Role, backend: Backend, built: BuiltModel | None
) -> list[BuiltModel]:
    unusable = [f.refused for f in built.fallbacks if f.failed != "self-check"] if built else []
    offered = []
    for variant in variants_for(bundle, role, backend):
        form = Form(variant.network.precision.upper(), variant)
        if built and (variant == built.form.variant or form.name in unusable):
            offered.append(built)
        else:
            offered.append(BuiltModel(form, Model.load(bundle, role, variant, backend)))
    return offered


@dataclass(frozen=True)
class StageParity:
    """A stage, given the same inputs as its reference."""

    role: Role
    samples: NDArray[Any]
    raw_error: float
    agreement: Agreement
    # The largest share of any allowance that it uses.
    harm: float
    faults: list[str]


@dataclass(frozen=True)
class ParityResult:
    candidate: Candidate
    stages: list[StageParity]
    chain: Agreement | None
    chain_faults: list[str]

    @property
    def passed(self) -> bool:
        return not self.chain_faults and not any(stage.faults for stage in self.stages)

    @property
    def suspects(self) -> list[StageParity]:
        """The stages that fail alone or, if only their sum does, the one that does most harm."""
        failed = [stage for stage in self.stages if stage.faults]
        return failed if failed or self.passed else [max(self.stages, key=lambda s: s.harm)]


def verify(
    bundle: Bundle,
    candidate: Candidate,
    reference: Mapping[Role, Model],
    sources: Sequence[AnySource] = (),
    on_frame: Callable[[], object] = lambda: None,
) -> ParityResult:
    """Compare `candidate` with `reference` on every frame of `sources`, and stage by stage.

    A stage is given inputs that its reference had on those sources, or else the stored samples.
    It must also reproduce the checkpoint's outputs that the bundle stores.
    """
    manifest = bundle.manifest
    recorders = {
        role: RecordingModel(model, _SAMPLES_PER_STAGE) for role, model in reference.items()
    }
    chain = Chain(manifest, candidate.models, candidate.image_ops.ops)
    agreement = Agreement()
    for source in sources:
        expected = run_chain(manifest, recorders, source)
        agreement.add_run(expected, run_sources(chain, [source], 1), lambda *_: on_frame())
    stages = [
        _verify_stage(bundle, role, candidate, reference[role], recorder.samples())
        for role, recorder in recorders.items()
    ]
    faults = agreement.shortfalls(manifest.budget)
    return ParityResult(candidate, stages, agreement if sources else None, faults)


def _verify_stage(
    bundle: Bundle, role: Role, candidate: Candidate, reference: Model, samples: NDArray[Any]
) -> StageParity:
    model, variant = candidate.models[role], candidate.variants[role]
    bias = 0.0
    if not len(samples):
        stored = bundle.arrays(bundle.manifest.models[role].samples)
        samples = stored.pop(INPUT)
        if simulated := simulated_outputs(bundle, role, variant):
            bias = raw_error(stored, simulated)
    expected, actual = reference.evaluate(samples), model.evaluate(samples)
    error = raw_error(expected, actual)
    limit = max(
        RAW_ERROR_LIMITS[variant.network.precision],
        *(bias + variant.tolerances[name] for name in raw_outputs(expected)),
    )
    faults = [str(check) for check in self_check(bundle, role, variant, model) if not check.passed]
    if error > limit:
        faults.append(
            f"the {role} stage's raw output is off by {error:.2g} (tolerance {limit:.2g})"
        )
    # So few samples cannot judge a budget of 99%, but they can say which stage uses most of it.
    agreement = Agreement()
    if math.isfinite(error):
        agreement = stage_agreement(bundle.manifest, role, expected, actual)
    harm = max(error / limit, *agreement.harm(bundle.manifest.budget).values())
    return StageParity(role, samples, error, agreement, harm, faults)
