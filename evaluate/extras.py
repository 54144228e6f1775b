"""The packages that only some protocols need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..common.errors import ActedgeError


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ActedgeError(
            f"This evaluation needs {module}, which did not load ({error}). "
            'In actedge\'s folder, run pip install ".[eval]".'
        ) from error
