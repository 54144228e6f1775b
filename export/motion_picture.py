"""A picture of the motion that a boundary encoder has learned to see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import torch

from ..common.errors import ActedgeError
from ..common.files import replacing
from ..models.boundaries import Encoder, arriving_motion
from ..models.motion_squeeze import RADIUS
from ..runtime.analyses.boundaries import ENCODER
from ..runtime.analyses.contract import Analysis, ticks_of
from ..runtime.results import Floats, Image
from ..runtime.video import Frame, VideoFile
from .recipe.schema import IMAGENET, Recipe
from .stages.boundaries import analysis_of, load_networks
from .stages.heads import Normalise

MOST_MOMENTS = 32

_PANEL_WIDTH = 320
_DEFAULT_MOMENTS = 4
_ARROW_SPACING = 20
# Scales are stretched to fit a moment, but no further than to this speed and this confidence.
_SLOWEST_SCALE, _SUREST_SCALE = 1.0, 0.99
_CAPTION = (cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)


def write_motion_picture(
    recipe: Recipe, video: Path, output: Path, times_s: Sequence[float] = ()
) -> None:
    """A row for each moment: the frame with arrows, the displacement, and the confidence."""
    if ENCODER not in recipe.analyses:
        raise ActedgeError(f"The recipe {recipe.name} has no [boundaries] table.")
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ActedgeError(f"The picture's name must end in .png or .jpg, unlike {output}.")
    if len(times_s) > MOST_MOMENTS:
        raise ActedgeError(f"A picture holds at most {MOST_MOMENTS} moments, not {len(times_s)}.")
    table, source = recipe.analyses[ENCODER], VideoFile(video)
    analysis, (encoder, _) = analysis_of(table), load_networks(table)
    if encoder.motion is None:
        raise ActedgeError("These weights have no MotionSqueeze. `actedge train` adds it.")
    if not times_s:
        duration_s = source.duration_s or max(frame.time_s for frame in source)
        times_s = ((np.arange(_DEFAULT_MOMENTS) + 0.5) * duration_s / _DEFAULT_MOMENTS).tolist()
    rows = []
    for time_s in times_s:
        earlier, later = _pair_at(source, analysis, time_s)
        motion = learned_motion(encoder, *map(analysis.framing, (earlier.image, later.image)))
        rows.append(np.hstack(list(_panels(later, motion))))
    with replacing(output) as scratch:
        PIL.Image.fromarray(np.vstack(rows)).save(scratch)


@torch.no_grad()
def learned_motion(encoder: Encoder, earlier: Image, later: Image) -> Floats:
    """[3, H / 8, W / 8]: places moved right and down, and the confidence, from 0 to 1."""
    assert encoder.motion
    frames = Normalise(IMAGENET)(torch.from_numpy(np.stack([later, earlier])))
    described = encoder.motion.describe(encoder.early(frames))
    motion = arriving_motion(*described.split(1))[0] * torch.tensor([[[RADIUS]], [[RADIUS]], [[1]]])
    return motion.numpy()


def _pair_at(source: VideoFile, analysis: Analysis, time_s: float) -> tuple[Frame, Frame]:
    """The frame at a moment, after that of a tick earlier."""
    if not 0 <= time_s <= (source.duration_s or time_s):
        raise ActedgeError(f"{source.name} has no frame at {time_s:g} s.")
    ticks = ticks_of(analysis, source.frames_from(max(time_s - 1 / analysis.rate_hz, 0)))
    for (_, earlier), (_, later) in pairwise(ticks):
        return earlier, later
    raise ActedgeError(f"{source.name} has no two frames around {time_s:g} s.")


def _panels(frame: Frame, motion: Floats) -> Iterator[Image]:
    height, width = frame.size_hw
    size = np.array([_PANEL_WIDTH, max(round(_PANEL_WIDTH * height / width), 1)])
    right, down, confidence = motion
    speed, direction = cv2.cartToPolar(right, down, angleInDegrees=True)
    fastest = max(float(speed.max()), _SLOWEST_SCALE)
    least = min(float(confidence.min()), _SUREST_SCALE)

    scene = cv2.resize(frame.image, size.tolist(), interpolation=cv2.INTER_AREA)
    cell = size / speed.shape[::-1]
    step = max(round(_ARROW_SPACING / cell.max()), 1)
    for row, column in step * np.argwhere(speed[::step, ::step] > fastest / 4):
        tip = np.array([column + 0.5, row + 0.5]) * cell
        tail = tip - motion[:2, row, column] * cell
        for colour, thickness in (((0, 0, 0), 3), ((255, 255, 0), 1)):
            ends = (end.round().astype(int).tolist() for end in (tail, tip))
            cv2.arrowedLine(scene, *ends, colour, thickness, cv2.LINE_AA, tipLength=0.25)  # type: ignore[call-overload]
    wheel = np.dstack([direction, speed / fastest, np.ones_like(speed)])
    captions = {
        f"{frame.time_s:.2f} s": scene,
        f"Displacement, 0 to {fastest:.1f} places": cv2.cvtColor(wheel, cv2.COLOR_HSV2RGB) * 255,
        f"Confidence, {least:.2f} to 1": np.dstack([255 * (confidence - least) / (1 - least)] * 3),
    }
    for caption, values in captions.items():
        pixels = np.asarray(values).clip(0, 255).astype(np.uint8)
        panel = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_NEAREST)
        panel = cv2.copyMakeBorder(panel, 20, 0, 1, 1, cv2.BORDER_CONSTANT)
        yield np.asarray(cv2.putText(panel, caption, (4, 14), *_CAPTION))
