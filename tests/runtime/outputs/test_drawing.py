import numpy as np
import pytest

from actedge.runtime.outputs import draw_people
from actedge.runtime.outputs.pictures import drawing as text
from actedge.runtime.outputs.pictures.drawing import track_colour

BLACK = np.zeros((120, 160, 3), np.uint8)


def test_box_joints_and_caption_are_drawn_on_a_copy(make_people):
    image = draw_people(BLACK, make_people())
    assert not BLACK.any()
    assert tuple(image[90, 40]) == tuple(image[28, 11]) == track_colour(3) != track_colour(4)
    assert tuple(image[50, 20]) == (255, 255, 255)


def test_hidden_joints_and_unlikely_labels_are_left_out(make_people):
    people = make_people([(0.1, 0.2, 0.29)])
    people.keypoints[..., 2] = 0.29
    image = draw_people(BLACK, people)
    assert not image[42:88, 12:68].any() and not image[:39, 45:].any()


@pytest.mark.parametrize("size_hw", [(2, 2), (120, 160)])
@pytest.mark.parametrize("box", [(-50, -50, 5, 5), (150, 500, 1e12, 600), (np.nan,) * 4])
def test_a_caption_stays_in_the_picture(make_people, size_hw, box):
    people = make_people([(0.9, 0.8, 0.7)], ("long " * 40, "two\nlines", ""), box)
    image = draw_people(np.zeros((*size_hw, 3), np.uint8), people)
    assert (image == track_colour(3)).all(axis=-1).any()


def test_letters_beyond_ascii_have_their_own_shapes():
    if not text._system_font("DejaVuSans.ttf", 20):
        pytest.skip("DejaVu Sans is not installed")
    assert len({text.text_mask(letter, 20).tobytes() for letter in "eéèжщ?\U0010ffff"}) == 7


def test_text_is_drawn_without_system_fonts(monkeypatch):
    monkeypatch.setattr(text, "_SYSTEM_FONTS", ())
    assert text.text_mask.__wrapped__("walk", 20).max() == 255
