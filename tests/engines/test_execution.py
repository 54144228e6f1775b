"""What every backend must do. Each test runs on ONNX Runtime, and on TensorRT given a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from actedge.engines import EngineError, Graph, TensorSpec
from support import tiny_graphs


def rows(count, start=0):
    return np.arange(start, start + count * 4, dtype=np.float32).reshape(count, 4)


@pytest.fixture
def affine(backend, tmp_path):
    return backend.load(tiny_graphs.affine(tmp_path))


def test_an_engine_describes_its_tensors(affine):
    float32 = np.dtype("float32")
    assert affine.inputs == {"x": TensorSpec((-1, 4), float32)}
    assert affine.outputs == {
        "y": TensorSpec((-1, 4), float32),
        "total": TensorSpec((-1,), float32),
    }


def test_results_stay_right_and_stay_the_callers_as_batches_change(affine):
    # Each size runs plainly, is captured and is replayed; and there are more than an engine keeps.
    sizes = [size for size in [*range(1, 65), 1, 64, 2] for _ in range(3)] + [1, 2, 64] * 3
    feeds = [rows(size, start) for start, size in enumerate(sizes)]
    results = [affine.run({"x": x}) for x in feeds]
    for x, result in zip(feeds, results, strict=True):
        assert_array_equal(result["y"], 2 * x + 1, strict=True)
        assert_array_equal(result["total"], x.sum(1), strict=True)
        assert result["y"].flags.writeable


@pytest.mark.parametrize("fetch", [["total"], {"y"}, ["y", "y"], []])
def test_only_the_fetched_outputs_come_back(affine, fetch):
    assert affine.run({"x": rows(2)}, fetch).keys() == set(fetch)


def test_strided_and_read_only_arrays_are_read_by_value(backend, affine):
    for x in rows(6)[::2], rows(3)[:, ::-1], rows(4).T, np.broadcast_to(rows(1), (5, 4)):
        assert_array_equal(affine.run({"x": x})["y"], 2 * x + 1)
        assert_array_equal(affine.run({"x": backend.upload(x)})["y"], 2 * x + 1)


def test_a_list_of_resident_and_host_tensors_is_joined_in_order(backend, affine):
    parts = [rows(1), rows(3, 100), rows(0), rows(2, 200)]
    feed = [backend.upload(parts[0]), parts[1], backend.upload(parts[2]), backend.upload(parts[3])]
    assert_array_equal(affine.run({"x": feed})["y"], 2 * np.concatenate(parts) + 1)


@pytest.mark.parametrize("array", [rows(3), rows(0), np.array(7, np.int32), np.ones(3, np.float16)])
def test_download_returns_a_copy_of_what_was_uploaded(backend, array):
    tensor = backend.upload(array.copy())
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    backend.download(tensor)[...] = 0
    assert_array_equal(backend.download(tensor), array, strict=True)


def test_states_are_fed_back_and_joined_across_sources(backend, affine, tmp_path):
    accumulator = backend.load(tiny_graphs.accumulator(tmp_path))
    states = [backend.upload(np.zeros((1, 4), np.float32)) for _ in range(3)]
    expected = np.zeros((3, 4), np.float32)
    history = []
    for tick in range(100):  # Nothing here waits, so the CPU may run far ahead of a GPU.
        steps = rows(3, tick)
        states = [
            accumulator.run_resident({"x": step[None], "state": state})["next"]
            for step, state in zip(steps, states, strict=True)
        ]
        expected = expected + steps
        history.append((affine.run_resident({"x": states})["y"], 2 * expected + 1))
    for tensor, wanted in history:
        assert_array_equal(backend.download(tensor), wanted)


def test_frames_of_any_size_are_uploaded_once_and_used_twice(backend, tmp_path):
    engines = [backend.load(tiny_graphs.subsample(tmp_path)) for _ in range(2)]
    random = np.random.default_rng(0)
    queued = []
    for height, width in [(48, 64), (2160, 3840), (721, 333)] * 3:
        frame = random.integers(0, 256, (1, height, width, 3), np.uint8)
        resident = backend.upload(frame)
        for engine in engines:
            small = engine.run_resident({"frame": resident})["small"]
            queued.append((small, frame[:, ::8, ::8].astype(np.float32)))
    for small, expected in queued:
        assert_array_equal(backend.download(small), expected, strict=True)


def test_a_feed_may_be_changed_as_soon_as_the_call_returns(backend, affine):
    x = rows(64)
    queued = []
    for value in range(200):
        x[:] = value
        queued.append(affine.run_resident({"x": x})["y"])
    for value, y in enumerate(queued):
        assert_array_equal(backend.download(y), 2 * value + 1)


def test_threads_share_a_backend(backend, tmp_path):
    graph = tiny_graphs.affine(tmp_path)

    def work(start):
        engine = backend.load(graph)
        for index in range(60):
            x = rows(1 + index // 4, start + index)
            assert_array_equal(engine.run({"x": backend.upload(x)})["y"], 2 * x + 1)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [0, 1000, 2000]))


def test_fp32_layers_do_not_overflow(backend, tmp_path):
    engine = backend.load(tiny_graphs.large_squares(tmp_path, backend.dialect))
    x = np.random.default_rng(0).integers(500, 1000, (8, 4, 16)).astype(np.float32)
    flat = x.reshape(8, 64).astype(np.float64)
    assert_allclose(engine.run({"x": x})["y"], flat @ flat.T * 2**-19, rtol=2e-3)


@pytest.mark.parametrize("operator", ["Conv", "MatMul"])
def test_int8_sums_are_exact_at_the_ends_of_the_range(backend, tmp_path, operator):
    """Such products saturate the 16-bit sums of the fastest AVX2 kernels."""
    random = np.random.default_rng(0)
    weights = random.integers(100, 128, (32, 32)) / 128 * np.resize([1, -1], (32, 1))
    x = random.integers(100, 128, (16, 32)) / 128
    expected = np.rint(x @ weights.T * 4) / 4
    if operator == "Conv":
        x, expected = x.T.reshape(1, 32, 4, 4), expected.T.reshape(1, 32, 4, 4)
    engine = backend.load(tiny_graphs.quantised(tmp_path, operator, weights))
    assert_array_equal(engine.run({"x": x.astype(np.float32)})["y"], expected)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"affine.onnx was given the inputs \[\], but takes \['x'\]"),
        ({"x": rows(1), "z": rows(1)}, r"given the inputs \['x', 'z'\], but takes \['x'\]"),
        ({"x": np.zeros((1, 4))}, "'x' of affine.onnx got float64; expected float32"),
        ({"x": rows(2)[:, :3]}, r"'x' .* got shape \[2, 3\]; expected \[any, 4\]"),
        ({"x": rows(1)[0]}, r"got shape \[4\]; expected \[any, 4\]"),
        ({"x": rows(65)}, r"got shape \[65, 4\]; expected from \[1, 4\] to \[64, 4\]"),
        ({"x": rows(0)}, r"got shape \[0, 4\]; expected from \[1, 4\]"),
        ({"x": [rows(64), rows(1)]}, r"got shape \[65, 4\]"),
        ({"x": [rows(1), rows(1)[:, :3]]}, r"got shapes \[1, 4\] and \[1, 3\]"),
        ({"x": []}, "got an empty list"),
        ({"x": [1.0, 2.0]}, "got a float; expected an array of float32"),
    ],
)
def test_a_wrong_feed_is_named_and_does_no_harm(affine, feeds, message):
    for call in affine.run, affine.run_resident:
        with pytest.raises(EngineError, match=message):
            call(feeds)
    assert_array_equal(affine.run({"x": rows(2)})["y"], 2 * rows(2) + 1)


def test_an_unknown_output_is_named(affine):
    with pytest.raises(EngineError, match=r"no output 'z'. Its outputs are \['total', 'y'\]"):
        affine.run({"x": rows(1)}, ["z"])


def test_batches_that_disagree_are_refused(backend, tmp_path):
    engine = backend.load(tiny_graphs.pairwise(tmp_path))
    with pytest.raises(EngineError, match=r"on 'a' of shape \[2, 4\], 'b' of shape \[3, 4\]"):
        engine.run({"a": rows(2), "b": rows(3)})
    assert_array_equal(engine.run({"b": rows(3, 9), "a": rows(3)})["y"][:, 4:], rows(3, 9))


@pytest.mark.parametrize("content", [None, b"", b"not a graph"])
def test_a_file_that_is_no_graph_is_named(backend, tmp_path, content):
    path = tmp_path / "broken.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(EngineError, match=r"broken\.onnx"):
        backend.load(Graph(path, "0" * 64))


def test_an_unknown_operator_is_named(backend, tmp_path):
    text = "(float[1] x) => (float[1] y) { y = Imaginary(x) }"
    with pytest.raises(EngineError, match=r"(?s)odd\.onnx.*Imaginary"):
        backend.load(tiny_graphs.make_graph(tmp_path / "odd.onnx", text))


def test_a_discarded_graph_still_runs_and_loads_again(backend, affine, tmp_path):
    graph = tiny_graphs.affine(tmp_path)
    backend.discard(graph)
    for engine in affine, backend.load(graph):
        assert_array_equal(engine.run({"x": rows(1)})["y"], 2 * rows(1) + 1)


def test_the_fingerprint_names_the_device(backend):
    assert backend.device in backend.fingerprint


def test_a_closed_backend_refuses_to_run(backend, affine):
    backend.close()
    backend.close()
    with pytest.raises(EngineError, match="closed"):
        affine.run({"x": rows(1)})
