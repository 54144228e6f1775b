"""Graphs that ONNX Runtime's default settings get wrong or refuse."""

import numpy as np
from numpy.testing import assert_array_equal

from actedge.engines import open_backend
from support.tiny_graphs import make_graph

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(100, 128, (16, 32)).astype(np.float32)
WEIGHTS = RANDOM.integers(100, 128, (2, 32, 32), np.int8)
CONSTANTS = {
    "a": WEIGHTS[0],
    "b": WEIGHTS[1],
    "one": np.float32(1),
    "zero": np.int8(0),
    "ones": np.ones(32, np.float32),
    "zeros": np.zeros(32, np.int8),
}


def run(folder, body):
    text = f"(float[16, 32] x) => (float[16, 32] y) {{ {body} }}"
    graph = make_graph(folder / "int8.onnx", text, CONSTANTS, precision="int8")
    return open_backend("onnxruntime", threads=1).load(graph).run({"x": X})["y"]


def test_int8_weights_that_share_a_zero_point_are_exact_and_quiet(tmp_path, capfd):
    body = """
        xq = QuantizeLinear(x, one, zero)
        xd = DequantizeLinear(xq, one, zero)
        ad = DequantizeLinear<axis = 1>(a, ones, zeros)
        bd = DequantizeLinear<axis = 1>(b, ones, zeros)
        xa = MatMul(xd, ad)
        xb = MatMul(xd, bd)
        y = Sub(xa, xb)
    """
    assert_array_equal(run(tmp_path, body), X @ WEIGHTS[0] - X @ WEIGHTS[1])
    assert capfd.readouterr() == ("", "")


def test_int8_weights_leave_a_float_input_unquantised(tmp_path):
    body = "ad = DequantizeLinear<axis = 1>(a, ones, zeros) y = MatMul(x, ad)"
    assert_array_equal(run(tmp_path, body), X @ WEIGHTS[0])
