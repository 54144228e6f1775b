"""Reading the TOML files that users type, and saying what is wrong with them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from .errors import ActedgeError
from .files import read_text
from .secrets import redact

Table: TypeAlias = dict[str, Any]

_ESCAPE = "Unescaped|Invalid hex"


def read_toml(path: Path, what: str) -> Table:
    try:
        table: Table = msgspec.toml.decode(read_text(path, what))
    except msgspec.DecodeError as error:
        # Windows paths are the usual cause, and the parser speaks only of an escape.
        advice = (
            " Put a path with `\\` in 'single quotes'." if re.search(_ESCAPE, str(error)) else ""
        )
        message = f"The {what} {path} is not valid TOML: {redact(str(error))}.{advice}"
        raise ActedgeError(message) from None
    return table


def under(folder: Path, name: str) -> Path:
    """The path that `name` means in a file that lies in `folder`."""
    # Unlike pathlib's, this leaves the `~name` of an unknown user as it is. A file written on
    # Windows has backslashes.
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


def suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), by_lower_case, n=1)
    return f" Did you mean `{by_lower_case[close[0]]}`?" if close else ""


def explain(
    error: msgspec.ValidationError,
    schema: type,
    within: Sequence[str] = (),
    more_keys: Sequence[str] = (),
) -> str:
    """Why the table at the keys `within` is no `schema`. It may also have `more_keys`."""
    message, _, place = str(error).partition(" - at ")
    keys = re.findall(r"\.(\w+)", place)
    path = [*within, *keys]
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", message):
        known = [*_keys_of(schema, keys), *([] if keys else more_keys)]
        advice = suggestion(found[1], known) or f" The keys there are {', '.join(known)}."
        return f"there is no key `{'.'.join([*path, found[1]])}`.{advice}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", message):
        return f"`{'.'.join([*path, found[1]])}` is missing."
    message = message.rstrip(".")
    return f"`{'.'.join(path)}`: {message}." if path else f"{message}."


def _keys_of(schema: type, keys: Sequence[str]) -> list[str]:
    """The keys that the table at this path accepts."""
    kind: Any = msgspec.inspect.type_info(schema)
    for key in keys:
        kind = _table_in(next(field.type for field in kind.fields if field.encode_name == key))
    return [field.encode_name for field in kind.fields]


def _table_in(kind: Any) -> Any:
    """The table that an optional table, or a list of tables, stands for."""
    if kind is None or hasattr(kind, "fields"):
        return kind
    inner = getattr(kind, "types", None) or [getattr(kind, "item_type", None)]
    return next(filter(None, map(_table_in, inner)), None)
