"""ONNX in, ONNX out: FP16 safety, INT8 ranges, Q/DQ placement and lint, and self-repair."""

from ..common.progress import Progress
from .cost import int8_share, multiply_adds
from .dialects import Realised, realise
from .fp16 import plan_fp16
from .graph import Runner, run
from .int8.planning import plan_int8
from .int8.ranges import Method
from .plan import Plan
from .qdq_lint import Problem, lint
from .repair.search import Harm, Repair, Repaired
from .repair.sensitivity import LayerSensitivity
from .simulation import simulate
from .statistics import Statistics, collect_statistics

__all__ = [
    "Harm",
    "LayerSensitivity",
    "Method",
    "Plan",
    "Problem",
    "Progress",
    "Realised",
    "Repair",
    "Repaired",
    "Runner",
    "Statistics",
    "collect_statistics",
    "int8_share",
    "lint",
    "multiply_adds",
    "plan_fp16",
    "plan_int8",
    "realise",
    "run",
    "simulate",
]
