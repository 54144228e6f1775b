"""The cache of built engines."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..common.errors import BuildError, EngineError
from ..common.files import sha256_of
from .cache import cache_dir, read_checked, remove_checked, write_checked
from .protocol import Graph
from .tensorrt_build import build_plan
from .tensorrt_log import interruptible
from .tensorrt_versions import Capability, TensorRT

log = logging.getLogger(__name__)

T = TypeVar("T")

_BUILD_SETTINGS = 3  # Raise it when a change to the builder's settings outdates cached plans.


class PlanCache:
    """The plans of one TensorRT version for one GPU, in a folder of their own."""

    def __init__(self, library: TensorRT, gpu: str, capability: Capability) -> None:
        self._library = library
        self._capability = capability
        self.builds = 0
        self._level = _optimisation_level()
        target = "{} {} on {} sm{}{}".format(library.flavour, library.version, gpu, *capability)
        self._folder = cache_dir() / "engines" / re.sub(r"[^\w.]+", "-", target)
        level = "default" if self._level is None else self._level
        # The best of the few kernels that a low level tries must not stand in at a higher one.
        self._timings = self._folder / f"level-{level}.timings"
        self.fingerprint = f"{target}, level {level}, settings {_BUILD_SETTINGS}"

    def plan_path(self, graph: Graph) -> Path:
        shapes = {name: [list(map(int, s)) for s in graph.shapes[name]] for name in graph.shapes}
        precision = [graph.precision, graph.dialect or self._library.dialect]
        key = [self.fingerprint, graph.sha256, precision, shapes, sorted(graph.fp32_layers)]
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return self._folder / f"{graph.path.stem}-{graph.precision}-{digest[:24]}.plan"

    def kernels_path(self, graph: Graph) -> Path:
        return self.plan_path(graph).with_suffix(".kernels")

    def load(self, graph: Graph, deserialize: Callable[[bytes], T | None]) -> T:
        """Open the cached plan. Build one if it is missing, damaged, or refused with None."""
        path = self.plan_path(graph)
        plan = read_checked(path)
        if plan is not None:
            self._library.messages.clear()
            engine = deserialize(plan)
            if engine is not None:
                return engine
            log.warning("%s", self._library.messages.failure(f"Rebuilding {path}"))
        with interruptible():
            plan = self._build(graph)
            remove_checked(self.kernels_path(graph))
            write_checked(path, plan)
        self._library.messages.clear()
        engine = deserialize(plan)
        if engine is None:
            what = f"Cannot load the engine built from {graph.path}"
            raise BuildError(self._library.messages.failure(what))
        return engine

    def discard(self, graph: Graph) -> None:
        remove_checked(self.plan_path(graph))
        remove_checked(self.kernels_path(graph))
        remove_checked(self._timings)  # They would lead to the same choice of kernels.

    def _build(self, graph: Graph) -> bytes:
        # A plan filed under another graph's checksum would later run in that graph's place.
        if graph.path.is_file() and sha256_of(graph.path) != graph.sha256:
            raise EngineError(f"{graph.path} does not match its checksum. Export or copy it again.")
        name = graph.path.name
        log.info("Building the %s engine for %s. This may take minutes.", graph.precision, name)
        start = time.perf_counter()
        try:
            plan = build_plan(
                self._library,
                graph,
                capability=self._capability,
                level=self._level,
                timing_cache=self._timings,
            )
        except EngineError as error:
            raise BuildError(error) from error
        log.info("Built the engine for %s in %.0f s.", name, time.perf_counter() - start)
        self.builds += 1
        return plan


def _optimisation_level() -> int | None:
    level = os.environ.get("ACTEDGE_BUILD_LEVEL")
    if level and level not in list("012345"):
        raise EngineError(f"ACTEDGE_BUILD_LEVEL is {level!r}; expected a number from 0 to 5.")
    return int(level) if level else None
