"""Everything that differs between TensorRT 8.6, TensorRT 10 and 11, and TensorRT-RTX."""

from __future__ import annotations

from typing import Any

from ..common.errors import EngineError
from .protocol import Dialect, Graph
from .tensorrt_log import messages_of
from .tensorrt_precision import pin_to_fp32

Capability = tuple[int, int]


class TensorRT:
    """TensorRT 10 and 11, where the graph's own types decide the precision.

    10 still has the builder's flags too, so it can also take the graphs that are meant for 8.6.
    """

    flavour = "TensorRT"
    dialect: Dialect = "tensorrt"
    times_kernels = True  # The builder tries kernels on the GPU, so a timing cache helps it.
    captures_itself = False  # The library makes its own CUDA graphs.

    def __init__(self, module: Any) -> None:
        self.trt = module
        self.version: str = module.__version__
        self.messages = messages_of(module)

    @property
    def dialects(self) -> tuple[Dialect, ...]:
        has_flags = self.dialect == "tensorrt" and hasattr(self.trt.BuilderFlag, "FP16")
        return (self.dialect, "tensorrt8") if has_flags else (self.dialect,)

    def supports(self, capability: Capability) -> bool:
        """False only where the GPU is known to be out of reach. The builder has the last word."""
        return True

    def create(self, builder_or_runtime: Any) -> Any:
        self.messages.clear()
        try:
            return builder_or_runtime(self.messages.logger)
        except TypeError:  # How the bindings report a constructor that returned null.
            raise self.messages.failure(f"{self.flavour} {self.version} cannot start") from None

    def create_network(self, builder: Any, graph: Graph) -> Any:
        if self._weakly_types(graph):
            return builder.create_network(0)
        # The flag's number differs between versions.
        flag = self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return builder.create_network(1 << int(flag))

    def create_parser(self, network: Any) -> Any:
        return self.trt.OnnxParser(network, self.messages.logger)

    def configure(
        self, config: Any, network: Any, graph: Graph, capability: Capability | None
    ) -> None:
        """Set the builder options that only this version has."""
        if graph.precision == "fp32" or not self._weakly_types(graph):
            return
        trt = self.trt
        config.set_flag(trt.BuilderFlag.FP16)
        # With no Q/DQ in the graph, the INT8 flag would ask for a calibrator.
        kinds = (network.get_layer(index).type for index in range(network.num_layers))
        if graph.precision == "int8" and trt.LayerType.DEQUANTIZE in kinds:
            config.set_flag(trt.BuilderFlag.INT8)
        if graph.fp32_layers:
            pin_to_fp32(trt, network, graph)
            # PREFER gives way only where no FP32 kernel exists, and there OBEY gives no engine.
            config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)

    def create_kernel_cache(
        self, engine: Any, saved: bytes | None, replays: bool
    ) -> KernelCache | None:
        return None

    def create_context(self, engine: Any, kernels: KernelCache | None) -> Any:
        """A context without scratch memory, which would be sized for the largest shapes."""
        strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return engine.create_execution_context(strategy)

    def scratch_size(self, engine: Any, context: Any) -> int:
        # The docstring of `set_device_memory` asks for the size at the largest shapes, but that of
        # `device_memory` calls it an upper bound, and TensorRT-RTX's memoryManagement sample gives
        # just this. Zero is also how the call fails. The size for the largest shapes always does.
        return int(context.update_device_memory_size_for_shapes() or engine.device_memory_size_v2)

    def set_scratch(self, context: Any, address: int, size: int) -> None:
        context.set_device_memory(address, size)

    def _weakly_types(self, graph: Graph) -> bool:
        return (graph.dialect or self.dialect) == "tensorrt8" and "tensorrt8" in self.dialects


