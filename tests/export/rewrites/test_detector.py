"""History and trunk together against the network that they came from."""

import io
from functools import cache

import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from actedge.export.rewrites.yowo.detector import rewrite_detector
from support.synthetic import relative_error, uniform
from support.yowo import golden_case, golden_network, tiny_yowo, tiny_yowov2

STYLES = ["v1", "nano", "tiny", "large"]
TARGETS = [None, "cpu", "gpu"]
TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@cache
def narrow(style):
    return tiny_yowo() if style == "v1" else tiny_yowov2(style=style)


def video(style, frames, size_hw, batch=1, seed=0):
    return uniform((batch, 3, frames, *size_hw), seed) * (1 if style == "v1" else 255)


def stale_state(history):
    return [uniform(shape, seed=9) * 2000 - 1000 for shape in history.state_shapes]


def push(history, state, clip):
    for frame in clip.unbind(2):
        state = history(frame, *state)
    return state


def trunk_inputs(history, clips):
    states = [push(history, stale_state(history), clip[None]) for clip in clips]
    return [torch.cat(parts) for parts in zip(*states, strict=True)][: history.trunk_inputs]


def assert_equal_on_clips(style, target, frames, size_hw, batch):
    clips = video(style, frames, size_hw, batch)
    history, trunk = rewrite_detector(narrow(style), frames, size_hw, target)
    assert relative_error(trunk(*trunk_inputs(history, clips)), narrow(style)(clips)) < TOLERANCE


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    ("style", "frames"), [("v1", 8), ("v1", 32), ("nano", 16), ("tiny", 32), ("large", 16)]
)
def test_published_clip_lengths(style, target, frames):
    assert_equal_on_clips(style, target, frames, (32, 64), batch=2)


@settings(max_examples=8)
@given(
    st.sampled_from(STYLES),
    st.sampled_from(TARGETS[1:]),
    st.integers(1, 40),
    st.sampled_from([(32, 32), (96, 32), (32, 160)]),
    st.integers(1, 3),
)
def test_odd_lengths_sizes_and_batches(style, target, frames, size_hw, batch):
    assert_equal_on_clips(style, target, frames, size_hw, batch)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("style", ["v1", "nano"])
def test_first_frames_a_long_run_and_a_reset(style, target):
    frames, size_hw = 8, (32, 32)
    history, trunk = rewrite_detector(narrow(style), frames, size_hw, target)
    state = [torch.zeros(shape) for shape in history.state_shapes]
    for seed, length in enumerate([100, 12]):
        source = video(style, length, size_hw, seed=seed)
        state = push(history, state, source[:, :, [0] * (frames - 1)])
        inputs, clips = [], []
        for tick in range(length):
            state = history(source[:, :, tick], *state)
            if tick < 10 or tick >= length - 3:
                inputs.append(state[: history.trunk_inputs])
                clips.append(source[:, :, torch.arange(tick - frames + 1, tick + 1).clamp(min=0)])
        assert tuple(tuple(tensor.shape) for tensor in state) == history.state_shapes
        actual = trunk(*map(torch.cat, zip(*inputs, strict=True)))
        assert relative_error(actual, narrow(style)(torch.cat(clips))) < TOLERANCE


@pytest.mark.parametrize("make", [tiny_yowo, tiny_yowov2])
def test_the_network_is_neither_changed_nor_shared(make):
    network = make().train()
    before = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    for module in rewrite_detector(network, 8, (32, 32), "cpu"):
        for tensor in module.state_dict().values():
            tensor.zero_()
    assert all(module.training for module in network.modules())
    torch.testing.assert_close(dict(network.state_dict()), before, rtol=0, atol=0)


def exported(module, inputs, dynamic_batch):
    names, file = [f"input{i}" for i in range(len(inputs))], io.BytesIO()
    torch.onnx.export(
        module,
        tuple(inputs),
        file,
        dynamo=False,
        opset_version=17,
        input_names=names,
        dynamic_axes={name: {0: "batch"} for name in names} if dynamic_batch else None,
    )
    graph = onnx.load_from_string(file.getvalue()).graph
    assert [value.name for value in graph.input] == names
    assert not {"If", "Loop"} & {node.op_type for node in graph.node}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.getvalue(), options)

    def run(*tensors):
        feed = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, feed)]

    return run


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("style", ["v1", "nano"])
def test_onnx_graphs_agree_at_another_batch_size(style, target):
    clips = video(style, 16, (32, 64), batch=3)
    history, trunk = rewrite_detector(narrow(style), 16, (32, 64), target)
    state = stale_state(history)
    run_history = exported(history, [clips[:1, :, 0], *state], dynamic_batch=False)
    run_history.state_shapes, run_history.trunk_inputs = history.state_shapes, history.trunk_inputs
    run_trunk = exported(trunk, state[: history.trunk_inputs], dynamic_batch=True)
    (actual,) = run_trunk(*trunk_inputs(run_history, clips))
    assert relative_error(actual, narrow(style)(clips)) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    "variant",
    ["v2_nano_ucf24", "v2_tiny_ucf24", "v2_medium_ucf24", "v2_large_ucf24", "v1_resnext101_ucf24"],
)
def test_full_size_networks_give_the_golden_outputs(test_data, variant, target):
    golden, network = golden_case(test_data, variant), golden_network(test_data, variant)
    for case in ("t8", "t16", "t32"):
        clips = uniform(golden[f"{case}_input_shape"]) * float(golden["input_scale"])
        history, trunk = rewrite_detector(network, clips.shape[2], clips.shape[3:], target)
        error = relative_error(trunk(*trunk_inputs(history, clips)), golden[f"{case}_out"])
        assert error <= (1e-3 if variant == "v2_large_ucf24" else 1e-4), case
