"""The builder. A plan is the ONNX file, after a line of JSON that says how it was built."""

import json
from dataclasses import dataclass, field

import onnx

from standin.control import driver, is_faulty, version
from tests.standin.tensorrt.enums import (
    IS_8,
    BuilderFlag,
    PreviewFeature,
    ProfilingVerbosity,
    refuse,
)
from tests.standin.tensorrt.network import Network

PLAN_HEADER = f"Stand-in plan for TensorRT {version()}\n".encode()
_TIMINGS = b"Stand-in timings"


class Profile:
    def __init__(self):
        self._limits = {}

    def set_shape(self, name, smallest, usual, largest):
        self._limits[name] = [list(shape) for shape in (smallest, usual, largest)]


class TimingCache:
    def combine(self, other, ignore_mismatch):
        return True

    def serialize(self):
        return _TIMINGS


@dataclass(slots=True)
class Config:
    profiling_verbosity: ProfilingVerbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    builder_optimization_level: int = 3
    _flags: set = field(default_factory=lambda: {BuilderFlag.TF32})
    _limits: dict = field(default_factory=dict)
    _shares_profiles: bool = not IS_8

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def get_flag(self, flag):
        return flag in self._flags

    def set_preview_feature(self, feature, enable):
        if IS_8 and feature == PreviewFeature.PROFILE_SHARING_0806:
            self._shares_profiles = enable

    def set_tactic_sources(self, sources):
        return True

    def add_optimization_profile(self, profile):
        self._limits = profile._limits
        return 0

    def create_timing_cache(self, serialized):
        return TimingCache() if serialized in (b"", _TIMINGS) else None

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags=0):
        return Network(flags)

    def create_builder_config(self):
        return Config()

    def create_optimization_profile(self):
        return Profile()

    def build_serialized_network(self, network, config):
        traits = _traits(network, config)
        if reason := next(_objections(network, config, traits), None):
            return refuse(self._logger, reason)
        driver().standin_count(b"builds", 1)
        settings = {
            "traits": traits,
            "limits": config._limits,
            "shares_profiles": config._shares_profiles,
        }
        return PLAN_HEADER + json.dumps(settings).encode() + b"\n" + network._serialized


def _traits(network, config):
    """The words by which a fault chooses engines. The file's name comes first."""
    graph, half = network._model.graph, onnx.TensorProto.FLOAT16
    casts = (node for node in graph.node if node.op_type == "Cast")
    if any(node.op_type == "DequantizeLinear" for node in graph.node):
        precision = "int8"
    elif (
        BuilderFlag.FP16 in config._flags
        or any(value.type.tensor_type.elem_type == half for value in graph.input)
        or any(onnx.helper.get_node_attr_value(node, "to") == half for node in casts)
    ):
        precision = "fp16"
    else:
        precision = "fp32"
    typing = "strong" if network._strong else "weak"
    return [network._file_name, typing, precision, *sorted(flag.name for flag in config._flags)]


def _objections(network, config, traits):
    if is_faulty("refuse_build", traits):
        yield f"The stand-in was told to refuse this build ({' '.join(traits)})."
    if network._strong and config._flags - {BuilderFlag.TF32}:
        yield "A strongly typed network takes no precision flags."
    if not network._strong and "int8" in traits and "INT8" not in traits:
        yield "The network has Q/DQ layers, but the INT8 flag is not set."
    if "INT8" in traits and "int8" not in traits:
        yield "The INT8 flag is set, but there is neither a Q/DQ layer nor a calibrator."
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tensor.shape and tensor.name not in config._limits:
            yield f"The input {tensor.name} is dynamic, but no optimisation profile has it."
