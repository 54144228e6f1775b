"""Settling the keys that describe a stage's weights, where a recipe left them unsaid.

What a recipe states for its weights stands. Then comes what the checkpoint records, then what the
recipe inherited with the weights that it replaced, and last the default.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...common.errors import ActedgeError
from ...models.checkpoint import read_tensors
from ...models.loading import load_network
from ...models.recorded import recorded_settings
from ..stages.onnx_file import OnnxFile
from .schema import KeyOrigins, Recipe
from .weights import fetch_all, fetch_weights, is_url, label_list

logger = logging.getLogger(__name__)

# Thresholds and the like are the user's taste, and suit any weights.
_DESCRIBING = {
    *("convention", "input", "size_hw", "resize", "units", "padding", "labels", "multi_label"),
    *("clip_frames", "anchors", "exclusive_labels", "branches", "attention", "backbone_3d"),
    *("feature_bank", "frames", "window_s", "label_map", "allow", "pair_labels"),
}
# A fine-tuned network differs in its class layers alone.
_ALIKE_SHARE = 0.9


def fitted_to_weights(recipe: Recipe, training: Collection[str] | None = None) -> Recipe:
    """This downloads the weights, and names at once all those that cannot be had.

    `training` are the stages about to be trained. No other stage's weights are then downloaded.
    """
    if not isinstance(origins := recipe.origins, dict):
        return recipe
    recipe = replace(recipe, origins=msgspec.UNSET)
    tables = {s: table for s, table in recipe.tables.items() if s in origins and _files(table)}
    if training is not None:
        tables = {
            stage: table
            for stage, table in tables.items()
            if (not recipe.train.from_scratch if stage in training else _is_local(table))
        }
    fetch_all((file, table.licence) for table in tables.values() for file in _files(table).values())
    tables = {stage: _fitted(stage, table, origins[stage]) for stage, table in tables.items()}
    if recipe.skeleton and "skeleton" in origins:
        tables["skeleton"] = _without_lost_labels(recipe.tables | tables, origins)
    analyses = {name: tables.pop(name, table) for name, table in recipe.analyses.items()}
    return replace(recipe, **tables, analyses=analyses)


def _files(table: Any) -> dict[str, str]:
    """By stream. Only the skeleton stage has more than one."""
    files = table.weights if isinstance(table.weights, dict) else {"": table.weights}
    return {stream: location for stream, location in files.items() if location}


def _is_local(table: Any) -> bool:
    return not any(map(is_url, _files(table).values()))


def _fitted(stage: str, table: Any, origins: KeyOrigins) -> Any:
    paths = {stream: fetch_weights(location) for stream, location in _files(table).items()}
    if origins.inherited:
        table = _without_outdated(stage, table, paths, origins)
    stated = set(origins.stated)
    for stream in _files(table):
        path = paths[stream]
        recorded = {} if _is_onnx(path) else recorded_settings(path)
        if stream and recorded.get("stream", stream) != stream:
            logger.warning(
                "%s was trained on the %s stream, but the recipe gives it as %s.weights.%s.",
                *(path.name, recorded["stream"], stage, stream),
            )
        table = _with_recorded(stage, table, path, recorded, stated)
        stated |= recorded.keys()
    return table


def _without_outdated(stage: str, table: Any, paths: dict[str, Path], origins: KeyOrigins) -> Any:
    """Without the inherited keys that cannot be taken to hold for the new weights."""
    old_streams = [stream for stream in paths if f"weights.{stream}" in origins.inherited]
    path = next(paths[stream] for stream in paths if stream not in old_streams)
    inherited = _DESCRIBING.intersection(origins.inherited)
    outdated = inherited if inherited and _is_foreign(path, Path(origins.replaced)) else set()
    if _is_onnx(path):
        if "size_hw" in inherited:
            outdated = outdated - {"size_hw"}
            try:
                OnnxFile(path, table.size_hw, stage)
            except ActedgeError:
                outdated.add("size_hw")
    elif "labels" in inherited - outdated and not _has_classes(path, len(label_list(table.labels))):
        outdated.add("labels")
    defaults = msgspec.convert({"weights": table.weights}, type(table))
    table = replace(table, **{key: getattr(defaults, key) for key in outdated})
    if unfit := [stream for stream in old_streams if _layout(paths[stream]) != _layout(path)]:
        table = replace(table, weights={s: w for s, w in table.weights.items() if s not in unfit})
    if dropped := [*sorted(outdated), *(f"weights.{stream}" for stream in unfit)]:
        logger.warning(
            "%s does not inherit these keys of [%s], which describe the weights that it replaces: "
            "%s. Set those that it needs, and check rate_hz.",
            *(path.name, stage, ", ".join(dropped)),
        )
    return table


def _is_foreign(path: Path, replaced: Path) -> bool:
    """Whether it is plainly no fine-tuned or larger version of the network that it replaces."""
    if _is_onnx(path) or _is_onnx(replaced):
        return _is_onnx(path) != _is_onnx(replaced)
    # `actedge train` writes safetensors, for the recipe's own sizes. Other code bases do not.
    if replaced.suffix == ".safetensors" != path.suffix and replaced.is_file():
        old, new = ({(k, t.shape) for k, t in read_tensors(p).items()} for p in (replaced, path))
        return len(old & new) < _ALIKE_SHARE * len(new)
    return False


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower().startswith(".onnx")  # An address may go on with `?` or `#`.


def _has_classes(path: Path, count: int) -> bool:
    config = getattr(load_network(path), "config", None)
    return getattr(getattr(config, "head", config), "classes", count) == count


def _layout(path: Path) -> list[object]:
    """What the streams of one skeleton stage must share."""
    config = getattr(load_network(path), "config", None)
    return [getattr(config, key, None) for key in ("flavour", "layout", "classes", "slots")]


def _with_recorded(
    stage: str, table: Any, path: Path, recorded: dict[str, Any], stated: Collection[str]
) -> Any:
    values = {key: value for key, value in recorded.items() if key in table.__struct_fields__}
    try:
        trained = msgspec.convert({"weights": table.weights, **values}, type(table))
    except msgspec.ValidationError as error:
        raise ActedgeError(
            f"{path} was trained with a setting that is not supported: {error}."
        ) from error
    for key in values:
        value, given = getattr(trained, key), getattr(table, key)
        if value == given:
            continue
        shown = [msgspec.json.encode(each).decode() for each in (value, given)]
        if key not in stated:
            logger.info("%s.%s is %s, as %s was trained.", stage, key, shown[0], path.name)
            table = replace(table, **{key: value})
        # The size is only its code base's usual one, and the network takes any.
        elif key != "size_hw":
            logger.warning(
                "%s was trained with %s.%s = %s, but the recipe's %s is used. Expect worse "
                "results, unless you fine-tune it. Remove that key to take the checkpoint's.",
                *(path.name, stage, key, *shown),
            )
    return table


def _without_lost_labels(tables: dict[str, Any], origins: dict[str, KeyOrigins]) -> Any:
    """The skeleton's table, less what it inherited about labels that went with replaced weights."""
    skeleton, inherited = tables["skeleton"], origins["skeleton"].inherited
    pairs = skeleton.label_map
    if inherited and (skeleton.labels or "labels" in inherited):
        known = label_list(skeleton.labels)
        if "label_map" in inherited:
            pairs = {label: to for label, to in pairs.items() if label in known}
        if "pair_labels" in inherited:
            skeleton = replace(
                skeleton, pair_labels=[x for x in skeleton.pair_labels if x in known]
            )
        if "allow" in inherited and not set(skeleton.allow or ()) <= set(known):
            skeleton = replace(skeleton, allow=None)
    detector = "detector" in tables and origins.get("detector")
    if detector and "skeleton.label_map" in detector.inherited:
        known = label_list(tables["detector"].labels)
        # A detector with no actions of its own leaves the skeleton's names as they were mapped.
        pairs = {
            label: to for label, to in pairs.items() if to in known or tables["detector"].convention
        }
    return replace(skeleton, label_map=pairs)
