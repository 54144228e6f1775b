import os
from types import SimpleNamespace

import numpy as np
import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.analyses.contract import Analysis, Framing, ticks_of
from actedge.runtime.video import VideoFile, write_video
from actedge.train.frame_cache import TickCache

ANALYSIS = Analysis(rate_hz=10, framing=Framing(size_hw=(144, 144)), context_s=1)


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_exact_and_compressed_frames_share_a_folder(tmp_path, order):
    noise = np.random.default_rng(0).integers(0, 256, (2, 144, 144, 3), np.uint8)
    write_video(video := tmp_path / "v.mp4", noise, 10)
    stores = {exact: TickCache([video], ANALYSIS, tmp_path, exact) for exact in order}
    assert stores[True].paths[0].stat().st_size == noise.size
    assert stores[False].paths[0].stat().st_size < noise.size
    assert stores[True].frames(0, [0, 1]).shape == stores[False].frames(0, [0, 1]).shape


@pytest.mark.parametrize(("side", "grey_levels"), [(32, 0), (224, 2)])
@pytest.mark.parametrize("fps", [4, 25])
def test_it_gives_the_frames_that_the_runtime_would(tmp_path, side, grey_levels, fps):
    colours = np.linspace((250, 120, 0), (50, 120, 200), 2 * fps).astype(np.uint8)
    write_video(video := tmp_path / "v.mp4", (np.tile(c, (36, 64, 1)) for c in colours), fps)
    framing = Framing(size_hw=(side, side), scale_to=side)
    analysis = Analysis(rate_hz=10, framing=framing, context_s=1)
    times_s, frames = zip(*ticks_of(analysis, VideoFile(video)), strict=True)
    expected = np.stack([framing(frame.image) for frame in frames]).astype(int)
    for _ in ("decoded", "found again"):
        store = TickCache([video], analysis, tmp_path / "store")
        assert store.times_s[0].tolist() == list(times_s)
        assert np.abs(store.framed(0, range(len(frames))) - expected).max() <= grey_levels


def test_a_cut_file_is_decoded_again_and_a_full_disk_is_named(tmp_path, monkeypatch):
    write_video(video := tmp_path / "v.mp4", np.full((3, 36, 64, 3), 200, np.uint8), 10)
    cache = TickCache([video], ANALYSIS, tmp_path)
    frames = cache.frames(0, range(3))
    os.truncate(cache.paths[0], 150)
    assert np.array_equal(TickCache([video], ANALYSIS, tmp_path).frames(0, range(3)), frames)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    TickCache([video], ANALYSIS, tmp_path)
    with pytest.raises(ActedgeError, match="GB free"):
        TickCache([video], ANALYSIS, tmp_path / "other")
