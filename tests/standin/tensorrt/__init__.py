"""A `tensorrt` whose engines are ONNX Runtime sessions, run at the addresses that are bound.

It has the calls that the runtime makes, and only under the versions that really have them.
"""

from standin.control import version
from tests.standin.tensorrt import enums
from tests.standin.tensorrt.builder import Builder
from tests.standin.tensorrt.engine import Runtime
from tests.standin.tensorrt.enums import (
    BuilderFlag,
    DataType,
    ILogger,
    LayerInformationFormat,
    LayerType,
    NetworkDefinitionCreationFlag,
    PreviewFeature,
    ProfilingVerbosity,
    TacticSource,
    TensorIOMode,
    TensorLocation,
)
from tests.standin.tensorrt.network import OnnxParser

__version__ = version()
__all__ = [
    "Builder",
    "BuilderFlag",
    "DataType",
    "ILogger",
    "LayerInformationFormat",
    "LayerType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "PreviewFeature",
    "ProfilingVerbosity",
    "Runtime",
    "TacticSource",
    "TensorIOMode",
    "TensorLocation",
]

float32, float16, int32 = DataType.FLOAT, DataType.HALF, DataType.INT32
OnnxParserFlag = enums.OnnxParserFlag
if not enums.IS_8:
    ExecutionContextAllocationStrategy = enums.ExecutionContextAllocationStrategy
