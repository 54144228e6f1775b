"""The action-similarity vector: twelve measures between two videos, for each of four features.

The measures are those of Kliper-Gross, Hassner and Wolf (TPAMI 2012, table 3).
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...results import Floats
from .descriptions import FEATURES, unit

MEASURES = 12
_TINY = 1e-12

_Doubles = NDArray[np.float64]


def similarity_vector(first: Mapping[str, Floats], second: Mapping[str, Floats]) -> Floats:
    """48 values from two `Description.features`, or 36 from a backbone's. It is symmetric."""
    pairs = ((unit(first[name]), unit(second[name])) for name in FEATURES if name in first)
    rows = [_measures(a.astype(np.float64), b.astype(np.float64)) for a, b in pairs]
    return np.array(rows, np.float32).ravel()


def _measures(a: _Doubles, b: _Doubles) -> list[float]:
    product = float(a @ b)
    both = np.maximum(a + b, _TINY)
    # The last four compare distributions.
    p, q = (each / max(each.sum(), _TINY) for each in (a, b))
    return [
        product,
        np.sqrt(product),
        np.sqrt(np.sqrt(a * b).sum()),
        np.sqrt((a * b / both).sum()),
        product / max(float(np.sqrt((a @ a) * (b @ b))), _TINY),
        np.sqrt(((a - b) ** 2 / both).sum()),
        np.abs(a - b).sum(),
        np.sqrt(((np.sqrt(a) - np.sqrt(b)) ** 2).sum()),
        np.sqrt(((p - q) ** 2).sum()),
        (p - q) @ np.log((p + _TINY) / (q + _TINY)) / 2,
        np.sqrt(np.maximum(p, q) / np.maximum(p + q, _TINY)).sum(),
        np.minimum(p, q).sum(),
    ]
