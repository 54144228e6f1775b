"""The graphs that resize and crop on a GPU give the pixels of FFmpeg, Pillow and OpenCV."""

import itertools
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from actedge.calib.graph import Runner
from actedge.engines import open_backend
from actedge.export.bundle.imaging import crop_graph, resize_graph
from actedge.runtime import Bundle
from actedge.runtime.bundle.manifest import DetectorStage, PoseStage
from actedge.runtime.preprocess.check import PIXEL_TOLERANCE, pixel_error
from actedge.runtime.preprocess.host import crop_people, resize_frame, thinned
from actedge.runtime.preprocess.image_ops import (
    REGION,
    RING_BYTES,
    START,
    DeviceImageOps,
    FrameRing,
    HostImageOps,
    describe,
)
from actedge.runtime.preprocess.resampling import resize_filter
from actedge.runtime.video import VideoFile
from actedge.runtime.video.display import Display
from actedge.runtime.video.planes import FORMATS, RGB_COLOURS, Orientation, PlaneLayout, Planes

SIZE = (64, 90)
CROP_SIZE = (32, 24)


@cache
def ring():
    return FrameRing(open_backend("onnxruntime"))


@cache
def resizer(method):
    return Runner(resize_graph(DetectorStage(size_hw=SIZE, labels=[], resize=method))[0])


@cache
def cropper():
    return Runner(crop_graph(PoseStage(size_hw=CROP_SIZE, joints=17), (4, 32))[0])


def uploaded(planes, rows, columns):
    place = ring().write(planes.layout, open_backend("onnxruntime").stage(planes.buffers))
    return describe(planes.layout, place, rows, columns)


def resized(planes, method):
    feeds = {
        "ring": ring().tensor,
        "colours": planes.layout.colours,
        "frame": uploaded(planes, 1, START + 1),
        "weights": resize_filter(planes.layout.size_hw, SIZE, method),
    }
    return resizer(method)(feeds)["resized"][0].astype(int)


def cropped(planes, regions):
    described = uploaded(planes, len(regions), REGION.stop)
    described[:, REGION] = regions
    feeds = {"ring": ring().tensor, "colours": planes.layout.colours, "regions": described}
    return cropper()(feeds)["crops"].astype(int)


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("method", ["bicubic", "nearest", "bilinear", "letterbox"])
@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(1, 300))
@example(1081, 1920)
@example(1920, 1081)
@example(200, 4095)
@example(300, 40)
@example(384, 539)
@example(385, 541)
def test_resizing(method, height, width):
    image = noise(height, width)
    expected = resize_frame(thinned(image, SIZE) if method == "bicubic" else image, SIZE, method)
    assert np.abs(resized(Planes.of_image(image), method) - expected).max() <= 1


@pytest.mark.parametrize("frame_hw", [(1080, 1920), (1920, 1080), (2160, 3840), (200, 4095)])
def test_fewer_taps_serve_for_detail_that_the_network_can_see(frame_hw):
    image = resize_frame(noise(SIZE[0] // 2, SIZE[1] // 2), frame_hw, "bilinear")
    difference = resized(Planes.of_image(image), "bicubic") - resize_frame(image, SIZE, "bicubic")
    assert np.abs(difference).max() <= PIXEL_TOLERANCE


@given(st.integers(0, 999), st.integers(1, 5))
def test_cropping(seed, count):
    image = resize_frame(noise(15, 20), (120, 161), "bilinear")
    random = np.random.default_rng(seed)
    regions = random.uniform((10, 10, 5, 5), (60, 40, 90, 70), (count, 4)).astype("f")
    difference = cropped(Planes.of_image(image), regions) - crop_people(image, regions, CROP_SIZE)
    assert np.abs(difference).max() <= 1


def test_a_crop_is_black_outside_the_frame():
    image, regions = noise(20, 20), np.array([[-12, 4, 24, 32], [500, -90, 9, 9]], np.float32)
    expected = crop_people(image, regions, CROP_SIZE)
    np.testing.assert_array_equal(cropped(Planes.of_image(image), regions), expected)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e38])
def test_a_region_that_is_not_finite_reads_nothing_out_of_bounds(wild):
    regions = np.where(np.eye(4), wild, 5).astype("f")
    assert not cropped(Planes.of_image(noise(20, 20)), regions)[:, 1:, 1:].any()


