"""A stage made from the user's own ONNX file, given the interface of all the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import onnx
import torch
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, compose, helper, version_converter
from torch import Tensor, nn

from ...calib.graph import Runner
from ...common.errors import ActedgeError
from ...runtime.bundle.model import INPUT, Outputs
from ..exportable import Exportable, run_one_by_one
from ..precision.graphs import StageGraphs
from ..recipe.schema import Normalisation
from ..rewrites import Target
from ..tracing import OPSET, batch_axes, simplify, trace_raw
from .heads import Head, Normalise

# Which of a file's outputs are decoded, and by what.
HeadChoice: TypeAlias = tuple[Sequence[int], Head]


def is_onnx_stage(path: Path, convention: str | None, stage: str, choices: str) -> bool:
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx and convention is None:
        raise ActedgeError(f"{path} is an ONNX file, so set {stage}.convention to {choices}.")
    if convention is not None and not is_onnx:
        raise ActedgeError(f"{stage}.convention is for .onnx files, and {path} is not one.")
    return is_onnx


class OnnxFile:
    """An ONNX network with one image input, channels first or last, of any numeric type."""

    def __init__(self, path: Path, size_hw: tuple[int, int] | None, stage: str) -> None:
        self.path = path
        self.model = _load(path)
        constants = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [item for item in self.model.graph.input if item.name not in constants]
        shape = [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim] if inputs else []
        if len(inputs) != 1 or len(shape) != 4 or 3 not in (shape[1], shape[3]) or shape[0] > 1:
            raise ActedgeError(
                f"{path} must have one input, an image of shape [N or 1, 3, height, width] or "
                f"[N or 1, height, width, 3]; it has {len(inputs)}, the first of shape {shape}."
            )
        self.input = inputs[0]
        if self.input.type.tensor_type.elem_type == TensorProto.UINT8:
            # It will follow our own first nodes, and TensorRT has no uint8 inside a graph.
            self.input.type.tensor_type.elem_type = TensorProto.INT32
            del self.model.graph.value_info[:]
        self.batches = shape[0] < 1
        self.channels_last = shape[1] != 3
        fixed = shape[1:3] if self.channels_last else shape[2:]
        if size_hw is None and min(fixed) < 1:
            raise ActedgeError(f"{path} takes images of any size, so set {stage}.size_hw.")
        self.size_hw = size_hw or (fixed[0], fixed[1])
        if any(0 < side != wanted for side, wanted in zip(fixed, self.size_hw, strict=True)):
            raise ActedgeError(f"{path} takes {fixed} images, but {stage}.size_hw is {size_hw}.")
        try:
            self.runner = Runner(self.model)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise ActedgeError(f"ONNX Runtime cannot load {path}: {error}") from error

    def run(self, images: Tensor) -> list[Tensor]:
        outputs = self.runner({self.input.name: images.numpy()})
        return [torch.from_numpy(array) for array in outputs.values()]

    def refuse(self, outputs: Sequence[Tensor], convention: str, wanted: str) -> NoReturn:
        found = ", ".join(str(list(output.shape)) for output in outputs)
        raise ActedgeError(
            f'{self.path} gives {found}, but the "{convention}" convention needs {wanted}.'
        )


class OnnxExportable(Exportable):
    """`choose_head` sees the file's outputs, and knows their convention."""

    def __init__(
        self,
        file: OnnxFile,
        normalisation: Normalisation,
        choose_head: Callable[[Sequence[Tensor]], HeadChoice],
    ) -> None:
        self.architecture = "ONNX"
        self._file = file
        self._before = _AsFileTakesIt(file, normalisation)
        self._example = torch.zeros(1, *file.size_hw, 3, dtype=torch.uint8)
        self._example_outputs = file.run(self._before(self._example))
        self._used, head = choose_head(self._example_outputs)
        self._after = _InFloat(head)
        self._names = head.names

    def reference(self, samples: NDArray[Any]) -> Outputs:
        def untouched(images: Tensor) -> Any:
            outputs = self._file.run(self._before(images))
            return self._after(*(outputs[index] for index in self._used))

        return run_one_by_one(untouched, samples, self._names)

    def graphs(self, target: Target | None) -> StageGraphs:
        file = self._file
        network = compose.add_prefix(_at_opset(file.model, file.path), "network/")
        used = {network.graph.output[i].name: self._example_outputs[i] for i in self._used}
        taken = {f"output{i}": tensor for i, tensor in enumerate(used.values())}
        before = self._trace(self._before, {INPUT: self._example}, ["prepared"], "before/")
        after = self._trace(self._after, taken, self._names, "decode/")
        links = [("prepared", f"network/{file.input.name}"), *zip(used, taken, strict=True)]
        joins = [helper.make_node("Identity", [source], [sink]) for source, sink in links]
        graph = helper.make_graph(
            [*before.graph.node, joins[0], *network.graph.node, *joins[1:], *after.graph.node],
            "main_graph",
            before.graph.input,
            after.graph.output,
            [t for part in (before, network, after) for t in part.graph.initializer],
        )
        joined = helper.make_model(
            graph, opset_imports=network.opset_import, ir_version=before.ir_version
        )
        return StageGraphs(simplify(joined))

    def _trace(
        self, module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], prefix: str
    ) -> ModelProto:
        axes = batch_axes(*inputs, *outputs) if self._file.batches else None
        graph = trace_raw(module, inputs, outputs, axes)
        return compose.add_prefix(graph, prefix, rename_inputs=False, rename_outputs=False)


class _AsFileTakesIt(nn.Module):
    def __init__(self, file: OnnxFile, normalisation: Normalisation) -> None:
        super().__init__()
        self.normalise = Normalise(normalisation)
        self._channels_last = file.channels_last
        element = helper.tensor_dtype_to_np_dtype(file.input.type.tensor_type.elem_type)
        self._dtype = getattr(torch, element.name)

    def forward(self, images: Tensor) -> Tensor:
        x: Tensor = self.normalise(images)
        return (x.permute(0, 2, 3, 1) if self._channels_last else x).to(self._dtype)


class _InFloat(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, *outputs: Tensor) -> Any:
        return self.head(*(output.float() for output in outputs))


def _load(path: Path) -> ModelProto:
    try:
        model = onnx.load(path)
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf's DecodeError, or the checker's ValidationError.
        cause = str(error).splitlines()[0]
        raise ActedgeError(f"{path} is not a valid ONNX file: {cause}") from error
    if any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.graph.node):
        raise ActedgeError(f"{path} is already quantised. Give the FP32 file that it came from.")
    return model


def _at_opset(model: ModelProto, path: Path) -> ModelProto:
    try:
        return version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ActedgeError(
            f"{path} cannot be converted to opset {OPSET}, the highest that TensorRT 8.6 reads "
            f"({error}). Export it with opset {OPSET}."
        ) from error
