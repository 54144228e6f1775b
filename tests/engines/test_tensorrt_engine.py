"""What only the GPU backend promises."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from actedge.engines import EngineError, open_backend
from actedge.engines.cache import write_checked
from support import tiny_graphs

pytestmark = pytest.mark.gpu

X = np.ones((2, 4), np.float32)


def test_auto_takes_the_gpu(open_gpu):
    backend = open_backend()
    backend.close()
    assert backend.name == "tensorrt"


def test_the_steady_state_allocates_nothing_and_replays_cuda_graphs(open_gpu, tmp_path, caplog):
    backend = open_gpu()
    engine = backend.load(tiny_graphs.affine(tmp_path))

    def allocated_after(ticks):
        for tick in range(ticks):
            x = backend.upload(np.ones((1 + tick % 8, 4), np.float32))
            engine.run({"x": engine.run_resident({"x": x})["y"]})
        pools = backend.memory.on_device, backend.memory.for_uploads, backend.memory.for_downloads
        return [pool.allocated for pool in pools]

    assert allocated_after(24) == allocated_after(200)
    assert "slower" not in caplog.text


def test_a_small_frame_does_not_pay_for_the_largest(open_gpu, tmp_path):
    backend = open_gpu()
    engine = backend.load(tiny_graphs.subsample(tmp_path))
    engine.run({"frame": np.zeros((1, 48, 64, 3), np.uint8)})
    scratch = backend.memory.scratch.at_least(0).size if backend.dialect == "tensorrt8" else 0
    assert backend.memory.on_device.allocated - scratch < 2160 * 3840 * 3


def test_a_cached_plan_is_reused_and_a_stale_one_rebuilt(open_gpu, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ACTEDGE_CACHE", str(tmp_path))
    caplog.set_level(logging.INFO)
    graph = tiny_graphs.affine(tmp_path)

    def builds_so_far():
        backend = open_gpu()
        assert_array_equal(backend.load(graph).run({"x": X})["y"], 2 * X + 1)
        backend.close()
        return caplog.text.count("may take minutes")

    assert [builds_so_far(), builds_so_far()] == [1, 1]
    assert [*tmp_path.rglob("*.timings"), *tmp_path.rglob("*.kernels")]
    (plan,) = tmp_path.rglob("*.plan")
    write_checked(plan, bytes(4096))
    assert builds_so_far() == 2


def test_a_tensor_of_another_backend_is_refused(open_gpu, tmp_path):
    foreign = open_gpu().upload(X)
    with pytest.raises(EngineError, match="another backend"):
        open_gpu().load(tiny_graphs.affine(tmp_path)).run({"x": foreign})


def test_an_output_whose_shape_depends_on_the_data_is_refused(open_gpu, tmp_path):
    text = "(float[2, 4] x) => (float[2, N] y) { at = NonZero(x) y = Cast<to = 1>(at) }"
    graph = tiny_graphs.make_graph(tmp_path / "nonzero.onnx", text)
    with pytest.raises(EngineError, match=r"nonzero\.onnx"):
        open_gpu().load(graph).run({"x": X})
