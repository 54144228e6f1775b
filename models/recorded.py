"""What a checkpoint says of its training besides its tensors, as the keys of a recipe."""

import ast
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .checkpoint import read_contents

logger = logging.getLogger(__name__)

# YOWO's files say their clip length only in their names. YOWOv2's may have lost their `args`.
_YOWO_NAME = re.compile(r"(?:^|[_-])(8|16|32)f(?:$|[_.-])|_k(32)$", re.IGNORECASE)
_YOWOV2_NAME = re.compile(r"yowo_v2_[a-z]+_(ava|ucf24)(?:_k32)?")
# From YOWOv2's config/dataset_config.py.
_YOWOV2_DATASETS = {
    "ava": {"multi_label": True, "size_hw": (224, 224)},
    "ucf24": {"multi_label": False, "size_hw": (224, 224)},
}
_STREAMS = {"j": "joint", "b": "bone", "jm": "joint_motion", "bm": "bone_motion"}


def recorded_settings(path: Path) -> dict[str, Any]:
    """A skeleton network may also give its `stream`. Raises `CheckpointError` for a bad file."""
    settings: dict[str, Any] = {}
    if published := _YOWOV2_NAME.fullmatch(path.stem):
        settings |= {"clip_frames": 16, **_YOWOV2_DATASETS[published[1]]}
    if named := _YOWO_NAME.search(path.stem):
        settings["clip_frames"] = int(named[1] or named[2])
    contents = read_contents(path)
    if isinstance(contents, dict):
        arguments, meta = getattr(contents.get("args"), "__dict__", {}), contents.get("meta")
        if "len_clip" in arguments:
            if named and settings["clip_frames"] != arguments["len_clip"]:
                logger.warning(
                    "%s records clips of %s frames, whatever its name says.",
                    *(path.name, arguments["len_clip"]),
                )
            settings["clip_frames"] = arguments["len_clip"]
            settings |= _YOWOV2_DATASETS.get(str(arguments.get("dataset")).partition("_v")[0], {})
        if isinstance(meta, dict) and isinstance(meta.get("cfg"), str):
            settings |= _openmmlab_settings(meta["cfg"])
    return settings


def _openmmlab_settings(config: str) -> dict[str, Any]:
    steps, settings = _openmmlab_steps(config), dict[str, Any]()
    for name in ("PoseDataPreprocessor", "ActionDataPreprocessor"):
        if (step := steps.get(name, {})).get("mean") and step.get("std"):
            # MMPose reads pictures as BGR, and MMAction2 decodes videos to RGB.
            is_bgr = name == "PoseDataPreprocessor" and not step.get("bgr_to_rgb")
            channels = "bgr" if is_bgr else "rgb"
            settings["input"] = {"channels": channels, "mean": step["mean"], "std": step["std"]}
    if padding := steps.get("GetBBoxCenterScale", {}).get("padding"):
        settings["padding"] = padding
    if frames := steps.get("UniformSampleFrames", {}).get("clip_len"):
        settings["frames"] = frames
    for short, stream in _STREAMS.items():
        if steps.get("GenSkeFeat", {}).get("feats") == [short]:
            settings["stream"] = stream
    return settings


def _openmmlab_steps(config: str) -> dict[str, dict[str, Any]]:
    """The literal arguments of each `dict(type=...)`, by type. The text is parsed, never run."""
    steps: dict[str, dict[str, Any]] = {}
    with suppress(SyntaxError, ValueError):
        for call in (node for node in ast.walk(ast.parse(config)) if isinstance(node, ast.Call)):
            arguments = {}
            for keyword in call.keywords:
                with suppress(ValueError, TypeError):
                    arguments[str(keyword.arg)] = ast.literal_eval(keyword.value)
            steps.setdefault(str(arguments.get("type")), arguments)
    return steps
