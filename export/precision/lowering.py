"""Lowering one stage to FP16 or INT8, as far as its share of the budget allows."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...calib.cost import int8_share, multiply_adds
from ...calib.dialects import Realised, realise
from ...calib.fp16 import plan_fp16
from ...calib.int8.planning import plan_int8
from ...calib.int8.ranges import Method
from ...calib.plan import Plan
from ...calib.repair.search import Repair
from ...calib.repair.sensitivity import LayerSensitivity
from ...calib.simulation import simulate
from ...calib.statistics import Statistics, collect_statistics
from ...common.errors import ActedgeError
from ...common.progress import Progress
from ...engines import Dialect, Precision, cache_dir
from ...evaluate.parity.stages import RAW_ERROR_LIMITS, raw_error, stage_agreement
from ...runtime.bundle.manifest import Manifest, Role
from ...runtime.bundle.model import NEXT, Outputs, joined
from ..footage.gathering import Splits
from .graphs import StageGraphs

_HISTORY_CLIPS = 16


@dataclass(frozen=True)
class Lowered:
    """FP32 graphs and the plans that lower them. With no plan, they stay as they are."""

    graphs: StageGraphs
    plan: Plan | None = None
    history_plan: Plan | None = None
    sensitivity: tuple[LayerSensitivity, ...] = field(default=(), repr=False)
    # The share of the budget that the stage uses by itself, on the samples that chose its layers.
    harm: float = 0.0

    @property
    def precision(self) -> Precision:
        return "fp32" if self.plan is None else "int8" if self.plan.int8 else "fp16"

    @cached_property
    def int8_share(self) -> float:
        """Of the multiply-adds of a tick, the history's included."""
        if self.plan is None or not self.plan.int8:
            return 0.0
        network = self.graphs.network
        return int8_share(network, self.plan) * multiply_adds(network) / self.graphs.multiply_adds

    def simulated(self) -> StageGraphs:
        graphs = self.graphs
        if self.plan is None:
            return graphs
        history = graphs.history
        if history and self.history_plan:
            history = simulate(history, self.history_plan)
        return replace(graphs, network=simulate(graphs.network, self.plan), history=history)

    def realised(self, dialect: Dialect) -> tuple[Realised, Realised | None]:
        """The network and the history, in the form that a backend takes."""
        network, history = self.graphs.network, self.graphs.history
        if self.plan is None:
            return Realised(network, ()), Realised(history, ()) if history else None
        if history is None or self.history_plan is None:
            return realise(network, self.plan, dialect), None
        wide = {name.removesuffix(NEXT) for name in self.plan.wide_io + self.history_plan.wide_io}
        half = {item.name.removesuffix(NEXT) for item in history.graph.output} - wide
        return (
            realise(network, self.plan, dialect, half & self.graphs.input_specs.keys()),
            realise(history, self.history_plan, dialect, half | {name + NEXT for name in half}),
        )


@dataclass
class StageCalibration:
    manifest: Manifest
    role: Role
    graphs: StageGraphs
    samples: Splits[NDArray[Any]]
    method: Method
    progress: Progress
    _repairs: dict[Precision, Repair] = field(default_factory=dict, init=False)

    def lower(self, precision: Precision, allowance: float) -> Lowered:
        """The fastest plan up to `precision` that uses no more than `allowance` of the budget."""
        if precision == "fp32":
            return Lowered(self.graphs)
        if precision not in self._repairs:
            self._repairs[precision] = self._new_repair(precision)
        repaired = self._repairs[precision].within(allowance)
        if precision == "int8" and not repaired.plan.int8:
            # What is left was held only to INT8's limit on raw error.
            lowered = self.lower("fp16", allowance)
            return replace(lowered, sensitivity=repaired.sensitivity or lowered.sensitivity)
        if len(repaired.plan.fp32) == len(repaired.model.graph.node):
            return Lowered(self.graphs, sensitivity=repaired.sensitivity)
        graphs = replace(self.graphs, network=repaired.model)
        harm = self._repairs[precision].harm_of(repaired.plan)
        return Lowered(graphs, repaired.plan, self._history_plan, repaired.sensitivity, harm)

    def has_room(self, lowered: Lowered, allowance: float) -> bool:
        """Whether `lowered` can meet `allowance` by giving up layers of its own precision alone."""
        if lowered.plan is None or not lowered.plan.int8:
            return bool(lowered.harm)
        return self._repairs["int8"].harm_of(lowered.plan.with_fp16(lowered.plan.int8)) < allowance

    def _new_repair(self, precision: Precision) -> Repair:
        def harm(reference: list[Outputs], outputs: list[Outputs]) -> float:
            return self._harm(joined(reference), joined(outputs), precision)

        def progress(task: str, done: int, total: int) -> None:
            self.progress(f"{self.role}, {precision.upper()}: {task}", done, total)

        progress("measuring ranges", 0, 1)
        network, statistics, feeds = self.graphs.network, self._statistics, self._choice_feeds
        if precision == "fp16":
            return Repair(
                network, plan_fp16(network, statistics), statistics, feeds, harm, None, progress
            )
        plan = plan_int8(network, statistics, self.method)
        return Repair(network, plan, statistics, feeds, harm, self._range_feeds, progress)

    @cached_property
    def _range_feeds(self) -> list[Outputs]:
        return self.graphs.network_feeds(self.samples.ranges)

    @cached_property
    def _choice_feeds(self) -> list[Outputs]:
        return self.graphs.network_feeds(self.samples.choice)

    def _harm(self, reference: Outputs, outputs: Outputs, precision: Precision) -> float:
        """The largest share of any allowance that these outputs use up."""
        harms = stage_agreement(self.manifest, self.role, reference, outputs).harm(
            self.manifest.budget
        )
        return max(*harms.values(), raw_error(reference, outputs) / RAW_ERROR_LIMITS[precision])

    @cached_property
    def _history_plan(self) -> Plan | None:
        history = self.graphs.history
        if history is None:
            return None
        feeds = list(self.graphs.history_feeds(self.samples.ranges[:_HISTORY_CLIPS]))
        outputs = [item.name for item in history.graph.output]
        return plan_fp16(history, collect_statistics(history, feeds), outputs)

    @cached_property
    def _statistics(self) -> Statistics:
        """Ranges are kept in the cache, by graph and samples."""
        digest = hashlib.sha256(np.ascontiguousarray(self.samples.ranges).data)
        for graph in filter(None, (self.graphs.network, self.graphs.history)):
            digest.update(graph.SerializeToString())
        path = cache_dir() / "ranges" / f"{digest.hexdigest()[:32]}.npz"
        with suppress(ActedgeError):
            return Statistics.load(path)
        statistics = collect_statistics(self.graphs.network, self._range_feeds)
        with suppress(ActedgeError, OSError):
            statistics.save(path)
        return statistics
