import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from actedge.engines.tensorrt_precision import node_outputs

NAMES = st.text(min_size=1, max_size=200)


@given(st.dictionaries(NAMES, st.lists(NAMES, max_size=3), max_size=5), st.integers(0, 20_000))
def test_it_reads_what_onnx_wrote(nodes, weights):
    graph = helper.make_graph(
        [
            helper.make_node("Odd", ["x"], outputs, name, alpha=0.5, axis=-1)
            for name, outputs in [("", ["of a node with no name"]), *nodes.items()]
        ],
        "graph",
        [],
        [],
        [numpy_helper.from_array(np.ones(weights, np.float32), "x")],
    )
    model = helper.make_model(graph, model_version=-1)
    assert node_outputs(model.SerializeToString()) == nodes
