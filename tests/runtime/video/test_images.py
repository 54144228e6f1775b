import numpy as np
import PIL.Image
import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.video import ArraySource, ImageSequence

BLACK = np.zeros((4, 6, 3), np.uint8)


def test_a_folder_is_read_in_natural_order_at_one_size(tmp_path):
    for number, size in [(10, (12, 8)), (2, (6, 4)), (1, (6, 4))]:
        PIL.Image.new("RGB", size, (number, 0, 0)).save(tmp_path / f"frame{number}.PNG")
    (tmp_path / "._frame1.png").write_text("resource fork")
    (tmp_path / "notes.txt").write_text("notes")
    frames = list(ImageSequence(tmp_path, 4))
    assert [(f.time_s, f.image[0, 0, 0]) for f in frames] == [(0, 1), (0.25, 2), (0.5, 10)]
    assert {f.image.shape for f in frames} == {(4, 6, 3)}


def test_a_damaged_image_repeats_the_one_before(tmp_path, caplog):
    for number in range(5):
        PIL.Image.new("L", (6, 4), number).save(tmp_path / f"{number}.png")
    for name in ("2.png", "3.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:45])
    assert [frame.image[0, 0, 0] for frame in ImageSequence(tmp_path)] == [0, 1, 1, 1, 4]
    assert len(caplog.records) == 2 and "3.png" in caplog.text


def test_a_photo_is_one_upright_frame(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("L", (6, 4)).save(tmp_path / "a.jpg", exif=exif)
    (frame,) = ImageSequence(tmp_path / "a.jpg")
    assert frame.size_hw == (6, 4) and frame.image.shape == (6, 4, 3)


def test_16_bit_grey_is_scaled(tmp_path):
    PIL.Image.fromarray(np.full((4, 6), 0x8000, np.uint16)).save(tmp_path / "a.png")
    (frame,) = ImageSequence(tmp_path)
    assert (frame.image == 128).all()


def test_bad_sequences_are_refused(tmp_path):
    with pytest.raises(ActedgeError, match="no images"):
        ImageSequence(tmp_path)
    with pytest.raises(ActedgeError, match="above 0"):
        ImageSequence(tmp_path, 0)
    (tmp_path / "a.png").write_text("text")
    with pytest.raises(ActedgeError, match=r"Cannot read the image .*a\.png"):
        ImageSequence(tmp_path)
    PIL.Image.new("L", (8193, 1)).save(tmp_path / "a.png")
    with pytest.raises(ActedgeError, match="over the limit"):
        ImageSequence(tmp_path)


def test_arrays_count_from_zero_and_survive_a_reused_buffer():
    def pairs():
        buffer = BLACK.copy()
        for step in range(3):
            buffer[:] = step
            yield 5 + step, buffer

    source = ArraySource("made", pairs)
    for _ in range(2):
        assert [(f.time_s, f.image.max()) for f in list(source)] == [(0, 0), (1, 1), (2, 2)]


def test_a_spent_generator_is_not_mistaken_for_an_empty_video():
    source = ArraySource("made", iter([(0, BLACK)]))
    assert len(list(source)) == 1
    with pytest.raises(ActedgeError, match="read already"):
        list(source)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((1, BLACK / 255), "not RGB uint8"),
        ((1, BLACK[..., 0]), "not RGB uint8"),
        ((1, BLACK[:2]), "the first was"),
        ((0, BLACK), "rise"),
        ((float("nan"), BLACK), "finite"),
    ],
)
def test_bad_arrays_are_refused(second, message):
    with pytest.raises(ActedgeError, match=f"Frame 1 of made .*{message}"):
        list(ArraySource("made", [(0, BLACK), second]))
