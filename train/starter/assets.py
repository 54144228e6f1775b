"""Everything real that the starter learns from."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image

from ...common.errors import ActedgeError
from ...runtime import Pipeline
from ...runtime.results import Image, People
from ...runtime.video import ArraySource
from .catalogue import read_catalogue, textures_of
from .footage import LabelledFrames, RealClip, load_bystanders, load_footage
from .mannequins import Mannequin, load_mannequin

_PANORAMA_XY = (1024, 512)
_PHOTOGRAPH_XY = (400, 400)


@dataclass(frozen=True)
class Assets:
    footage: list[RealClip] = field(default_factory=list)
    bystanders: list[LabelledFrames] = field(default_factory=list)
    mannequins: list[Mannequin] = field(default_factory=list)
    # The rest show nobody.
    photographs: list[Image] = field(default_factory=list)
    textures: list[Image] = field(default_factory=list)
    furniture: list[Image] = field(default_factory=list)


def load_assets(footage_dir: Path | None, extras_dir: Path | None, rate_hz: float) -> Assets:
    """The README in this folder lists what the two folders hold."""
    if extras_dir and not (extras_dir / "teacher").is_dir():
        raise ActedgeError(f"{extras_dir} has no bundle named teacher, to find boxes and joints.")
    footage = load_footage(footage_dir, rate_hz) if footage_dir else []
    if extras_dir is None:
        return Assets(footage)

    def files(*suffixes: str) -> list[Path]:
        return sorted(path for path in extras_dir.iterdir() if path.suffix.lower() in suffixes)

    entries = [entry for path in files(".sh3f") for entry in read_catalogue(path)]
    things = [entry for entry in entries if not entry.is_person]
    with Pipeline(extras_dir / "teacher") as labeller:

        def people_in(image: Image) -> People:
            return next(iter(labeller.run(ArraySource("picture", [(0.0, image)])))).people

        return Assets(
            footage,
            [load_bystanders(path, labeller, rate_hz) for path in files(".mp4", ".mkv")],
            [load_mannequin(entry, people_in) for entry in entries if entry.is_person],
            [*map(_panorama, files(".exr")), *map(_photograph, files(".jpg", ".png"))],
            textures_of(things),
            [entry.picture() for entry in things],
        )


def _panorama(path: Path) -> Image:
    """Linear light, exposed and tone-mapped as a camera might."""
    with av.open(path) as file:
        light = next(file.decode(video=0)).to_ndarray(format="gbrpf32le").clip(0)
    light = 0.3 * light / np.median(light)
    picture = (255 * (1 - np.exp(-light)) ** 0.6).astype(np.uint8)
    return np.asarray(cv2.resize(picture, _PANORAMA_XY, interpolation=cv2.INTER_CUBIC), np.uint8)


def _photograph(path: Path) -> Image:
    with PIL.Image.open(path) as picture:
        picture.thumbnail(_PHOTOGRAPH_XY)
        return np.asarray(picture.convert("RGB"))
