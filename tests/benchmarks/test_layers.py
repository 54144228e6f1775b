import json

import pytest

from benchmarks.tasks.layers import LayerCount, read_layers


@pytest.mark.parametrize(
    ("kind", "tensor", "int8"),
    [
        ("CaskConvolution", {"Format/Datatype": "Thirty-two wide channel vectorized Int8"}, 1),
        ("CaskConvolution", {"Format/Datatype": "Channel major FP16 format"}, 0),
        ("CaskConvolution", {"Format/Datatype": "Row major linear UInt8 format"}, 0),
        ("Reformat", {"Format/Datatype": "Row major Int8 format"}, 0),
        ("gemm", {"Datatype": "Int8"}, 1),
        ("gemm", {"Name": "int8", "Datatype": "Half"}, 0),
    ],
)
def test_only_products_of_int8_count_as_int8_kernels(kind, tensor, int8):
    layers = [{"LayerType": kind, "Inputs": [tensor]}, {"LayerType": "Constant"}]
    assert read_layers(json.dumps({"Layers": layers})) == LayerCount(2, int8)
