import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.preprocess.host import (
    crop_people,
    crop_regions,
    input_extent,
    resize_frame,
    thinned,
    thinned_axis,
)
from actedge.scenes import Scene


@pytest.mark.parametrize(("kind", "stretch"), [("plain", 1), ("udp", (192 / 191, 256 / 255))])
def test_crops_match_mmpose(test_data, kind, stretch):
    golden = np.load(test_data / "reference/pose/golden/crop.npz")
    regions = crop_regions(golden["boxes_xyxy"].astype(np.float32), (256, 192), 1.25)
    np.testing.assert_allclose(regions[:, 2:], golden["size"], atol=1e-3)
    np.testing.assert_allclose(regions[:, :2] + regions[:, 2:] / 2, golden["center"], atol=1e-3)
    regions[:, 2:] *= stretch
    crops = crop_people(golden["image"], regions, (256, 192))[:, ::4, ::4]
    # OpenCV 5 made these. Version 4 rounds positions to 1/32 pixel: 255 / 64 levels at an edge.
    tolerance = 4 if cv2.__version__.startswith("4.") else 1
    assert np.abs(crops.astype(int) - golden[f"{kind}_crop"]).max() <= tolerance


def test_nobody_gives_no_crops():
    regions = crop_regions(np.empty((0, 4), np.float32), (64, 48), 1.25)
    assert crop_people(np.zeros((9, 9, 3), np.uint8), regions, (64, 48)).shape == (0, 64, 48, 3)


def test_a_letterbox_keeps_the_aspect_and_maps_back():
    resized = resize_frame(np.full((100, 200, 3), 7, np.uint8), (64, 64), "letterbox")
    assert (resized[:32] == 7).all()
    assert (resized[32:] == 114).all()
    corner = np.array([0, 0, 1, 0.5]) * input_extent((100, 200), (64, 64), "letterbox")
    assert corner.tolist() == [0, 0, 200, 100]


def test_a_large_frame_is_antialiased():
    stripes = np.tile(np.array([0, 0, 0, 255], np.uint8)[None, :, None], (2160, 960, 3))
    assert np.abs(resize_frame(stripes, (224, 224), "bicubic")[:, 2:-2].astype(int) - 64).max() <= 2


@pytest.mark.parametrize("frame_hw", [(240, 320), (1080, 1920), (2160, 3840)])
def test_bicubic_matches_pillow_at_any_size(frame_hw):
    image = Scene(3, size_hw=frame_hw).render(1.0)
    expected = PIL.Image.fromarray(image).resize((224, 224))
    assert np.abs(resize_frame(image, (224, 224), "bicubic").astype(int) - expected).max() <= 2


@given(st.integers(1, 8192), st.integers(1, 640))
def test_thinning_takes_distinct_pixels_at_even_steps(source, size):
    pixels = thinned_axis(source, size)
    assert len(pixels) == min(source, 6 * size)
    assert pixels[0] >= 0 and pixels[-1] < source and (np.diff(pixels) > 0).all()
    centres = (np.arange(len(pixels)) + 0.5) * source / len(pixels)
    assert np.abs(pixels + 0.5 - centres).max() <= 0.52


def test_thinning_1080p_keeps_stripes_of_one_pixel_grey():
    stripes = np.zeros((1080, 1920, 3), np.uint8)
    stripes[:, ::2] = 200
    small = resize_frame(thinned(stripes, (96, 160)), (96, 160), "bicubic")
    assert np.abs(small[:, 2:-2].astype(int) - 100).max() <= 2
