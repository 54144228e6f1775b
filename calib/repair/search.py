"""Raises the precision of the fewest layers that bring a graph within its accuracy budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, isqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import ModelProto

from ...common.errors import ActedgeError
from ...common.progress import Progress, no_progress
from ..fp16 import without_islands
from ..graph import Array, Batch, Network, Runner
from ..int8.planning import without_broken_residuals
from ..int8.tuning import Tuned, tune
from ..plan import Plan
from ..simulation import simulate
from ..statistics import Statistics
from .sensitivity import LayerSensitivity, fp16_layers, layer_sensitivity

Outputs: TypeAlias = list[dict[str, Array]]
Harm: TypeAlias = Callable[[Outputs, Outputs], float]

# Raising even the smallest layer costs two conversions. This is that cost, as a share of the
# multiply-adds of an average layer.
_CONVERSION_COST = 0.1
_SECOND_CHANCES = 4
_REASON = "over the accuracy budget in FP16"


class Repaired(NamedTuple):
    model: ModelProto
    plan: Plan
    # In graph order, for INT8 and, if it needed repair, for FP16.
    sensitivity: tuple[LayerSensitivity, ...]


class Repair:
    """Finds the fastest plan for which `harm(FP32 outputs, simulated outputs)` is within a limit.

    `feeds` choose the layers. With `range_feeds`, the samples that gave `statistics`, the weights
    are first tuned for INT8, which costs no speed. Whatever is measured is remembered, so that
    asking again with a tighter limit costs only the new trials.
    """

    def __init__(
        self,
        model: ModelProto,
        plan: Plan,
        statistics: Statistics,
        feeds: Iterable[Batch],
        harm: Harm,
        range_feeds: Iterable[Batch] | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self._model, self._plan, self._statistics = model, plan, statistics
        self._feeds, self._range_feeds = feeds, range_feeds
        self._harm, self._progress = harm, progress
        self._reference = list(map(Runner(model), feeds))
        if not self._reference:
            raise ActedgeError("There are no samples to choose the precision of layers with.")
        self._fp16_ranking: list[LayerSensitivity] = []
        self._harms: dict[tuple[bytes, bool], float] = {}
        self._tuned: dict[bytes, tuple[Tuned, list[LayerSensitivity]]] = {}

    def within(self, limit: float = 1.0) -> Repaired:
        """The plan holds only for the returned model. The last resort is FP32 for every node."""
        model, plan = self._model, self._plan
        will_tune = self._range_feeds is not None and bool(plan.int8)
        if not will_tune and self._harm_of(plan) <= limit:
            return Repaired(model, plan, ())
        floats = plan.with_fp16(plan.int8)
        found: list[LayerSensitivity] = []
        # FP16 comes first: no choice of INT8 layers can make up for an overflow.
        if not self._harm_of(floats) <= limit:
            floats, found = self._repair_fp16(floats, limit)
            plan = without_broken_residuals(Network(model), plan.with_fp32(floats.fp32, _REASON))
        result = Repaired(model, floats, ())
        if plan.int8:
            tuned, measured = self._tuned_and_ranked(plan)
            found = [*found, *measured]

            def is_enough(chosen: Sequence[str]) -> bool:
                return self._harm_of(tuned.plan.with_fp16(chosen), tuned) <= limit

            kept = tuned.plan.with_fp16([] if is_enough([]) else _fewest(measured, is_enough))
            if kept.int8:
                result = Repaired(tuned.model_for(kept), kept, ())
        final = (replace(item, precision=result.plan.precision(item.layer)) for item in found)
        return result._replace(sensitivity=tuple(final))

    def harm_of(self, plan: Plan) -> float:
        """The harm of a plan without INT8, or of one that `within` has just returned."""
        tuned = next((tuned for tuned, _ in self._tuned.values() if plan.int8), None)
        return self._harm_of(plan, tuned)

    def _repair_fp16(self, plan: Plan, limit: float) -> tuple[Plan, list[LayerSensitivity]]:
        network = Network(self._model)
        layers = fp16_layers(network, plan)

        def raising(chosen: Sequence[str]) -> Plan:
            if len(chosen) == len(layers):
                return plan.with_fp32(network.nodes, _REASON)
            nodes = (name for layer in chosen for name in layers[layer])
            return without_islands(network, plan.with_fp32(nodes, _REASON))

        found = self._fp16_ranking = self._fp16_ranking or layer_sensitivity(
            network, network, plan, self._feeds, self._progress
        )
        return raising(_fewest(found, lambda c: self._harm_of(raising(c)) <= limit)), found

    def _tuned_and_ranked(self, plan: Plan) -> tuple[Tuned, list[LayerSensitivity]]:
        key = plan.to_json()
        if key not in self._tuned:
            tuned = Tuned(Network(self._model), plan)
            if self._range_feeds is not None:
                tuned = tune(self._model, plan, self._statistics, self._range_feeds, self._progress)
            lowered = Network(tuned.model_for(tuned.plan))
            found = layer_sensitivity(
                tuned.network, lowered, tuned.plan, self._feeds, self._progress
            )
            self._tuned = {key: (tuned, found if tuned.plan.int8 else [])}
        return self._tuned[key]

    def _harm_of(self, plan: Plan, tuned: Tuned | None = None) -> float:
        key = plan.to_json(), tuned is not None and self._range_feeds is not None
        if key not in self._harms:
            self._harms[key] = self._simulate(tuned.model_for(plan) if tuned else self._model, plan)
        return self._harms[key]

    def _simulate(self, model: ModelProto, plan: Plan) -> float:
        runner = Runner(simulate(model, plan))
        task, outputs = f"checking plan {len(self._harms) + 1}", []
        for feed, expected in zip(self._feeds, self._reference, strict=True):
            outputs.append(runner(feed))
            self._progress(task, len(outputs), len(self._reference))
            if any(_is_finite(expected[k]) and not _is_finite(v) for k, v in outputs[-1].items()):
                return inf
        return self._harm(self._reference, outputs)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


def _fewest(
    layers: Sequence[LayerSensitivity], is_enough: Callable[[Sequence[str]], bool]
) -> list[str]:
    """A cheap set of layers to raise, given that raising none is too few and all is enough."""
    overhead = 1 + _CONVERSION_COST * sum(i.multiply_adds for i in layers) / max(len(layers), 1)
    costs = {item.layer: item.multiply_adds + overhead for item in layers}
    ranked = [i.layer for i in sorted(layers, key=lambda i: -i.error / costs[i.layer])]
    too_few, enough = 0, len(ranked)
    while enough - too_few > 1:
        # Few layers do most of the harm, so bisect on a log scale.
        middle = max(isqrt(max(too_few, 1) * enough), too_few + 1)
        too_few, enough = (too_few, middle) if is_enough(ranked[:middle]) else (middle, enough)
    chosen = ranked[:enough]
    # The last layer may have done so much that an earlier, costly one need not be raised after all.
    for layer in sorted(chosen[:-1], key=costs.__getitem__, reverse=True)[:_SECOND_CHANCES]:
        others = [name for name in chosen if name != layer]
        if is_enough(others):
            chosen = others
    return chosen
