"""FP32, ONNX Runtime's quantiser and actedge's INT8, from one recipe and the same footage."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from onnxruntime import quantization

from actedge.calib.cost import layer_costs
from actedge.calib.graph import Network
from actedge.common.progress import no_progress
from actedge.evaluate.parity.verification import reference_candidate
from actedge.export import Recipe, export_bundle
from actedge.export.footage.gathering import gather_footage
from actedge.export.precision.graphs import StageGraphs
from actedge.export.stages.table import load_stages
from actedge.runtime import FrameResult, Pipeline
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.bundle.model import Model, Outputs
from actedge.runtime.people.chain import Chain
from actedge.runtime.streams.reader import AnySource
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.streams.sources import open_footage

from ..console import TableRow


@dataclass(frozen=True)
class Contender:
    name: str
    chain: Chain
    int8_shares: Mapping[Role, float]

    def run(self, source: AnySource) -> Iterator[FrameResult]:
        return run_sources(self.chain, [source], 1)

    def row(self) -> TableRow:
        shares = ", ".join(f"{role} {share:.0%}" for role, share in self.int8_shares.items())
        return {"": self.name, "multiply-adds in INT8": shares or "-"}


def contenders(
    recipe: Recipe, footage: Sequence[Path | AnySource], folder: Path, lowered: Collection[Role]
) -> list[Contender]:
    """FP32 comes first. The recipe sets INT8 for the stages in `lowered`, and FP32 for the rest."""
    start = time.perf_counter()
    summary = export_bundle(recipe, folder / "int8", calibration=footage)
    print(f"The INT8 export took {time.perf_counter() - start:.0f} s.")
    ours = Pipeline(summary.bundle, "onnxruntime")
    manifest, pixels = ours.bundle.manifest, ours.chain.image_ops
    fp32 = reference_candidate(ours.bundle).models

    # The baseline quantises the same graphs, and takes its ranges from the same samples.
    graphs = {role: net.graphs("gpu") for role, net in load_stages(recipe).networks.items()}
    calibration_set = gather_footage(
        manifest, graphs, open_footage(manifest, *footage), no_progress
    )
    stock: dict[Role, Model] = dict(fp32)
    stock_shares = {}
    for role in lowered:
        feeds = graphs[role].network_feeds(calibration_set.samples[role].ranges)
        stock[role], stock_shares[role] = _stock_int8(graphs[role], feeds, folder)
    shares = {stage.role: stage.int8_share for stage in summary.stages if stage.role in lowered}
    return [
        Contender("FP32", Chain(manifest, fp32, pixels), {}),
        Contender("ONNX Runtime's quantiser", Chain(manifest, stock, pixels), stock_shares),
        Contender("actedge INT8", ours.chain, shares),
    ]


class _Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Sequence[Outputs]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Outputs | None:
        return next(self._feeds, None)


def _stock_int8(graphs: StageGraphs, feeds: Sequence[Outputs], folder: Path) -> tuple[Model, float]:
    """`quantize_static` on every convolution, with the settings that TensorRT needs."""
    onnx.save(graphs.network, folder / "fp32.onnx")
    quantization.quantize_static(
        folder / "fp32.onnx",
        folder / "stock.onnx",
        _Feeds(feeds),
        op_types_to_quantize=["Conv"],
        per_channel=True,
        extra_options={
            "ActivationSymmetric": True,
            "WeightSymmetric": True,
            "AddQDQPairToWeight": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": ["Conv"],
        },
    )
    costs = layer_costs(Network(graphs.network))
    quantised = sum(
        costs[node.name] for node in graphs.network.graph.node if node.op_type == "Conv"
    )
    model = replace(graphs, network=onnx.load(folder / "stock.onnx")).model()
    return model, quantised / graphs.multiply_adds
