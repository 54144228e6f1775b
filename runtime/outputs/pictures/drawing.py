"""Boxes, skeletons and labels on a picture. OpenCV 4 draws only ASCII, so Pillow does the text."""

from __future__ import annotations

import colorsys
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from ...people.skeleton.layouts import COCO17_EDGES, COCO17_JOINTS, VISIBLE_SCORE
from ...results import FrameResult, Image, People

Colour = tuple[int, ...]

SHOWN_SCORE = 0.3
SHOWN_LABELS = 3
_EDGES = np.array(COCO17_EDGES)
_WHITE = (255, 255, 255)
_BACKDROP = 32  # The grey behind the skeletons of a keypoint file.
_GOLDEN_RATIO = 0.618034  # Steps of this around the hue circle keep neighbouring tracks apart.

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow looks for these in the system's font folders. Its own font, the last resort, is Latin.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
    "arial.ttf",
    "msyh.ttc",
)
_UNASSIGNED = "\U0010ffff"


def draw_people(image: Image, people: People) -> Image:
    """A copy of the RGB `image` with each person's box, skeleton, track and best labels."""
    canvas = np.array(image, order="C")
    thickness, font_size = pen(canvas)
    colours = [track_colour(track) for track in people.tracks.tolist()]
    boxes = _pixels(people.boxes_xyxy).tolist()
    joints = _pixels(people.keypoints[..., :2])
    visible = (people.keypoints[..., 2] >= VISIBLE_SCORE) & np.isfinite(people.keypoints).all(-1)
    for row, (box, colour) in enumerate(zip(boxes, colours, strict=True)):
        cv2.rectangle(canvas, box[:2], box[2:], colour, thickness)
        _draw_skeleton(canvas, joints[row], visible[row], colour, thickness)
    # Captions go last, so that nobody's limbs cross them.
    for row, (box, colour) in enumerate(zip(boxes, colours, strict=True)):
        _draw_caption(canvas, _caption(people, row), box, colour, font_size)
    return canvas


def draw_footer(canvas: Image, pieces: list[str], colour: Colour) -> None:
    """One line in the bottom left corner of `canvas` itself."""
    _draw_caption(canvas, [pieces], [0, len(canvas)], colour, pen(canvas)[1])


def picture_of(result: FrameResult) -> Image:
    image = result.image
    return np.full((*result.size_hw, 3), _BACKDROP, np.uint8) if image is None else image


def track_colour(track: int) -> Colour:
    """Light enough for black text."""
    rgb = colorsys.hsv_to_rgb((0.14 + track * _GOLDEN_RATIO) % 1, 0.6, 1.0)
    return tuple(round(255 * channel) for channel in rgb)


def pen(canvas: Image) -> tuple[int, int]:
    """The thickness of lines and the size of text."""
    scale = (canvas.shape[0] * canvas.shape[1]) ** 0.5
    return max(round(scale / 420), 1), max(round(scale / 56), 11)


def _pixels(coordinates: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(np.rint(np.nan_to_num(coordinates).clip(-32_000, 32_000)), np.int32)


def _draw_skeleton(
    canvas: Image, joints: NDArray[np.int32], visible: NDArray[Any], colour: Colour, thickness: int
) -> None:
    if len(joints) == len(COCO17_JOINTS):
        limbs = joints[_EDGES[visible[_EDGES].all(axis=1)]]
        cv2.polylines(canvas, list(limbs), False, colour, thickness, cv2.LINE_AA)
    # A line of no length is a dot, which draws every joint in one call.
    dots = joints[visible, None].repeat(2, axis=1)
    cv2.polylines(canvas, list(dots), False, _WHITE, 2 * thickness + 1)


def _caption(people: People, row: int) -> list[list[str]]:
    """Lines in pieces that recur from frame to frame, so that their masks stay cached."""
    scores = people.actions[row]
    best = np.argsort(-scores, kind="stable")[:SHOWN_LABELS]
    lines = [[people.labels[i], f"{scores[i]:.2f}"] for i in best if scores[i] >= SHOWN_SCORE]
    return [[f"#{people.tracks[row]}", *(lines[0] if lines else [])], *lines[1:]]


def _draw_caption(
    canvas: Image, lines: list[list[str]], box: list[int], colour: Colour, font_size: int
) -> None:
    """Above the box, moved inside the picture where it would not fit."""
    masks = [np.hstack([text_mask(piece, font_size) for piece in line]) for line in lines]
    top = min(box[1], canvas.shape[0]) - sum(len(mask) for mask in masks)
    left = min(box[0], canvas.shape[1] - max(mask.shape[1] for mask in masks))
    top, left = max(top, 0), max(left, 0)
    for mask in masks:
        print_mask(canvas[top:, left:], mask, colour)
        top += len(mask)


def print_mask(canvas: Image, mask: Image, colour: Colour) -> None:
    """Black text on `colour` in the top left corner, cut off where `canvas` ends."""
    region = canvas[: mask.shape[0], : mask.shape[1]]
    if region.size:
        paper = cv2.cvtColor(~mask[: region.shape[0], : region.shape[1]], cv2.COLOR_GRAY2RGB)
        region[:] = cv2.transform(paper, np.diag(colour) / 255)


@lru_cache(maxsize=1024)
def text_mask(text: str, size: int) -> Image:
    """One line in a font of `size` pixels, with a margin. Masks of one size have one height."""
    text = " ".join(text.split())
    font = _font_for(text, size)
    margin, height = size // 4, round(size * 1.3)
    mask = PillowImage.new("L", (round(font.getlength(text)) + 2 * margin, height))
    ImageDraw.Draw(mask).text((margin, size), text, fill=255, font=font, anchor="ls")
    return np.asarray(mask)


def _font_for(text: str, size: int) -> Font:
    """The first font that has every letter of `text`, or else the first that there is."""
    installed = []
    for name in _SYSTEM_FONTS:
        if font := _system_font(name, size):
            missing = bytes(font.getmask(_UNASSIGNED))
            if all(c.isascii() or bytes(font.getmask(c)) != missing for c in set(text)):
                return font
            installed.append(font)
    return installed[0] if installed else ImageFont.load_default(size)


@cache
def _system_font(name: str, size: int) -> Font | None:
    try:
        return ImageFont.truetype(name, size)
    except OSError:
        return None
