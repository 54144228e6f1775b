"""A picture of what some of C3D's features respond to in a video."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import torch

from ..common.errors import ActedgeError
from ..common.files import replacing
from ..models.c3d import LAYERS
from ..models.deconvolution import activate, deconvolve
from ..runtime.analyses.clips.analyser import FRAMES, NAME, cut_clips
from ..runtime.analyses.clips.describer import Video, one_source
from ..runtime.analyses.contract import ticks_of
from ..runtime.results import Floats, Image
from .recipe.loading import load_recipe
from .recipe.schema import Recipe
from .stages.clips import load_c3d, normaliser, sampling

_USUAL_CHANNELS, _MOST_CHANNELS = 3, 16
_TILE_HEIGHT, _CAPTION, _GAP = 112, 22, 2


@dataclass(frozen=True)
class Explanation:
    """One channel's strongest activation in a video."""

    layer: str
    channel: int
    activation: float
    start_s: float
    clip: Image  # RGB [frames, height, width, 3]
    projection: Floats  # The same shape.


def explain_video(
    recipe: Recipe | str | Path, video: Video, layer: str = "conv5b", channels: Sequence[int] = ()
) -> list[Explanation]:
    """For each of `channels`, or for the three that the video excites most."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if NAME not in recipe.analyses or not recipe.analyses[NAME].weights:
        raise ActedgeError(f"The recipe {recipe.name} has no [clips] table with weights.")
    if layer not in LAYERS:
        raise ActedgeError(f"C3D has no layer {layer}. It has {', '.join(LAYERS)}.")
    source = one_source(video)
    network, table = load_c3d(recipe.analyses[NAME])
    width = network.config.widths[LAYERS[layer][0]]
    if len(channels) > _MOST_CHANNELS or not all(0 <= channel < width for channel in channels):
        raise ActedgeError(
            f"Name up to {_MOST_CHANNELS} channels of {layer}, from 0 to {width - 1}."
        )
    analysis, normalise = sampling(table), normaliser(table)

    def prepared(clip: Image) -> torch.Tensor:
        return normalise.forward(torch.from_numpy(clip[None]))

    peaks = np.zeros(width)
    strongest: dict[int, tuple[float, Image]] = {}
    ticks = ((t, analysis.framing(frame.image)) for t, frame in ticks_of(analysis, source))
    for each in cut_clips(ticks, table.stride):
        clip = np.stack([frame for _, frame in each])
        here = activate(network, prepared(clip), layer).maps.amax((0, 2, 3, 4)).numpy()
        strongest |= dict.fromkeys(np.flatnonzero(here > peaks).tolist(), (each[0][0], clip))
        peaks = np.maximum(peaks, here)
    if silent := [c for c in channels or [int(peaks.argmax())] if c not in strongest]:
        raise ActedgeError(f"Nothing in {source.name} activates channel {silent[0]} of {layer}.")

    explanations = []
    for channel in channels or sorted(strongest, key=lambda c: -peaks[c])[:_USUAL_CHANNELS]:
        start_s, clip = strongest[channel]
        pixels = deconvolve(network, activate(network, prepared(clip), layer), layer, channel)
        projection = pixels[0].permute(1, 2, 3, 0).numpy()
        if table.input and table.input.channels == "bgr":
            projection = projection[..., ::-1]
        peak = float(peaks[channel])
        explanations.append(Explanation(layer, channel, peak, start_s, clip, projection))
    return explanations


def draw_explanations(explanations: Sequence[Explanation], path: str | PathLike[str]) -> None:
    """For each, a row of the clip's frames above a row of their projections, on grey."""
    check_picture(path)
    height, width = explanations[0].clip.shape[1:3]
    tile = round(width * _TILE_HEIGHT / height), _TILE_HEIGHT
    band = _CAPTION + 2 * (_TILE_HEIGHT + _GAP)
    size = FRAMES * (tile[0] + _GAP) + _GAP, band * len(explanations)
    picture = PIL.Image.new("RGB", size, "white")
    for place, each in enumerate(explanations):
        caption = (
            f"{each.layer}, channel {each.channel}: activation {each.activation:.3g}, "
            f"in the clip from {each.start_s:.2f} s"
        )
        PIL.ImageDraw.Draw(picture).text((4, place * band + 3), caption, "black", font_size=14)
        for row, frames in enumerate((each.clip, _on_grey(each.projection))):
            top = place * band + _CAPTION + row * (_TILE_HEIGHT + _GAP)
            for column, frame in enumerate(frames):
                scaled = PIL.Image.fromarray(frame).resize(tile, PIL.Image.Resampling.BICUBIC)
                picture.paste(scaled, (_GAP + column * (tile[0] + _GAP), top))
    with replacing(Path(path)) as scratch:
        picture.save(scratch, "PNG")


def check_picture(path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".png":
        raise ActedgeError(f"The picture's name must end in .png, and {path} does not.")


def _on_grey(projection: Floats) -> Image:
    """One scale for the whole clip, so that frames compare. The few largest values saturate."""
    sizes = np.abs(projection[projection != 0])
    scale = np.quantile(sizes, 0.995) if sizes.size else 1
    return np.asarray(np.clip(128 + 127 * projection / scale, 0, 255).round(), np.uint8)
