"""Ten-second videos whose boundaries are known exactly: generated scenes, and spliced real clips.

Weizmann is by Lena Gorelick, Moshe Blank, Eli Shechtman, Michal Irani and Ronen Basri, UCF101 by
Khurram Soomro, Amir Roshan Zamir and Mubarak Shah, and GMDCSA24 by Ekram Alam, Abu Sufian,
Paramartha Dutta, Marco Leo and I. A. Hameed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from actedge.runtime.analyses.contract import Analysis, Framing, ticks_of
from actedge.runtime.results import Image
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

RATE_HZ, TICKS = 10, 100
PARTS = {"training": 120, "validation": 30, "test": 60}

_SIZE_HW = (72, 128)
_DISSOLVE_TICKS = 6
# Nobody is in two parts. UCF101's clips are split by class.
_REAL = {
    "training": ("p[1-5]_*", "s[13]_*", "v_[BC]*"),
    "validation": ("p[67]_*", "s2_*", "v_[FH]*"),
    "test": ("p[89]_*", "s4_*", "v_[IS]*"),
}

# Each boundary's tick and kind. A cut lies between two frames.
Marks: TypeAlias = list[tuple[float, str]]
Maker: TypeAlias = Callable[[np.random.Generator], tuple[Image, Marks]]


def write_part(folder: Path, part: str, maker: Callable[[str], Maker]) -> Path:
    """Returns the table of `file`, `time` and `kind`, which lies among the videos."""
    table = folder / part / "boundaries.csv"
    if not table.exists():
        make, lines = maker(part), ["file,time,kind"]
        for number in range(PARTS[part]):
            frames, marks = make(np.random.default_rng([list(PARTS).index(part), number]))
            write_video(table.parent / f"{number}.mp4", frames, RATE_HZ)
            lines += [f"{number}.mp4,{tick / RATE_HZ:g},{kind}" for tick, kind in sorted(marks)]
        table.write_text("\n".join(lines))
    return table


def generated(_: str) -> Maker:
    """One figure, whose action changes every 2 to 3.6 s, in one shot or two."""

    def make(rng: np.random.Generator) -> tuple[Image, Marks]:
        cuts = [int(rng.integers(25, 76))] if rng.random() < 0.7 else []
        frames: list[Image] = []
        marks: Marks = [(cut - 0.5, "shot") for cut in cuts]
        for start, stop in pairwise([0, *cuts, TICKS]):
            duration_s = (stop - start) / RATE_HZ
            scene = Scene(
                int(rng.integers(2**31)), duration_s=duration_s, size_hw=_SIZE_HW, people=1
            )
            frames += map(scene.render, scene.times(RATE_HZ))
            marks += [(start + t.start_frame - 0.5, "action") for t in scene.tubes(RATE_HZ)[1:]]
        return np.stack(frames), marks

    return make


def spliced(data: Path, part: str) -> Maker:
    """Pieces of 1.5 to 3 s, joined by a cut or a dissolve. Half stay within their data set."""
    analysis = Analysis(
        rate_hz=RATE_HZ, framing=Framing(size_hw=_SIZE_HW, filter="area"), context_s=0
    )
    sets = [
        [
            np.stack([analysis.framing(f.image) for _, f in ticks_of(analysis, VideoFile(path))])
            for path in sorted((data / "actions").glob(f"*/{pattern}"))
        ]
        for pattern in _REAL[part]
    ]
    return lambda rng: _splice(sets, rng)


def _splice(sets: Sequence[Sequence[Image]], rng: np.random.Generator) -> tuple[Image, Marks]:
    video = np.empty((0, *_SIZE_HW, 3), np.uint8)
    marks: Marks = []
    clips, previous = sets[int(rng.integers(len(sets)))], None
    while len(video) < TICKS:
        clips = clips if rng.random() < 0.5 else sets[int(rng.integers(len(sets)))]
        others = [clip for clip in clips if clip is not previous]
        previous = clip = others[rng.integers(len(others))]
        overlap = _DISSOLVE_TICKS if len(video) and rng.random() < 0.5 else 0
        length = min(int(rng.integers(15, 31)) + overlap, len(clip))
        piece = clip[rng.integers(len(clip) - length + 1) :][:length]
        if len(video):
            marks.append((len(video) - overlap / 2 - 0.5, "dissolve" if overlap else "cut"))
        for step, frame in enumerate(video[len(video) - overlap :]):
            share = (step + 1) / (overlap + 1)
            frame[:] = frame * (1 - share) + piece[step] * share
        video = np.concatenate([video, piece[overlap:]])
    # The video ends before a join that would be in its last half second.
    late = [tick for tick, _ in marks if tick > TICKS - 6]
    end = min([TICKS, *(int(tick - _DISSOLVE_TICKS / 2) for tick in late)])
    return video[:end], [mark for mark in marks if mark[0] < end]
