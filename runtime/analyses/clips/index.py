"""Many videos' descriptors, to store and to search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ....common.errors import ActedgeError
from ....common.files import refuse_folder, replacing, scratch_beside
from ...results import Floats
from ...video.frame import check_file
from .descriptions import Description

_SUFFIX = ".npz"
# A lone array is no context manager: an AttributeError on Python 3.10, and a TypeError later.
_DAMAGE = AttributeError, BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError


class Match(NamedTuple):
    source: str
    start_s: float
    end_s: float
    # The cosine of the two descriptors, from 0 to 1.
    similarity: float


@dataclass(frozen=True)
class Index:
    """Parallel arrays, a row for each video or piece. Its file has these names, and no pickle."""

    fingerprint: str
    descriptors: Floats
    sources: NDArray[np.str_]
    spans_s: NDArray[np.float64]  # [rows, 2]
    # The classifier's choice, or "" from a backbone.
    labels: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def of(cls, description: Description) -> Index:
        return cls(
            description.fingerprint,
            description.descriptor[None],
            np.array([description.source]),
            np.array([[description.start_s, description.end_s]]),
            np.array([label for label, _ in description.best()] or [""]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Index]) -> Index:
        """Of rows for the same piece of the same source, the last one stays."""
        if not parts:
            raise ActedgeError("An index needs at least one video.")
        for part in parts:
            part._check(parts[0].fingerprint, "One of the indexes")
        names = [field.name for field in fields(cls)[1:]]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        keys = zip(arrays["sources"].tolist(), map(tuple, arrays["spans_s"].tolist()), strict=True)
        rows = list({key: row for row, key in enumerate(keys)}.values())
        return cls(parts[0].fingerprint, **{name: array[rows] for name, array in arrays.items()})

    @staticmethod
    def is_file(path: str | PathLike[str]) -> bool:
        return Path(path).suffix.lower() == _SUFFIX

    @classmethod
    def load(cls, path: str | PathLike[str], fingerprint: str | None = None) -> Index:
        check_file(Path(path))
        try:
            with np.load(path, allow_pickle=False) as file:
                index = cls(str(file["fingerprint"]), *(file[f.name] for f in fields(cls)[1:]))
            if not index._is_whole():
                raise ValueError
        except _DAMAGE as error:
            raise ActedgeError(
                f"{path} is not an index, or is damaged. `actedge clips describe -o` writes one."
            ) from error
        index._check(fingerprint or index.fingerprint, str(path))
        return index

    def save(self, path: str | PathLike[str]) -> None:
        self.check_target(path)
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def check_target(cls, path: str | PathLike[str]) -> None:
        """Worth calling before hours of describing. It also keeps a video from being replaced."""
        if not cls.is_file(path):
            raise ActedgeError(f"The name of an index ends in {_SUFFIX}, and {path} does not.")
        refuse_folder(Path(path))
        with scratch_beside(Path(path)):
            pass

    def search(self, query: Description, count: int = 10) -> list[Match]:
        """The rows most like `query`, best first. The search is exact."""
        self._check(query.fingerprint, "The index")
        similarities = self.descriptors @ query.descriptor
        rows = np.argsort(-similarities, kind="stable")[:count]
        return [
            Match(str(self.sources[row]), start_s, end_s, float(similarities[row]))
            for row, (start_s, end_s) in zip(rows, self.spans_s[rows].tolist(), strict=True)
        ]

    def _check(self, fingerprint: str, what: str) -> None:
        if fingerprint != self.fingerprint:
            raise ActedgeError(
                f"{what} was made by another network, whose descriptors cannot be compared with "
                "this one's. Describe its videos again."
            )

    def _is_whole(self) -> bool:
        rows, width = self.descriptors.shape
        arrays = self.sources, self.labels, self.spans_s, self.descriptors
        forms = [(array.dtype.kind, array.shape) for array in arrays]
        wanted = [("U", (rows,)), ("U", (rows,)), ("f", (rows, 2)), ("f", (rows, width))]
        return forms == wanted and rows > 0 and bool(np.isfinite(self.descriptors).all())
