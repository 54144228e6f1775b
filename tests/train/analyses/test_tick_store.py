import numpy as np
import pytest

from actedge.runtime.analyses.contract import Analysis, Framing
from actedge.runtime.video import write_video
from actedge.train.analyses.tick_store import TickStore

ANALYSIS = Analysis(rate_hz=10, framing=Framing(size_hw=(144, 144)), context_s=1)


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_exact_and_compressed_frames_share_a_folder(tmp_path, order):
    noise = np.random.default_rng(0).integers(0, 256, (2, 144, 144, 3), np.uint8)
    write_video(video := tmp_path / "v.mp4", noise, 10)
    stores = {exact: TickStore([video], ANALYSIS, tmp_path, exact) for exact in order}
    assert stores[True].paths[0].stat().st_size == noise.size
    assert stores[False].paths[0].stat().st_size < noise.size
    assert stores[True].frames(0, [0, 1]).shape == stores[False].frames(0, [0, 1]).shape