class TensorRT8(TensorRT):
    """TensorRT 8.6, where builder flags decide the precision of an FP32 graph."""

    dialect: Dialect = "tensorrt8"

    def supports(self, capability: Capability) -> bool:
        return capability <= (9, 0)

    def create_network(self, builder: Any, graph: Graph) -> Any:
        flag = self.trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH
        return builder.create_network(1 << int(flag))

    def create_parser(self, network: Any) -> Any:
        parser = super().create_parser(network)
        if hasattr(self.trt, "OnnxParserFlag"):  # From 8.6.1. The plugin would need cuDNN.
            parser.set_flag(self.trt.OnnxParserFlag.NATIVE_INSTANCENORM)
        return parser

    def configure(
        self, config: Any, network: Any, graph: Graph, capability: Capability | None
    ) -> None:
        trt = self.trt
        # Later versions do without cuBLAS and cuDNN too. Loading them costs hundreds of MiB.
        sources = trt.TacticSource.EDGE_MASK_CONVOLUTIONS, trt.TacticSource.JIT_CONVOLUTIONS
        config.set_tactic_sources(sum(1 << int(source) for source in sources))
        # Each input shape has a context of its own, and they all use the one profile.
        config.set_preview_feature(trt.PreviewFeature.PROFILE_SHARING_0806, True)
        super().configure(config, network, graph, capability)

    def create_context(self, engine: Any, kernels: KernelCache | None) -> Any:
        return engine.create_execution_context_without_device_memory()

    def scratch_size(self, engine: Any, context: Any) -> int:
        return int(engine.device_memory_size)  # 8.6 knows only the size for the largest shapes.

    def set_scratch(self, context: Any, address: int, size: int) -> None:
        context.device_memory = address


class TensorRTRTX(TensorRT):
    """TensorRT-RTX, which builds without a GPU and compiles its kernels when a context is made."""

    flavour = "TensorRT-RTX"
    times_kernels = False
    captures_itself = True

    @property
    def dialects(self) -> tuple[Dialect, ...]:
        return (self.dialect,)  # It is always strongly typed.

    def supports(self, capability: Capability) -> bool:
        return self._target(capability) is not None

    def configure(
        self, config: Any, network: Any, graph: Graph, capability: Capability | None
    ) -> None:
        if capability is not None:  # The default targets leave out Turing.
            config.num_compute_capabilities = 1
            config.set_compute_capability(self._target(capability), 0)

    def create_kernel_cache(self, engine: Any, saved: bytes | None, replays: bool) -> KernelCache:
        return KernelCache(self.trt, engine, saved, replays)

    def create_context(self, engine: Any, kernels: KernelCache | None) -> Any:
        assert kernels is not None
        return engine.create_execution_context(kernels.config)

    def _target(self, capability: Capability) -> Any:
        return getattr(self.trt.ComputeCapability, "SM{}{}".format(*capability), None)


class KernelCache:
    """TensorRT-RTX's runtime cache, and the settings with which contexts share it."""

    def __init__(self, trt: Any, engine: Any, saved: bytes | None, replays: bool) -> None:
        self.config = engine.create_runtime_config()
        self.config.set_execution_context_allocation_strategy(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        strategies = trt.CudaGraphStrategy
        self.config.cuda_graph_strategy = (
            strategies.WHOLE_GRAPH_CAPTURE if replays else strategies.DISABLED
        )
        self._cache = self.config.create_runtime_cache()
        if saved:
            self._cache.deserialize(saved)  # It stays empty if the driver has changed too much.
        self.config.set_runtime_cache(self._cache)

    def serialize(self) -> bytes:
        return bytes(self._cache.serialize() or b"")


def adapt(module: Any) -> TensorRT:
    """The adapter for an imported `tensorrt` or `tensorrt_rtx`."""
    if module.__name__ == "tensorrt_rtx":
        return TensorRTRTX(module)
    version = tuple(int(part) for part in module.__version__.split(".")[:2])
    if version < (8, 6) or (9, 0) <= version < (10, 3):
        raise EngineError(f"TensorRT {module.__version__} is too old: use 8.6, or 10.3 or later")
    return TensorRT8(module) if version < (9, 0) else TensorRT(module)