def whole(planes):
    """A small frame, pixel for pixel."""
    height, width = planes.layout.size_hw
    return cropped(planes, np.array([[0, 0, *CROP_SIZE[::-1]]], "f"))[0, :height, :width]


@pytest.mark.parametrize("pixel_format", FORMATS)
@pytest.mark.parametrize("turn", list(itertools.product([False, True], repeat=3)))
def test_every_sample_is_found_in_every_format_and_orientation(pixel_format, turn):
    channels, orientation, (height, width) = FORMATS[pixel_format], Orientation(*turn), (19, 21)
    layout = PlaneLayout(channels, (height, width), orientation, RGB_COLOURS)
    random = np.random.default_rng(0)
    buffers = [random.integers(0, 256, shape, np.uint8) for shape in layout.shapes]
    y, x = np.mgrid[:height, :width]
    samples = [buffers[c.plane][y // c.down, x // c.across * c.step + c.first] for c in channels]
    image = np.stack(samples, axis=-1)
    image = image.swapaxes(0, 1) if orientation.transposed else image
    image = image[:: -1 if orientation.mirrored_y else 1, :: -1 if orientation.mirrored_x else 1]
    np.testing.assert_array_equal(whole(Planes(buffers, layout)), image)


@pytest.mark.parametrize("pixel_format", FORMATS)
@pytest.mark.parametrize(("colorspace", "colour_range"), [(2, 0), (1, 1), (1, 2), (6, 2), (9, 1)])
def test_colours_are_those_of_the_host(pixel_format, colorspace, colour_range):
    picture = av.VideoFrame.from_ndarray(noise(*CROP_SIZE), "rgb24").reformat(format=pixel_format)
    picture.colorspace, picture.color_range = colorspace, colour_range
    display = Display(picture, None)
    difference = np.abs(whole(display.planes(picture)) - display.show(picture))
    assert difference.max() <= 1
    assert difference.mean() < 0.05


@pytest.fixture(scope="module")
def pixels(starter_bundle):
    bundle = Bundle(starter_bundle)
    return bundle.manifest, DeviceImageOps(bundle, open_backend("onnxruntime"))


def test_a_bundle_s_own_graphs_pass_the_device_s_self_check(pixels):
    assert pixel_error(*pixels) <= PIXEL_TOLERANCE


def test_a_frame_that_later_ones_have_overwritten_is_uploaded_again(pixels):
    _, device = pixels
    regions = np.array([[0, 0, 96, 96]], "f")
    images = [np.full((2000, 3000, 3), grey, np.uint8) for grey in range(10, 100, 10)]
    assert sum(image.nbytes for image in images) > 2 * RING_BYTES
    views = [device.prepare(image) for image in images]
    for order in [range(9), [8, 7, 6, 5, 0, 4, 8, 1, 1, 6]]:
        for index in order:
            assert (views[index].crops(regions) == images[index][0, 0]).all()


def test_a_frame_too_large_for_the_ring_is_resized_on_the_host(pixels):
    manifest, device = pixels
    image = resize_frame(noise(9, 9), (4800, 4800), "bilinear")
    assert image.nbytes > RING_BYTES
    expected = HostImageOps(manifest).prepare(image).resized()
    np.testing.assert_array_equal(device.prepare(image).resized(), expected)


def test_real_videos_give_the_host_s_pixels_from_their_planes(pixels, test_data):
    manifest, device = pixels
    host, read_as_planes = HostImageOps(manifest), set()
    for path in sorted((test_data / "data/videos").glob("*/*")):
        frame = next(iter(VideoFile(path)))
        picture = device.picture(frame)
        if isinstance(picture, Planes):
            read_as_planes.add("upright" if frame.size_hw[0] > frame.size_hw[1] else "landscape")
        regions = np.array([[4, 4, *np.subtract(frame.size_hw[::-1], 8)]], "f")
        ours, theirs = device.prepare(picture), host.prepare(frame.image)
        for made, expected in [
            (ours.resized(), theirs.resized()),
            (ours.crops(regions), theirs.crops(regions)),
        ]:
            assert np.abs(made.astype(int) - expected).mean() < 0.6, path.name
        assert np.mean(ours.resized() != theirs.resized()) < 0.001, path.name
    assert read_as_planes == {"upright", "landscape"}
