"""The forms in which a backend can run a stage, from the fastest to the safest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec.structs import replace

from ...common.errors import ActedgeError
from ...engines import Backend, Precision
from .folder import Bundle
from .manifest import Role, StoredGraph, StoredModel, Variant

RESIZING = "resizing"  # Named among the stages, since it too has forms: these two.
ON_GPU, ON_HOST = "GPU", "host"
UNCAPTURED = "{}, no CUDA graph"

LoadStep: TypeAlias = Literal["build", "load", "capture", "self-check"]

_FAILURES: dict[LoadStep, str] = {
    "build": "does not build",
    "load": "does not load",
    "capture": "cannot be a CUDA graph",
    "self-check": "failed its self-check",
}
_FASTEST_FIRST: tuple[Precision, ...] = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class Form:
    label: str
    variant: Variant
    # Whether a GPU replays the network as a CUDA graph, or launches its kernels one by one.
    replay: bool = True

    @property
    def name(self) -> str:
        return self.label if self.replay else UNCAPTURED.format(self.label)

    @property
    def precision(self) -> Precision:
        return self.variant.network.precision

    @property
    def graphs(self) -> list[StoredGraph]:
        return list(filter(None, (self.variant.network, self.variant.history)))


@dataclass(frozen=True)
class Fallback:
    """A form that a stage could not take on this device."""

    stage: str
    refused: str
    failed: LoadStep
    reason: str

    def __str__(self) -> str:
        return f"{self.stage}: {self.refused} {_FAILURES[self.failed]}: {self.reason.rstrip('.')}."


def variants_for(bundle: Bundle, role: Role, backend: Backend) -> list[Variant]:
    """What the export meant this backend to run, the fastest precision first."""
    variants = [v for v in bundle.manifest.models[role].variants if v.dialect == backend.dialect]
    if not variants:
        raise ActedgeError(
            f"The bundle {bundle.folder} has no {role} graph for {backend.name} {backend.version}. "
            "Export it again."
        )
    return sorted(variants, key=_rank)


def forms_for(bundle: Bundle, role: Role, backend: Backend) -> list[Form]:
    """The first of `variants_for`, and every other graph of the stage that can take its place."""
    fastest = _rank(variants_for(bundle, role, backend)[0])
    forms: dict[object, Form] = {}
    for form in _all_forms(bundle.manifest.models[role], backend):
        if _rank(form.variant) >= fastest:
            files = tuple(graph.file for graph in form.graphs)
            forms.setdefault((files, form.precision, form.variant.dialect), form)
    return sorted(forms.values(), key=lambda form: _rank(form.variant))


def _all_forms(model: StoredModel, backend: Backend) -> Iterator[Form]:
    stored = [*model.variants, *model.fallbacks]
    own = [variant for variant in stored if variant.dialect == backend.dialect]
    for variant in own:
        yield Form(variant.network.precision.upper(), variant)
    if backend.name == "onnxruntime":
        has_fp32 = any(variant.network.precision == "fp32" for variant in own)
        yield Form("FP32 (reference)" if has_fp32 else "FP32", model.reference)
        return
    for variant in (each for each in stored if each.dialect == "tensorrt8"):
        precision = variant.network.precision
        if precision != "fp32" and variant.dialect in backend.dialects[1:]:
            yield Form(f"{precision.upper()} (weakly typed)", variant)
        if precision == "fp16":  # Only a builder's flag makes this graph FP16.
            exact = replace(
                variant,
                dialect=backend.dialect,
                network=_in_fp32(variant.network),
                history=variant.history and _in_fp32(variant.history),
                tolerances=model.reference.tolerances,
            )
            yield Form("FP32", exact)
    # It is rewritten in other ways, so it may build where a GPU's graph does at no precision.
    yield Form("FP32 (CPU graph)", replace(model.reference, dialect=backend.dialect))


def _in_fp32(graph: StoredGraph) -> StoredGraph:
    return replace(graph, precision="fp32", fp32_layers=[])


def _rank(variant: Variant) -> int:
    return _FASTEST_FIRST.index(variant.network.precision)
