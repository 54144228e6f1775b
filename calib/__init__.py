"""ONNX in, ONNX out: FP16 safety, INT8 ranges, Q/DQ placement and lint, and self-repair."""

from .dialects import realise
from .fp16 import plan_fp16
from .int8.planning import plan_int8
from .plan import Plan
from .qdq_lint import lint
from .repair.search import Repair
from .simulation import simulate
from .statistics import Statistics, collect_statistics

__all__ = [
    "Plan",
    "Repair",
    "Statistics",
    "collect_statistics",
    "lint",
    "plan_fp16",
    "plan_int8",
    "realise",
    "simulate",
]
