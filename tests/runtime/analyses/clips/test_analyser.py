import tracemalloc
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.engines import TensorSpec
from actedge.runtime.analyses.clips.analyser import ClipAnalyser
from actedge.runtime.analyses.contract import Analysis, Framing
from actedge.runtime.bundle.model import FunctionEngine, Model

LABELS = ["red", "green", "blue"]


def votes(clips):
    """A network that gives each colour its share of the clip."""
    return clips.mean((1, 2, 3))


def analyser(stride=8, threshold=0.0, batch=1, live=False):
    settings = {"stride": stride, "threshold": threshold}
    framing = Framing(size_hw=(16, 16))
    analysis = Analysis(rate_hz=25, framing=framing, labels=LABELS, context_s=1, settings=settings)
    inputs = {"input": TensorSpec((-1, 16, 1, 1, 3), np.dtype(np.uint8))}
    engine = FunctionEngine(lambda feeds: {"scores": votes(feeds["input"])}, inputs)
    return ClipAnalyser(analysis, {"clips": Model(None, engine, max_batch=batch)}, live)


def frames_of(colours):
    return np.eye(3, dtype=np.uint8)[colours][:, None, None]


def plainly(frames, stride, threshold):
    """Each tick takes the label of the clip whose middle is nearest, the later one of two."""
    starts = np.arange(0, max(len(frames) - 16, 0) + 1, stride)
    scores = votes(frames[np.minimum(starts[:, None] + np.arange(16), len(frames) - 1)])
    owners = [np.abs(starts + 7.5 - tick - 0.25).argmin() for tick in range(len(frames))]
    labels = [LABELS[row.argmax()] if row.max() >= threshold else None for row in scores]
    for label, run in groupby(range(len(frames)), lambda tick: labels[owners[tick]]):
        ticks = list(run)
        if label:
            score = scores[sorted({owners[tick] for tick in ticks})].max(1).mean()
            yield label, pytest.approx(score), ticks[0], ticks[-1]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 25)), min_size=1, max_size=6),
    st.integers(1, 16),
    st.sampled_from([0, 0.7]),
    st.integers(1, 4),
)
def test_consecutive_clips_of_one_label_make_one_segment(runs, stride, threshold, batch):
    frames = frames_of([colour for colour, length in runs for _ in range(length)])
    following, spans = analyser(stride, threshold, batch), []
    for frame in [*frames, None]:
        oldest = following.oldest_tick
        new = following.finish() if frame is None else following.add(frame)
        assert all((s.start_tick if s.end_tick is None else s.end_tick) >= oldest for s in new)
        spans += new
    expected = list(plainly(frames, stride, threshold))
    assert [(s.label, s.score, s.start_tick, s.end_tick) for s in spans[1::2]] == expected
    assert [(s.label, s.start_tick, s.end_tick) for s in spans[::2]] == [
        (label, start, None) for label, _, start, _ in expected
    ]


def test_a_camera_hears_of_a_start_with_the_first_clip():
    following = analyser(batch=8, live=True)
    assert [len(following.add(frame)) for frame in frames_of([0] * 16)] == [0] * 15 + [1]


def test_an_endless_source_takes_bounded_memory():
    following, sizes = analyser(), []
    tracemalloc.start()
    for ticks in (500, 4000):
        for tick in range(ticks):
            following.add(frames_of([tick // 40 % 3])[0])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000
    assert following.oldest_tick > 4400
