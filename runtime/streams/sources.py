"""From what a user names to sources that a bundle can take."""

from __future__ import annotations

import copy
import glob
import os
import re
from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from ...common.errors import ActedgeError
from ...common.secrets import may_be_address, shown
from ..bundle.manifest import Manifest
from ..keypoints.file import SUFFIXES, KeypointFile, keypoint_sources
from ..live import MAX_LIVE_SOURCES, LiveSource, is_live_address, live_source
from ..people.skeleton.layouts import JOINT_COUNTS
from ..video.find import find_sources
from .reader import AnySource

Opened: TypeAlias = AnySource | LiveSource
_Single: TypeAlias = str | PathLike[str] | Opened
# A path, an address, a source, or a mapping from names to those.
Given: TypeAlias = _Single | Mapping[str, _Single]


def open_sources(manifest: Manifest, *given: Given, hardware: bool = False) -> list[Opened]:
    """Open every source and check that the bundle can take it, before any work is done."""
    sources: list[Opened] = []
    for item in given:
        if isinstance(item, Mapping):
            sources += [_named(name, _open(manifest, one, hardware)) for name, one in item.items()]
        else:
            sources += _open(manifest, item, hardware)
    for source in sources:
        if isinstance(source, KeypointFile):
            check_joints(manifest, source.name, source.joint_count)
        elif not manifest.takes_video:
            raise ActedgeError(
                f"{source.name} is video, but a skeleton stage alone takes keypoint files "
                f"({', '.join(SUFFIXES)})."
            )
    if (live := sum(isinstance(source, LiveSource) for source in sources)) > MAX_LIVE_SOURCES:
        raise ActedgeError(
            f"There are {live} live sources, and one run takes up to {MAX_LIVE_SOURCES}."
        )
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            # Addresses that differ only in their logins have one name.
            advice = " Name each under [sources.NAME] in a config file." if "://" in name else ""
            raise ActedgeError(
                f"{name} is given {count} times; its results could not be told apart.{advice}"
            )
    return sources


def open_footage(manifest: Manifest, *given: Given) -> list[AnySource]:
    """Recordings that pass through every stage, as calibrating or verifying a bundle requires."""
    footage = []
    for source in open_sources(manifest, *given):
        if isinstance(source, LiveSource):
            raise ActedgeError(f"{source.name} is live, and this needs a recording of it.")
        if isinstance(source, KeypointFile) and manifest.takes_video:
            raise ActedgeError(f"{source.name} holds keypoints, and the first stage needs video.")
        footage.append(source)
    return footage


def _open(manifest: Manifest, item: _Single, hardware: bool) -> list[Opened]:
    if not isinstance(item, str | PathLike):
        return [item]
    if is_live_address(item):
        return [live_source(item, hardware=hardware)]
    path = Path(item)
    _refuse_mistyped(os.fspath(item))
    if path.suffix.lower() in SUFFIXES:
        return [*keypoint_sources(item)]
    if path.is_dir() and not manifest.takes_video:
        files = sorted(p for p in path.rglob("*") if p.suffix.lower() in SUFFIXES)
        if not files:
            raise ActedgeError(f"{item} holds no keypoint files ({', '.join(SUFFIXES)}).")
        return [source for file in files for source in keypoint_sources(file)]
    return [*find_sources([item], fps=manifest.rate_hz, hardware=hardware)]


def _refuse_mistyped(text: str) -> None:
    """A first folder that is missing could be a host, with a token after it."""
    first, *rest = Path(text).parts or (".",)
    no_folder = bool(rest) and not os.path.exists(first)  # noqa: PTH110
    if may_be_address(text) or (
        no_folder and ("@" in text or not re.fullmatch(r"[\w .~-]+", first))
    ):
        raise ActedgeError(
            f"There is no file or folder at {shown(text)}, which is cut short in case it holds a "
            "password. An address starts with its kind, as in rtsp:// or gst:."
        )
    if no_folder:  # The rest is no token if another folder here holds it.
        known = glob.glob(f"*/{glob.escape('/'.join(rest))}")  # noqa: PTH207
        raise ActedgeError(f"There is no file or folder at {text if known else first}.")


def _named(name: str, sources: list[Opened]) -> Opened:
    if len(sources) != 1:
        raise ActedgeError(f"The source `{name}` holds {len(sources)} videos. Name each of them.")
    named: Any = copy.copy(sources[0])
    object.__setattr__(named, "name", name)  # Also where it is a frozen dataclass.
    return named  # type: ignore[no-any-return]


def check_joints(manifest: Manifest, name: str, joints: int) -> None:
    if not manifest.skeleton:
        raise ActedgeError(f"{name} holds keypoints, but there is no skeleton stage.")
    layout = manifest.skeleton.input.layout
    # COCO's joints are converted for an OpenPose network, and a file with nobody in it has none.
    if joints not in (0, JOINT_COUNTS[layout]) and (joints, layout) != (17, "openpose18"):
        raise ActedgeError(
            f"{name} has {joints} joints a person, but the skeleton stage takes "
            f"{JOINT_COUNTS[layout]} ({layout})."
        )
