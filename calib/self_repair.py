"""Raises the precision of the fewest layers that bring a graph within its accuracy budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import isqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import ModelProto

from ..runtime.errors import ActedgeError
from .fp16 import without_islands
from .graph import Array, Batch, Network
from .int8 import without_broken_residuals
from .plan import Plan
from .progress import Progress, no_progress
from .runner import Runner
from .sensitivity import LayerSensitivity, fp16_layers, layer_sensitivity
from .simulation import simulate
from .statistics import Statistics
from .tuning import Tuned, tune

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
    # In graph order, for each precision that needed repair. Empty when none did.
    sensitivity: tuple[LayerSensitivity, ...]


def repair(
    model: ModelProto,
    plan: Plan,
    statistics: Statistics,
    feeds: Iterable[Batch],
    harm: Harm,
    range_feeds: Iterable[Batch] | None = None,
    progress: Progress = no_progress,
) -> Repaired:
    """The fastest plan found for which `harm(FP32 outputs, simulated outputs)` is at most 1.

    `feeds` choose the layers. With `range_feeds`, the samples that gave `statistics`, the weights
    are first tuned for INT8, which costs no speed, and the plan then holds only for the returned
    model. A plan within budget is kept. If nothing else is within budget, every node is FP32.
    """
    judge = _Judge(model, feeds, harm, progress)
    will_tune = range_feeds is not None and bool(plan.int8)
    if not will_tune and judge.accepts(model, plan):
        return Repaired(model, plan, ())
    network = Network(model)
    floats = plan.with_fp16(plan.int8)
    found: list[LayerSensitivity] = []
    # FP16 comes first: no choice of INT8 layers can make up for an overflow.
    if not plan.int8 or not judge.accepts(model, floats):
        floats, found = _repair_fp16(network, floats, judge)
        plan = without_broken_residuals(network, plan.with_fp32(floats.fp32, _REASON))
    result = Repaired(model, floats, ())
    if plan.int8:
        tuned = Tuned(network, plan)
        if range_feeds is not None:
            tuned = tune(model, plan, statistics, range_feeds, progress)
        kept, measured = _repair_int8(tuned, judge)
        found += measured
        if kept.int8:
            result = Repaired(tuned.model_for(kept), kept, ())
    final = (replace(item, precision=result.plan.precision(item.layer)) for item in found)
    return result._replace(sensitivity=tuple(final))


class _Judge:
    """Runs a plan's simulation on the samples, and asks the caller what harm it does."""

    def __init__(
        self, model: ModelProto, feeds: Iterable[Batch], harm: Harm, progress: Progress
    ) -> None:
        self.feeds, self.progress, self._harm = feeds, progress, harm
        self._reference = list(map(Runner(model), feeds))
        self._trials = 0
        if not self._reference:
            raise ActedgeError("There are no samples to choose the precision of layers with.")

    def accepts(self, model: ModelProto, plan: Plan) -> bool:
        self._trials += 1
        runner = Runner(simulate(model, plan))
        outputs = []
        for feed, expected in zip(self.feeds, self._reference, strict=True):
            outputs.append(runner(feed))
            self.progress(f"checking plan {self._trials}", len(outputs), len(self._reference))
            if any(_is_finite(expected[k]) and not _is_finite(v) for k, v in outputs[-1].items()):
                return False
        return bool(self._harm(self._reference, outputs) <= 1)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


def _repair_fp16(
    network: Network, plan: Plan, judge: _Judge
) -> tuple[Plan, list[LayerSensitivity]]:
    layers = fp16_layers(network, plan)

    def raising(chosen: Sequence[str]) -> Plan:
        if len(chosen) == len(layers):
            return plan.with_fp32(network.nodes, _REASON)
        nodes = (name for layer in chosen for name in layers[layer])
        return without_islands(network, plan.with_fp32(nodes, _REASON))

    found = layer_sensitivity(network, network, plan, judge.feeds, judge.progress)
    return raising(_fewest(found, lambda c: judge.accepts(network.model, raising(c)))), found


def _repair_int8(tuned: Tuned, judge: _Judge) -> tuple[Plan, list[LayerSensitivity]]:
    def is_enough(chosen: Sequence[str]) -> bool:
        plan = tuned.plan.with_fp16(chosen)
        return judge.accepts(tuned.model_for(plan), plan)

    if not tuned.plan.int8 or is_enough([]):
        return tuned.plan, []
    lowered = Network(tuned.model_for(tuned.plan))
    found = layer_sensitivity(tuned.network, lowered, tuned.plan, judge.feeds, judge.progress)
    del lowered
    return tuned.plan.with_fp16(_fewest(found, is_enough)), found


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
