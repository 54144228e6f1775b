from fractions import Fraction

import av
import numpy as np
import pytest


def numbered(index, size_hw=(48, 64)):
    """Grey that gives the frame's number, above noise that keeps the file from being tiny."""
    image = np.full((*size_hw, 3), 4 * index, np.uint8)
    image[32:] = np.random.default_rng(index).integers(0, 256, image[32:].shape)
    return image


@pytest.fixture
def number_of():
    """FFmpeg's colour conversion rounds down, by up to 2 levels."""
    return lambda frame: round((frame.image[:16].mean() + 1) / 4)


@pytest.fixture
def make_video(tmp_path):
    """Encode with PyAV alone, so that the reader is not tested against our own writer."""

    def make(name, images=60, codec="libx264", pix_fmt="yuv420p", prepare=None, muxer=None, **tags):
        if isinstance(images, int):
            images = [numbered(index) for index in range(images)]
        options = {"g": "10", "bf": "2", "x264-params": "b-adapt=0:scenecut=0"}
        with av.open(f"file:{tmp_path / name}", "w", container_options=muxer or {}) as container:
            stream = container.add_stream(codec, 10, options if codec == "libx264" else {})
            stream.height, stream.width = images[0].shape[:2]
            stream.pix_fmt = pix_fmt
            if prepare:
                prepare(stream)
            for index, image in enumerate(images):
                picture = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
                    format=pix_fmt, **tags
                )
                picture.pts, picture.time_base = index, Fraction(1, 10)
                container.mux(stream.encode(picture))
            container.mux(stream.encode(None))
        return tmp_path / name

    return make
