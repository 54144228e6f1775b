import msgspec
import numpy as np
import pytest

from actedge.calib import Plan, Repair, collect_statistics, plan_int8, simulate
from actedge.calib.graph import Network, run
from actedge.calib.repair.sensitivity import layer_sensitivity
from actedge.common.errors import ActedgeError
from actedge.common.progress import no_progress
from support.onnx_graphs import Sketch, relative_error, residual_network


def within(budget):
    return lambda reference, outputs: max(map(relative_error, reference, outputs)) / budget


def repair(*arguments, **options):
    return Repair(*arguments, **options).within()


def calibrated():
    g, model = residual_network()
    statistics = collect_statistics(model, g.feeds())
    return g, model, statistics, plan_int8(model, statistics)


def with_wrong_scale(plan, layer):
    wrong = {tensor: scale * 40 for tensor, scale in plan.int8[layer].items()}
    return msgspec.structs.replace(plan, int8=plan.int8 | {layer: wrong})


def test_a_plan_within_budget_is_returned_after_one_check():
    g, model, statistics, plan = calibrated()
    tasks = set()
    result = repair(
        model, plan, statistics, g.feeds(2), within(0.1), progress=lambda t, *_: tasks.add(t)
    )
    assert result == (model, plan, ())
    assert tasks == {"checking plan 1"}


@pytest.mark.parametrize("layer", ["stem", "a2", "head"])
def test_a_wrong_scale_costs_only_its_own_layer(layer):
    g, model, statistics, plan = calibrated()
    result = repair(model, with_wrong_scale(plan, layer), statistics, g.feeds(2), within(0.05))
    assert result.plan == plan.with_fp16([layer])
    worst = max(result.sensitivity, key=lambda item: item.error)
    assert (worst.layer, worst.tried, worst.precision) == (layer, "int8", "fp16")


def test_an_overflow_that_the_plan_missed_is_found_and_int8_is_kept_elsewhere():
    g = Sketch(16, 4, 4)
    x = g.Relu(g.conv(g.conv("x", name="first"), gain=1e5, name="wild"), name="relu")
    model = g.model(g.conv(g.conv(x, gain=1e-5, name="reader"), name="last"))
    statistics = collect_statistics(model, g.feeds())
    careless = Plan(int8=plan_int8(model, statistics).int8)
    result = repair(model, careless, statistics, g.feeds(2), within(0.05))
    assert set(result.plan.fp32) == {"wild", "relu", "reader"}
    assert set(result.plan.int8) == {"first", "last"}


def test_tighter_budgets_are_met_with_fewer_int8_layers_and_end_in_fp32():
    g, model, statistics, plan = calibrated()
    feeds, counts = g.feeds(2, seed=5), []
    for budget in (0.1, 0.01, 0.002, 1e-9):
        result = repair(model, plan, statistics, feeds, within(budget), g.feeds())
        simulated = simulate(result.model, result.plan)
        assert all(relative_error(run(model, f), run(simulated, f)) <= budget for f in feeds)
        counts.append(len(result.plan.int8))
    assert len(plan.int8) == counts[0] > counts[1] > counts[2] == 0
    assert result.model is model
    assert set(result.plan.fp32) == {node.name for node in model.graph.node}


def test_asking_again_repeats_no_work_and_gives_what_a_fresh_search_would():
    g, model, statistics, plan = calibrated()
    arguments, tasks = (model, plan, statistics, g.feeds(2, seed=5), within(0.1), g.feeds()), []
    search = Repair(*arguments, lambda task, *_: tasks.append(task))
    search.within(1)
    tasks.clear()
    assert search.within(0.1) == Repair(*arguments).within(0.1)
    assert {task.rpartition(" ")[0] for task in tasks} == {"checking plan"}


def test_a_harm_that_is_never_a_number_still_ends():
    g, model, statistics, plan = calibrated()
    result = repair(model, plan, statistics, g.feeds(1), lambda *_: np.nan)
    assert len(result.plan.fp32) == len(model.graph.node)


def test_no_samples_is_an_error_and_not_a_pass():
    _, model, statistics, plan = calibrated()
    with pytest.raises(ActedgeError, match="no samples"):
        repair(model, plan, statistics, [], within(1))


def test_a_switch_measures_what_a_session_of_its_own_would():
    g = Sketch(16, 4, 4)
    model = g.model(g.conv(g.conv("x", name="first"), name="y"))
    (feed,) = g.feeds(1)
    plan = plan_int8(model, collect_statistics(model, [feed]))
    exact = run(model, feed)["y"]
    for item in layer_sensitivity(Network(model), Network(model), plan, [feed], no_progress):
        alone = plan.with_fp32(set(plan.int8) - {item.layer}, "test")
        noise = np.square(run(simulate(model, alone), feed)["y"] - exact).mean()
        assert item.error == pytest.approx(noise / exact.var(), rel=1e-3)
        assert item.multiply_adds == 16 * 16 * 16
