"""Where Q/DQ pairs go: which layers TensorRT runs well in INT8, and which tensors they quantise."""

from __future__ import annotations

from onnx import NodeProto

from ..graph import CONVOLUTIONS, Network, attribute, reach

# Below this many channels, padding to the tensor cores' width eats what INT8 would gain. NVIDIA's
# Model Optimizer draws its line in the same place.
_NARROW = 16
_INT8_CHANNEL_BLOCK = 32
_MERGED_LAYERS = 4


def quantisable_layers(network: Network) -> dict[str, list[str]]:
    """Each layer that is worth running in INT8, with the activations that it needs quantised."""
    layers = {}
    for node in network:
        if _is_worthwhile(network, node):
            add = residual_add(network, node)
            skips = [] if add is None else [skip_input(node, add)]
            layers[node.name] = [node.input[0], *skips]
    return layers


def residual_add(network: Network, layer: NodeProto) -> NodeProto | None:
    """The Add that joins a convolution's output to another activation of the same shape."""
    add = network.only_reader(layer.output[0])
    if layer.op_type != "Conv" or add is None or add.op_type != "Add":
        return None
    shapes = {network.shapes.get(name) for name in add.input}
    return add if len(set(add.input) - network.constants.keys()) == 2 and len(shapes) == 1 else None


def readers_past_activation(network: Network, node: NodeProto) -> list[NodeProto]:
    """The nodes that read a node's output, as it is or rectified."""
    fused = reach([node], network.after, lambda step: step.op_type in ("Relu", "Clip"))
    return [reader for step in fused.values() for reader in network.after(step)]


def skip_input(layer: NodeProto, add: NodeProto) -> str:
    return str(next(name for name in add.input if name != layer.output[0]))


def output_axis(layer: NodeProto) -> int:
    """The axis of a layer's weights that runs over its output channels."""
    if layer.op_type == "Gemm":
        return 0 if attribute(layer, "transB") else 1
    return 0 if layer.op_type == "Conv" else 1


def is_depthwise(layer: NodeProto, weight_shape: tuple[int, ...]) -> bool:
    groups = attribute(layer, "group", 1)
    return bool(layer.op_type == "Conv" and groups > 1 and weight_shape[:2] == (groups, 1))


def feeds_silu(network: Network, layer: NodeProto) -> bool:
    tensor = layer.output[0]
    return any(
        product.op_type == "Mul" and tensor in product.input
        for gate in network.readers(tensor)
        if gate.op_type == "Sigmoid"
        for product in network.after(gate)
    )


def _is_worthwhile(network: Network, node: NodeProto) -> bool:
    if node.op_type not in CONVOLUTIONS | {"MatMul", "Gemm"}:
        return False
    if not network.activations(node.input[:1]) or node.input[1] not in network.constants:
        return False
    shape = network.shapes[node.input[1]]
    if node.op_type in CONVOLUTIONS:
        return _is_worthwhile_convolution(network, node, shape)
    # A single row for each sample, as in a classifier, is too little work to repay a quantisation.
    is_one_row = set(network.shapes.get(node.input[0], (-1, -1))[:-1]) <= {1}
    return is_worthwhile_matrix(shape) and not is_one_row


def is_worthwhile_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and all(size >= _NARROW and size % 8 == 0 for size in shape)


def _is_worthwhile_convolution(network: Network, node: NodeProto, shape: tuple[int, ...]) -> bool:
    groups = attribute(node, "group", 1)
    if node.op_type != "Conv":
        return groups == 1 and is_worthwhile_kernel((shape[1], shape[0], *shape[2:]), 1)
    # TensorRT 8 has no INT8 kernel for depthwise + SiLU (NVIDIA/TensorRT#3385).
    lacks_kernel = is_depthwise(node, shape) and feeds_silu(network, node)
    return is_worthwhile_kernel(shape, groups) and not lacks_kernel


def is_worthwhile_kernel(shape: tuple[int, ...], groups: int) -> bool:
    """For a convolution's weights, as [outputs, inputs of a group, ...]."""
    is_3d = len(shape) > 4
    if groups > 1 and shape[:2] == (groups, 1):
        return not is_3d
    widths = (shape[0] // groups, shape[1])
    if 1 < groups <= _MERGED_LAYERS and min(widths) >= _NARROW:
        # A few layers side by side, as the rewrites merge them. Each would be worthwhile alone.
        return all(size % 8 == 0 for size in widths)
    if groups > 1:
        # Narrow groups are legal in multiples of 4, but no faster than in FP16
        # (NVIDIA/TensorRT#1198, #4529).
        return all(size % _INT8_CHANNEL_BLOCK == 0 for size in widths)
    outputs, inputs = widths
    if min(outputs, inputs) >= _NARROW:
        return True
    # A Q/DQ Conv3D on three channels has failed to build on TensorRT 8.
    return outputs % 8 == 0 and len(set(shape[2:])) == 1 and not (is_3d and inputs % 8)
