"""From a bundle to loaded models: build, self-check, and go down the forms until one passes."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from ...common.errors import ActedgeError
from ...engines import Backend, BuildError, EngineError
from ..preprocess.check import check_pixels
from ..preprocess.image_ops import PLANES_FORMAT, DeviceImageOps, HostImageOps, ImageOps
from .folder import Bundle
from .forms import (
    ON_GPU,
    ON_HOST,
    RESIZING,
    UNCAPTURED,
    Fallback,
    Form,
    LoadStep,
    forms_for,
    variants_for,
)
from .manifest import Role
from .model import INPUT, Model
from .selfcheck import CheckCache, batch_limits, self_check

logger = logging.getLogger(__name__)

_TIMING_S = 0.2
# INT8 costs some accuracy, so it must win by more than the timing's noise.
_INT8_HANDICAP = 1.05


@dataclass(frozen=True, eq=False)
class BuiltModel:
    form: Form
    model: Model
    fallbacks: Sequence[Fallback] = ()


@dataclass(frozen=True)
class BuiltImageOps:
    form: str
    ops: ImageOps
    fallbacks: Sequence[Fallback] = ()


def build_model(bundle: Bundle, role: Role, backend: Backend, recheck: bool = False) -> BuiltModel:
    """Load the fastest form of a model that builds and passes its self-check on this backend.

    What was found is cached, so that later start-ups load one form and check nothing.
    `recheck` starts afresh, and builds again what was refused.
    """
    search = _Search(bundle, role, backend)
    if recheck:
        search.forget_refusals()
    built = search.remembered() or search.best()
    return replace(built, fallbacks=_reported(role, built.form.name, search.cache))


def build_image_ops(bundle: Bundle, backend: Backend, recheck: bool = False) -> BuiltImageOps:
    """The resizer and cropper: a GPU's if it builds and passes its self-check, or the host's."""
    manifest = bundle.manifest
    if backend.name == "onnxruntime" or not manifest.imaging:
        return BuiltImageOps(ON_HOST, HostImageOps(manifest))
    if manifest.format_version < PLANES_FORMAT:
        reason = (
            f"{bundle.folder} is from an earlier release. Export it again to resize on the GPU."
        )
        logger.warning("Resizing on the host: %s", reason)
        outdated = Fallback(RESIZING, ON_GPU, "load", reason)
        return BuiltImageOps(ON_HOST, HostImageOps(manifest), [outdated])
    # A damaged file raises here. It is no refusal, to be remembered once it has been copied again.
    graphs = list(map(bundle.graph, manifest.imaging.values()))
    cache = CheckCache(backend, manifest.imaging)
    if recheck:
        for graph in graphs if cache.refused else ():
            backend.discard(graph)
        cache.clear()
    if not cache.refused:
        image_ops = None
        try:
            with cache.loading():
                image_ops = DeviceImageOps(bundle, backend)
            if cache.chosen is None:
                check_pixels(manifest, image_ops)
                # What was checked without its CUDA graph may have one at the next start.
                if not any(graph.path.name in backend.uncaptured for graph in graphs):
                    cache.choose(ON_GPU)
            return BuiltImageOps(ON_GPU, image_ops)
        except ActedgeError as error:
            if image_ops:
                image_ops.unload()
            cache.refuse(Fallback(RESIZING, ON_GPU, _step(error, image_ops), str(error)))
            _check_device(backend, cache.refused[ON_GPU])
    return BuiltImageOps(ON_HOST, HostImageOps(manifest), _reported(RESIZING, ON_HOST, cache))


def time_network_ms(bundle: Bundle, role: Role, model: Model, rows: int = 1) -> float:
    """The median time of the network on a batch of one stored sample, `rows` times over."""
    sample = bundle.arrays(bundle.manifest.models[role].samples)[INPUT][:1]
    inputs = list(model.inputs_for(sample)) * rows
    times: list[float] = []
    while len(times) < 3 or sum(times) < _TIMING_S:
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    return median(times) * 1000


class _Search:
    """The search for one stage's form."""

    def __init__(self, bundle: Bundle, role: Role, backend: Backend) -> None:
        self._bundle, self._role, self._backend = bundle, role, backend
        self._forms = forms_for(bundle, role, backend)
        self.cache = CheckCache(backend, bundle.manifest.models[role])

    def remembered(self) -> BuiltModel | None:
        ways = (way for form in self._forms for way in self._ways(form))
        form = next((way for way in ways if way.name == self.cache.chosen), None)
        if form is None:
            return None
        try:
            with self.cache.loading():
                model = self._load(form)
        except EngineError as error:
            self._refuse(form, _step(error), str(error))
            return None
        if self.cache.chosen:
            return BuiltModel(form, model)
        model.unload()
        return None

    def best(self) -> BuiltModel:
        self.cache.choose(None)
        offered = variants_for(self._bundle, self._role, self._backend)
        rivals = [self._forms]
        if offered[0].network.precision == "int8" != offered[-1].network.precision:
            quantised = [form for form in self._forms if form.precision == "int8"]
            rivals = [quantised, self._forms[len(quantised) :]]
        passed = list(filter(None, map(self._first_to_pass, rivals)))
        if not passed:
            refusals = "".join(f"\n  {each}" for each in _fallbacks(self.cache))
            self.forget_refusals()  # With nothing to run, the next start may as well try again.
            raise ActedgeError(
                f"No form of the {self._role} stage runs on {self._backend.device}:{refusals}"
            )
        if len(passed) > 1:
            _, usual, _ = batch_limits(offered[0])
            passed.sort(key=lambda built: self._cost(built, usual))
            passed.pop().model.unload()
        self.cache.choose(passed[0].form.name)
        return passed[0]

    def forget_refusals(self) -> None:
        for form in self._forms:
            if form.name in self.cache.refused:
                for graph in form.graphs:
                    self._backend.discard(self._bundle.graph(graph, form.variant.dialect))
        self.cache.clear()

    def _first_to_pass(self, forms: Sequence[Form]) -> BuiltModel | None:
        for form in forms:
            for way in self._ways(form):
                if way.name not in self.cache.refused and (model := self._checked(way)):
                    return BuiltModel(way, model)
        return None

    def _ways(self, form: Form) -> list[Form]:
        """An engine that fails as a CUDA graph may still be right when it is launched plainly."""
        if self._backend.name == "onnxruntime":
            return [form]
        return [replace(form, replay=True), replace(form, replay=False)]

    def _checked(self, form: Form) -> Model | None:
        model, failure = None, None
        try:
            model = self._load(form)
            failure = self._failure(form, model)
        except EngineError as error:
            failure = _step(error, model), str(error)
        if failure is None:
            return model
        if model:
            model.unload()
        self._refuse(form, *failure)
        return None

    def _load(self, form: Form) -> Model:
        return Model.load(self._bundle, self._role, form.variant, self._backend, form.replay)

    def _failure(self, form: Form, model: Model) -> tuple[LoadStep, str] | None:
        # Were it passed as it is, a later start might capture it and replay it unchecked.
        if form.replay and (reason := self._backend.uncaptured.get(form.variant.network.file.name)):
            return "capture", reason
        checks = self_check(self._bundle, self._role, form.variant, model)
        return next((("self-check", str(check)) for check in checks if not check.passed), None)

    def _refuse(self, form: Form, step: LoadStep, reason: str) -> None:
        ways = self._ways(form) if step == "build" else [form]
        self.cache.refuse(*(Fallback(self._role, way.name, step, reason) for way in ways))
        _check_device(self._backend, self.cache.refused[form.name])

    def _cost(self, built: BuiltModel, rows: int) -> float:
        handicap = _INT8_HANDICAP if built.form.precision == "int8" else 1
        return handicap * time_network_ms(self._bundle, self._role, built.model, rows)


def _step(error: Exception, loaded: object = None) -> LoadStep:
    return "self-check" if loaded else "build" if isinstance(error, BuildError) else "load"


def _fallbacks(cache: CheckCache) -> list[Fallback]:
    """A form that is refused both with and without a CUDA graph is named once."""
    refused = cache.refused
    repeats = set(map(UNCAPTURED.format, refused))
    return [fallback for name, fallback in refused.items() if name not in repeats]


def _reported(stage: str, form: str, cache: CheckCache) -> list[Fallback]:
    fallbacks = _fallbacks(cache)
    for fallback in fallbacks:
        logger.warning("%s", fallback)
    if fallbacks:
        logger.warning("%s: using %s. `actedge build` tries again what was refused.", stage, form)
    return fallbacks


def _check_device(backend: Backend, cause: Fallback) -> None:
    """After a kernel's fault every CUDA call fails, which must not count against other forms."""
    try:
        backend.download(backend.upload(np.zeros(1, np.uint8)))
    except EngineError as error:
        raise EngineError(
            f"{cause} That has left the GPU unusable for this process. The next `actedge run` "
            "goes on without that form."
        ) from error
