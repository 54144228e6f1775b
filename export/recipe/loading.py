"""Reading recipes, with `extends` and `--set` applied."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from ...common.errors import ActedgeError
from ...common.toml_files import Table, explain, read_toml, under
from ..stages.table import ANALYSES, STAGES
from .schema import KeyOrigins, Recipe
from .weights import is_built_in_list, is_url

BUILT_IN = Path(str(files("actedge.recipes")))
_PATH_KEY = re.compile(r"(.+_)?weights|.+_(file|folder)")
# Training from scratch needs no files.
_UNTRAINED = {
    "detector": {"weights": ""},
    "pose": {"weights": ""},
    "skeleton": {"weights": {"joint": "", "bone": ""}},
}


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str | Path, settings: Sequence[str] = ()) -> Recipe:
    """Read a built-in recipe or a TOML file. Each of `settings` is `key.path=value`."""
    path = _locate(str(name), Path())
    changes = [_with_full_paths(_parse_setting(setting), Path()) for setting in settings]
    layers = _read(path, ())
    table = reduce(_merged, [*layers, *changes])
    table = {key: value for key, value in table.items() if key not in STAGES or value is not False}
    if isinstance(table.get("train"), dict) and table["train"].get("from_scratch") is True:
        table = _merged(
            {key: _UNTRAINED[key] for key in _UNTRAINED if _lacks_weights(table, key)}, table
        )

    def convert(value: Any, schema: Any, *keys: str) -> Any:
        try:
            return msgspec.convert(value, schema)
        except msgspec.ValidationError as error:
            fault = _explain(error, schema, keys)
            raise ActedgeError(f"The recipe {name} is not valid: {fault}") from error

    analyses = {
        key: convert(table.pop(key), STAGES[key].schema, key) for key in ANALYSES if key in table
    }
    for key in table.keys() & {"analyses", "origins"}:
        raise ActedgeError(f"The recipe {name} is not valid: there is no key `{key}`.")
    recipe: Recipe = convert({"name": path.stem, **table, "analyses": analyses}, Recipe)
    layers.append(reduce(_merged, changes, {}))
    origins = {stage: _origins(layers, stage) for stage in recipe.tables}
    return msgspec.structs.replace(recipe, origins=origins)


def _origins(layers: Sequence[Table], stage: str) -> KeyOrigins:
    """Keys are inherited if they were stated no later than weights that a later layer replaces."""
    last: dict[str, int] = {}  # The layer that has the last word on each key.
    files: list[tuple[int, str]] = []
    for index, layer in enumerate(layers):
        table = layer[stage] if isinstance(layer.get(stage), dict) else {}
        if stage in layer and not table:
            last, files = {}, []
        weights = table.get("weights", {})
        streams = weights if isinstance(weights, dict) else {"": weights}
        keys = [*table, *(f"weights.{stream}" for stream in streams if stream)]
        # It names the detector's labels too.
        if isinstance(layer.get("skeleton"), dict) and "label_map" in layer["skeleton"]:
            keys.append("skeleton.label_map")
        last |= dict.fromkeys(keys, index)
        files += [(index, str(location)) for location in list(streams.values())[:1]]
    index, replaced = files[-2] if len(files) > 1 else (-1, "")
    inherited = [key for key in last if last[key] <= index]
    stated = [key for key in last if key not in inherited]
    return KeyOrigins(stated=stated, inherited=inherited, replaced=replaced)


def _lacks_weights(table: Table, stage: str) -> bool:
    return isinstance(table.get(stage), dict) and "weights" not in table[stage]


def _locate(name: str, folder: Path) -> Path:
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.toml"
    path = under(folder, name)
    if not path.is_file():
        raise ActedgeError(
            f"The recipe {name} is neither a file nor one of {', '.join(built_in_recipes())}."
        )
    return path


def _read(path: Path, extended_by: tuple[Path, ...]) -> list[Table]:
    """The tables of the recipes that it extends, and last its own."""
    if path.resolve() in extended_by:
        raise ActedgeError(f"The recipe {path} extends itself.")
    table = _with_full_paths(read_toml(path, "recipe"), path.parent)
    if "extends" not in table:
        return [table]
    base = _locate(str(table.pop("extends")), path.parent)
    return [*_read(base, (*extended_by, path.resolve())), table]


def _parse_setting(setting: str) -> Table:
    key, equals, text = setting.partition("=")
    if not equals:
        raise ActedgeError(f"--set takes KEY=VALUE, such as detector.threshold=0.5, not {setting}.")
    try:
        value = msgspec.toml.decode(f"value = {text}")["value"]
    except msgspec.DecodeError:
        value = text  # A shell has already removed the quotes from a path or a name.
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def _merged(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables and value else value
    return merged


def _with_full_paths(table: Table, folder: Path) -> Table:
    """Paths are relative to the file that states them, which is forgotten once tables merge."""

    def full(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: full(item) for key, item in value.items()}
        is_path = isinstance(value, str) and value and not is_url(value)
        return str(under(folder, value)) if is_path else value

    for stage in (table.get(name) for name in STAGES):
        if isinstance(stage, dict):
            for part in (stage, stage.get("train")):
                if isinstance(part, dict):
                    for key in filter(_PATH_KEY.fullmatch, part):
                        part[key] = full(part[key])
            if isinstance(stage.get("labels"), str) and not is_built_in_list(stage["labels"]):
                stage["labels"] = full(stage["labels"])
    training = table.get("train")
    if isinstance(training, dict) and isinstance(detector := training.get("detector"), dict):
        for key in detector.keys() & {"backbone_3d_weights", "frame_store"}:
            detector[key] = full(detector[key])
    return table


def _explain(error: msgspec.ValidationError, schema: type, keys: Sequence[str]) -> str:
    text = explain(error, schema, keys, more_keys=[] if keys else ["extends", *ANALYSES])
    text = text.replace(" analyses,", "").replace(" origins,", "")  # They are no keys of a file.
    if missing := re.fullmatch(r"`(.*)` is missing\.", text):
        example = f"{missing[1]}.joint" if missing[1] == "skeleton.weights" else missing[1]
        return f"{text} Add it, or pass --set {example}=..."
    return text
