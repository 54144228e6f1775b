import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from actedge.train.tasks.augmentation import Augmentation

seeds = st.integers(0, 2**32)
USUAL = Augmentation(flip=True, jitter=0.2, colour=1)


def noise():
    return np.random.default_rng(0).integers(0, 256, (3, 32, 48, 3), np.uint8)


@given(seeds, st.integers(0, 70), st.integers(0, 40), st.integers(8, 26), st.integers(8, 24))
def test_a_box_follows_its_pixels(seed, x, y, width, height):
    clip = np.zeros((2, 64, 96, 3), np.uint8)
    clip[:, y : y + height, x : x + width] = 255
    box = np.array([[x, y, x + width, y + height]], np.float32)
    clip, (box,) = Augmentation(True, 0.3, 0).apply(np.random.default_rng(seed), clip, box)
    rows, columns = np.nonzero(clip[-1, ..., 0] > 150)
    if not box.any():
        assert len(rows) < 0.25 * width * height / 0.4**2
        return
    assume(len(rows))
    assert np.abs(box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)).max() < 1.2


@given(seeds)
def test_every_frame_changes_alike_and_the_seed_decides_how(seed):
    still, nobody = noise()[:1].repeat(3, axis=0), np.empty((0, 4), np.float32)
    first, second = (USUAL.apply(np.random.default_rng(seed), still.copy(), nobody) for _ in "12")
    assert (first[0] == first[0][0]).all()
    assert not np.array_equal(first[0], still)
    assert np.array_equal(first[0], second[0])
    assert first[1].shape == (0, 4)


def test_with_only_flips_a_clip_is_itself_or_its_exact_mirror_image():
    seen = set()
    for seed in range(8):
        box = np.array([[4, 2, 10, 30]], np.float32)
        clip, boxes = Augmentation(True, 0, 0).apply(np.random.default_rng(seed), noise(), box)
        seen.add(tuple(boxes[0]))
        assert np.array_equal(clip, noise() if boxes[0, 0] == 4 else noise()[:, :, ::-1])
    assert seen == {(4, 2, 10, 30), (38, 2, 44, 30)}


@given(seeds)
def test_grey_stays_grey_within_the_range_of_exposure(seed):
    grey, nobody = np.full((1, 4, 4, 3), 120, np.uint8), np.empty((0, 4), np.float32)
    clip, _ = Augmentation(False, 0, 1).apply(np.random.default_rng(seed), grey, nobody)
    assert np.ptp(clip) <= 1
    assert 80 <= clip[0, 0, 0, 0] <= 180
