"""Changes weights so that INT8 does less harm: equalisation, then adaptive rounding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isclose

import msgspec
from onnx import ModelProto

from ...common.progress import Progress
from ..fp16 import out_of_range, without_islands
from ..graph import Array, Batch, Network
from ..plan import Plan
from ..statistics import BIN_EDGES, Statistics, collect_statistics
from .equalise import equalise
from .planning import activation_scale, without_broken_residuals
from .rounding import round_adaptively


@dataclass(frozen=True)
class Tuned:
    """A network and its plan, with the weights and bias that a layer takes while it is in INT8."""

    network: Network
    plan: Plan
    rounded: dict[str, tuple[Array, Array]] = field(default_factory=dict)

    def model_for(self, plan: Plan) -> ModelProto:
        changed = {name: self.rounded[name] for name in plan.int8 if name in self.rounded}
        return self.network.with_parameters(changed) if changed else self.network.model


def tune(
    model: ModelProto,
    plan: Plan,
    statistics: Statistics,
    feeds: Iterable[Batch],
    progress: Progress,
) -> Tuned:
    """Takes up to three passes over `feeds`, the samples that gave `statistics`."""
    progress("tuning weights", 0, 3)
    balanced = equalise(model, plan, feeds)
    network = Network(balanced)
    progress("tuning weights", 1, 3)
    if balanced is not model:
        after = collect_statistics(balanced, feeds)

        def rescale(tensor: str, scale: float) -> float:
            sums = (seen.histograms[tensor] @ BIN_EDGES[1:] for seen in (statistics, after))
            return scale if isclose(*sums, rel_tol=1e-3) else activation_scale(after, tensor, "mse")

        int8 = {
            name: {tensor: rescale(tensor, scale) for tensor, scale in scales.items()}
            for name, scales in plan.int8.items()
        }
        plan = msgspec.structs.replace(plan, int8=int8)
        plan = plan.with_fp32(out_of_range(network, after), "out of range after equalisation")
        plan = without_broken_residuals(network, without_islands(network, plan))
    progress("tuning weights", 2, 3)
    rounded = round_adaptively(balanced, plan, feeds)
    progress("tuning weights", 3, 3)
    return Tuned(network, plan, rounded)
