"""What an export did, for its table and its report."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...calib import LayerSensitivity
from ...engines import Precision
from ...evaluate.parity.agreement import Agreement
from ...runtime.bundle.manifest import Manifest, Role
from ..precision.planning import ChainPlan


@dataclass(frozen=True)
class StageSummary:
    role: Role
    architecture: str
    # The lowest that the bundle offers for this stage, which the other figures describe.
    precision: Precision
    int8_share: float
    fp32_nodes: dict[str, int]  # How many are held in FP32, by reason.
    size_mib: float
    multiply_adds: int
    samples_are_generated: bool
    raw_error: float
    agreement: Agreement
    cpu_ms: float
    sensitivity: tuple[LayerSensitivity, ...]


@dataclass(frozen=True)
class ExportSummary:
    bundle: Path
    manifest: Manifest
    footage: list[str]
    device: str
    stages: list[StageSummary]
    chain: ChainPlan
    # Beside the bundle, since it names the footage and shows frames of it.
    footage_report: Path | None
