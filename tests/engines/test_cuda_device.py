"""The real cuda-bindings, as far as they go without a GPU."""

import pytest

from actedge.engines import EngineError


def test_a_failed_status_is_raised_with_the_call_and_its_name():
    runtime = pytest.importorskip("cuda.bindings.runtime")
    from actedge.engines.cuda_device import checked

    with pytest.raises(EngineError, match=r"CUDA failed in cudaSetDevice: cudaError\w+"):
        checked(runtime.cudaSetDevice, -1)
