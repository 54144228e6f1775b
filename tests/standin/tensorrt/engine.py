"""Opening a plan, and what an engine says of itself."""

import json
import math
import weakref

import numpy as np
import onnx

from standin.control import driver
from tests.standin.tensorrt.builder import PLAN_HEADER
from tests.standin.tensorrt.context import Context8, Context10
from tests.standin.tensorrt.enums import (
    IS_8,
    ExecutionContextAllocationStrategy,
    TensorIOMode,
    TensorLocation,
    refuse,
)
from tests.standin.tensorrt.network import inputs_of, tensor_of
from tests.standin.tensorrt.sessions import open_session

_CONTEXT_BYTES = 1 << 20  # Made up. An engine takes as much as its plan.
_NUMPY_NAMES = {"FLOAT": "float32", "HALF": "float16"}


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        plan = bytes(plan)
        if not plan.startswith(PLAN_HEADER):
            return refuse(self._logger, "The plan is damaged, or is another version's.")
        if not driver().standin_reserve(len(plan)):
            return refuse(self._logger, "Out of memory for the engine.")
        _, settings, model = plan.split(b"\n", 2)
        engine = (Engine if IS_8 else Engine10)(self._logger, model, **json.loads(settings))
        driver().standin_count(b"live_engines", 1)
        weakref.finalize(engine, driver().standin_count, b"live_engines", -1)
        weakref.finalize(engine, driver().standin_reserve, -len(plan))
        return engine


class Engine:
    """Its contexts keep it alive, as in the real bindings, and share its one session."""

    def __init__(self, logger, model, traits, limits, shares_profiles):
        self._logger, self._traits, self._limits = logger, traits, limits
        self._shares_profiles = shares_profiles
        self._session = open_session(model)
        graph = onnx.load_from_string(model).graph
        self._inputs = {value.name: tensor_of(value) for value in inputs_of(graph)}
        self._outputs = {value.name: tensor_of(value) for value in graph.output}
        self._tensors = self._inputs | self._outputs
        self._onnx_dtypes = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in inputs_of(graph)
        }
        operators = {node.op_type for node in graph.node}
        self._depends_on_data = bool(operators & {"NonZero", "NonMaxSuppression"})
        self._layers = list(_describe_layers(graph))
        self._contexts = weakref.WeakSet()
        self.num_io_tensors = len(self._tensors)
        self.device_memory_size = self._scratch_size(
            limits[name][2] if name in limits else tensor.shape
            for name, tensor in self._inputs.items()
        )

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_dtype(self, name):
        return self._tensors[name].dtype

    def get_tensor_shape(self, name):
        return self._tensors[name].shape

    def create_engine_inspector(self):
        return Inspector(self._layers)

    def create_execution_context_without_device_memory(self):
        if not driver().standin_reserve(_CONTEXT_BYTES):
            return refuse(self._logger, "Out of memory for another execution context.")
        context = (Context8 if IS_8 else Context10)(self)
        self._contexts.add(context)
        driver().standin_count(b"contexts", 1)
        weakref.finalize(context, driver().standin_reserve, -_CONTEXT_BYTES)
        return context

    def _dtype(self, name):
        kind = self._tensors[name].dtype.name
        return np.dtype(_NUMPY_NAMES.get(kind, kind.lower()))

    def _scratch_size(self, input_shapes):
        """Made up, but it grows with the shapes as a real one does."""
        return 512 + sum(min(16 * math.prod(shape), 1 << 20) for shape in input_shapes)

    def _compute(self, arrays):
        feeds = {n: array.astype(self._onnx_dtypes[n], copy=False) for n, array in arrays.items()}
        return dict(zip(self._outputs, self._session.run([*self._outputs], feeds), strict=True))

    def _output_shapes(self, shapes):
        declared = {name: tensor.shape for name, tensor in self._outputs.items()}
        if self._depends_on_data or not any(-1 in shape for shape in declared.values()):
            return declared
        # Ones are safe both as indices and as divisors.
        trial = {name: np.ones(shapes[name], self._dtype(name)) for name in self._inputs}
        return {name: array.shape for name, array in self._compute(trial).items()}


class Engine10(Engine):
    device_memory_size_v2 = property(lambda self: self.device_memory_size)

    def create_execution_context(self, strategy):
        if strategy != ExecutionContextAllocationStrategy.USER_MANAGED:
            raise NotImplementedError("The stand-in's contexts have no scratch of their own.")
        return self.create_execution_context_without_device_memory()


class Inspector:
    def __init__(self, layers):
        self._layers = layers

    def get_engine_information(self, form):
        return json.dumps({"Layers": self._layers})


def _describe_layers(graph):
    """One layer for each node. Those that read a DequantizeLinear are said to read INT8."""
    quantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        inputs = [{"Format/Datatype": "Int8" if n in quantised else "Float"} for n in node.input]
        kind = "Gemm" if node.op_type == "MatMul" else node.op_type
        yield {"Name": node.name, "LayerType": kind, "Inputs": inputs}
