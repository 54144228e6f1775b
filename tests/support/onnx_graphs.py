"""Small ONNX graphs with seeded weights, written node by node, and inputs for them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, shape_inference


class Sketch:
    """`sketch.Relu(x)` adds a node and returns its output, which has the node's name.

    Inputs that are not names become constants.
    """

    def __init__(self, *shape, dtype=np.float32, seed=0):
        self.random = np.random.default_rng(seed)
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nodes, self.constants = [], []

    def __getattr__(self, op_type):
        def add(*inputs, name=None, **attributes):
            name = name or f"{op_type}{len(self.nodes)}"
            names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
            self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
            return name

        return add

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, inputs=16, outputs=16, kernel=(1, 1), gain=1.0, group=1, **attributes):
        """`gain` is one number, or one for each output channel."""
        weights = self.random.normal(size=(outputs, inputs // group, *kernel))
        weights = (weights.T * gain / np.sqrt(weights[0].size)).T
        bias = self.random.normal(size=outputs) * 0.1 * gain
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
        return self.Conv(x, weights, bias, group=group, **attributes)

    def model(self, *outputs):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "sketch",
            [helper.make_tensor_value_info("x", kind, ["batch", *self.shape])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)

    def feeds(self, count=4, seed=1):
        random, shape = np.random.default_rng(seed), (2, *self.shape)
        if self.dtype == np.uint8:
            return [{"x": random.integers(0, 256, shape, np.uint8)} for _ in range(count)]
        return [{"x": random.normal(size=shape).astype(self.dtype)} for _ in range(count)]


def residual_network():
    """uint8 images, a projection and an identity block, a depthwise pair, Resize and decoding."""
    g = Sketch(12, 12, 3, dtype=np.uint8)
    x = g.Transpose(g.Cast("x", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = g.Relu(g.conv(g.Div(g.Sub(x, 128.0), 64.0), 3, 16, (3, 3), name="stem"))
    shortcut = g.conv(x, 16, 32, name="shortcut")
    y = g.conv(g.Relu(g.conv(x, kernel=(3, 3), name="a1"), name="rectified"), 16, 32, name="a2")
    x = g.Relu(g.Add(y, shortcut, name="add_a"), name="block_a")
    y = g.Clip(g.conv(x, 32, 32, (3, 3), group=32, gain=3, name="b1"), 0.0, 6.0, name="clipped")
    x = g.Relu(g.Add(g.conv(y, 32, 32, name="b2"), x, name="add_b"))
    x = g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="nearest")
    head = g.conv(x, 32, 16, name="head")
    return g, g.model(head, g.ReduceMax(g.Sigmoid(head, name="decode"), axes=[1], name="score"))


def relative_error(reference, outputs):
    """The worst over the outputs of one batch."""
    errors = [np.linalg.norm(outputs[k] - v) / np.linalg.norm(v) for k, v in reference.items()]
    return float(np.max(errors))
