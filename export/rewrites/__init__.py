"""Exact rewrites: the same function as the published network, in a form that runs faster."""

from typing import Literal

Target = Literal["cpu", "gpu"]
