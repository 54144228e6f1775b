"""Narrow versions of the product's networks, with weights that really overflow FP16."""

import numpy as np
import pytest
import torch

from actedge.calib import Plan, collect_statistics, lint, plan_int8, realise, simulate
from actedge.calib.graph import run
from actedge.export.tracing import trace
from support.networks import tiny_agcn, tiny_rtmpose
from support.onnx_graphs import relative_error
from support.yowo import tiny_yowo


def amplified(network, gain, *parts):
    chosen = [p for name, p in network.named_parameters() if any(part in name for part in parts)]
    assert chosen
    with torch.no_grad():
        for parameter in chosen:
            parameter *= gain
    return network


def rtmpose_head():
    # Its norms rescale themselves, so it takes this much for the layers before them to overflow.
    return amplified(tiny_rtmpose(), 5e4, "final_layer.weight", "mlp.1.weight"), (2, 3, 64, 48), 2


def yowo_gram():
    return amplified(tiny_yowo(), 300, "conv_bn_relu2.1.weight"), (1, 3, 16, 64, 64), 1


def agcn_similarity():
    network = amplified(tiny_agcn(), 600, "gcn.0.gcn.conv_a", "gcn.0.gcn.conv_b")
    return network, (1, 2, 16, 17, 3), 1


@pytest.mark.parametrize("build", [rtmpose_head, yowo_gram, agcn_similarity])
def test_the_plan_is_finite_where_plain_fp16_overflows(build):
    network, shape, outputs = build()
    model = trace(network, {"x": torch.zeros(shape)}, [f"y{index}" for index in range(outputs)])
    *feeds, unseen = ({"x": np.random.default_rng(s).random(shape, np.float32)} for s in range(4))
    plan = plan_int8(model, collect_statistics(model, feeds))

    plain, safe = (simulate(model, each) for each in (Plan(), plan.with_fp16(plan.int8)))
    assert max(collect_statistics(plain, [unseen]).peaks.values()) == np.inf
    assert max(collect_statistics(safe, [unseen]).peaks.values()) < np.inf
    assert relative_error(run(model, unseen), run(safe, unseen)) < 0.02
    assert len(plan.fp32) < len(model.graph.node) / 4
    for dialect in ("tensorrt", "tensorrt8"):
        assert lint(realise(model, plan, dialect).model, dialect) == []
