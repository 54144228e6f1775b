"""Reading recipes and their label lists, with `extends` and `--set` applied."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from ..runtime.errors import ActedgeError
from .recipe import Labels, Recipe
from .weights import is_url

BUILT_IN = Path(str(files("actedge.recipes")))
_STAGES = ("detector", "pose", "skeleton")

Table = dict[str, Any]


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_recipe(name: str | Path, settings: Sequence[str] = ()) -> Recipe:
    """Read a built-in recipe or a TOML file. Each of `settings` is `key.path=value`."""
    path = _locate(str(name), Path())
    table = _read(path, ())
    for setting in settings:
        table = _merged(table, _with_full_paths(_parse_setting(setting), Path()))
    table = {key: value for key, value in table.items() if key not in _STAGES or value is not False}
    try:
        return msgspec.convert({"name": path.stem, **table}, Recipe)
    except msgspec.ValidationError as error:
        raise ActedgeError(f"The recipe {name} is not valid: {_explain(error)}") from error


def read_labels(labels: Labels | None, count: int, stage: str) -> list[str]:
    """The names of a network's `count` classes."""
    if labels is None:
        return [f"{stage} class {index}" for index in range(count)]
    if isinstance(labels, str):
        path = BUILT_IN / "labels" / f"{labels}.txt" if _is_built_in_list(labels) else Path(labels)
        labels = [line.strip() for line in _text(path, "labels").splitlines() if line.strip()]
    if len(labels) != count:
        raise ActedgeError(
            f"The {stage} checkpoint has {count} classes, but the recipe lists {len(labels)} "
            f"labels. Use the matching checkpoint, or set {stage}.labels."
        )
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ActedgeError(f"{stage}.labels has {repeated[0]!r} more than once.")
    return labels


def suggestion(word: str, choices: Sequence[str]) -> str:
    close = get_close_matches(word, choices, n=1)
    return f" Did you mean `{close[0]}`?" if close else ""


def _locate(name: str, folder: Path) -> Path:
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.toml"
    path = _under(folder, name)
    if not path.is_file():
        raise ActedgeError(
            f"The recipe {name} is neither a file nor one of {', '.join(built_in_recipes())}."
        )
    return path


def _read(path: Path, extended_by: tuple[Path, ...]) -> Table:
    if path.resolve() in extended_by:
        raise ActedgeError(f"The recipe {path} extends itself.")
    try:
        table: Table = msgspec.toml.decode(_text(path, "recipe"))
    except msgspec.DecodeError as error:
        raise ActedgeError(f"The recipe {path} is not valid TOML: {error}.") from error
    table = _with_full_paths(table, path.parent)
    if "extends" not in table:
        return table
    base = _locate(str(table.pop("extends")), path.parent)
    return _merged(_read(base, (*extended_by, path.resolve())), table)


def _text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ActedgeError(f"Cannot read the {what} file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ActedgeError(
            f"The {what} file {path} is not UTF-8 text. Save it as UTF-8."
        ) from error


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
        is_path = isinstance(value, str) and not is_url(value)
        return str(_under(folder, value)) if is_path else value

    for stage in (table.get(name) for name in _STAGES):
        if isinstance(stage, dict):
            if "weights" in stage:
                stage["weights"] = full(stage["weights"])
            if isinstance(stage.get("labels"), str) and not _is_built_in_list(stage["labels"]):
                stage["labels"] = full(stage["labels"])
    return table


def _under(folder: Path, name: str) -> Path:
    # Unlike pathlib's, this leaves the `~name` of an unknown user as it is.
    return folder / os.path.expanduser(name)  # noqa: PTH111


def _is_built_in_list(name: str) -> bool:
    return name in {path.stem for path in (BUILT_IN / "labels").glob("*.txt")}


def _explain(error: msgspec.ValidationError) -> str:
    message, _, place = str(error).partition(" - at ")
    keys = re.findall(r"\.(\w+)", place)
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", message):
        key = ".".join([*keys, found[1]])
        return f"there is no key `{key}`.{suggestion(found[1], _keys_of(keys))}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", message):
        key = ".".join([*keys, found[1]])
        example = f"{key}.joint" if key == "skeleton.weights" else key
        return f"`{key}` is missing. Add it, or pass --set {example}=..."
    return f"`{'.'.join(keys)}`: {message}." if keys else f"{message}."


def _keys_of(keys: Sequence[str]) -> list[str]:
    """The keys that the table at this path accepts."""
    kind: Any = msgspec.inspect.type_info(Recipe)
    for key in keys:
        kind = next(field.type for field in kind.fields if field.name == key)
        kind = next(t for t in getattr(kind, "types", [kind]) if hasattr(t, "fields"))
    return [field.name for field in kind.fields] + ([] if keys else ["extends"])
