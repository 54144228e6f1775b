"""The link score of YOWO (Köpüklü, Wei and Rigoll, 2019)."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

PRODUCT_WEIGHT = 0.5  # the paper's alpha; its beta, on the overlap, is 1


def link_score(
    before: NDArray[Any] | float, after: NDArray[Any] | float, overlap: NDArray[Any] | float
) -> Any:
    """The worth of joining two boxes, from their scores for one label and their IoU.

    The paper's gate, which allows no link without overlap, is the caller's to apply: the
    published code leaves it out.
    """
    return overlap + before + after + PRODUCT_WEIGHT * before * after
