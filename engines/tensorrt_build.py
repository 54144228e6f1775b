"""An ONNX graph in, a TensorRT plan out. With TensorRT-RTX this needs no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..common.errors import EngineError
from .cache import read_checked, write_checked
from .feeds import describe, fits
from .protocol import Graph
from .tensorrt_log import without_driver_noise
from .tensorrt_versions import Capability, TensorRT


def build_plan(
    library: TensorRT,
    graph: Graph,
    *,
    capability: Capability | None = None,
    level: int | None = None,
    timing_cache: Path | None = None,
) -> bytes:
    """Build a plain plan, as `trtexec --loadEngine` takes. `level` is the optimisation level."""
    trt, messages = library.trt, library.messages
    builder = library.create(trt.Builder)
    network = library.create_network(builder, graph)
    parser = library.create_parser(network)  # It owns the weights until the build ends.
    parse(library, parser, graph)

    config = builder.create_builder_config()
    _add_profile(builder, config, network, graph)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # For the engine inspector.
    if graph.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # TF32 keeps only 10 bits of each factor.
    if level is not None:
        config.builder_optimization_level = level
    library.configure(config, network, graph, capability)
    timings = None
    if timing_cache is not None and library.times_kernels:
        timings = _attach_timings(config, timing_cache)

    messages.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise messages.failure(f"{library.flavour} {library.version} cannot build {graph.path}")
    if timing_cache is not None and timings is not None:
        _save_timings(config, timings, timing_cache)
    return bytes(plan)


def parse(library: TensorRT, parser: Any, graph: Graph) -> None:
    what = f"{library.flavour} {library.version} cannot load {graph.path}"
    try:
        model = graph.path.read_bytes()
    except OSError as error:
        raise EngineError(f"{what}: {error.strerror}.") from error
    if parser.parse(model, str(graph.path)):  # The path locates weights that are stored apart.
        return
    if not parser.num_errors:
        raise library.messages.failure(what)
    raise EngineError(f"{what}: {without_driver_noise(str(parser.get_error(0)))}")


def _add_profile(builder: Any, config: Any, network: Any, graph: Graph) -> None:
    profile = builder.create_optimization_profile()
    dynamic = False
    for tensor in map(network.get_input, range(network.num_inputs)):
        shape = tuple(tensor.shape)
        what = f"Input {tensor.name!r} of {graph.path.name}"
        if tensor.is_shape_tensor:
            raise EngineError(f"{what} sets the shape of another tensor. Make it a constant.")
        if -1 not in shape:
            continue
        if tensor.name not in graph.shapes:
            raise EngineError(
                f"{what} has the shape {describe(shape)}, so TensorRT needs its smallest, usual "
                "and largest shape."
            )
        limits = [tuple(map(int, limit)) for limit in graph.shapes[tensor.name]]
        if not (
            len(limits) == 3
            and all(fits(limit, shape) for limit in limits)
            and all(0 <= low <= usual <= high for low, usual, high in zip(*limits, strict=True))
        ):
            raise EngineError(
                f"{what} got the limits {', '.join(map(describe, limits))}; expected the "
                f"smallest, usual and largest shape of the form {describe(shape)}."
            )
        profile.set_shape(tensor.name, *limits)
        dynamic = True
    if dynamic:
        config.add_optimization_profile(profile)


def _attach_timings(config: Any, path: Path) -> Any:
    """Give the builder the saved timings, or empty ones if it refuses them."""
    for saved in (read_checked(path) or b"", b""):
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None


def _save_timings(config: Any, timings: Any, path: Path) -> None:
    # Builds take minutes, and another process may have saved its own timings meanwhile.
    saved = read_checked(path)
    theirs = config.create_timing_cache(saved) if saved else None
    if theirs is not None:
        timings.combine(theirs, False)
    write_checked(path, bytes(timings.serialize()))
