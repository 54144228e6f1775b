"""Text as coverage masks. OpenCV 4 draws only ASCII, so Pillow does it."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from ...results import Image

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
