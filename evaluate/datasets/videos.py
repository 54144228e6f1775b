"""Finding the videos that annotations name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from ...common.errors import ActedgeError
from ...runtime.video.find import VIDEO_SUFFIXES


def find_videos(data: Path, names: Iterable[str]) -> dict[str, Path]:
    paths = {name: next(video_copies(data, name, True), None) for name in names}
    refuse_missing(data, [name for name, path in paths.items() if path is None])
    return {name: path for name, path in paths.items() if path}


def video_copies(data: Path, name: str, frame_folders: bool) -> Iterator[Path]:
    """The files, or folders of frames, under `data` that are the video `name`."""
    for stem in (data / "rgb-images" / name, data / name, data / Path(name).name):
        if frame_folders and stem.is_dir():
            yield stem
        yield from filter(Path.is_file, (Path(f"{stem}{end}") for end in sorted(VIDEO_SUFFIXES)))


def refuse_missing(data: Path, missing: list[str]) -> None:
    if missing:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise ActedgeError(
            f"{data} lacks {missing[0]}{others}. Give the folder that holds everything to be "
            "scored, or leave those out of the split or the annotations."
        )


def find_named_video(folders: Iterable[Path], name: str) -> Path | None:
    """ActivityNet's files have `v_` before the name that its annotations use.

    A folder of frames will not do, since it does not say its rate and the labels are in seconds.
    """
    places = ((folder, stem) for folder in folders for stem in (name, f"v_{name}"))
    return next((path for place in places for path in video_copies(*place, False)), None)
