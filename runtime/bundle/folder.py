"""Opening a bundle, and checking each file against its checksum before it is used."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.files import sha256_of
from ...engines import Dialect, Graph
from ..analyses import analysers
from .manifest import FORMAT_VERSION, Manifest, StoredFile, StoredGraph, stage_of

MANIFEST_NAME = "manifest.json"


class _Header(msgspec.Struct):
    format_version: int


class Bundle:
    """A folder written by `actedge export`."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = self._read_manifest()
        self._intact: set[str] = set()

    def graph(self, stored: StoredGraph, dialect: Dialect | None = None) -> Graph:
        path, sha256 = self.path(stored.file), stored.file.sha256
        return Graph(path, sha256, stored.precision, stored.shapes, stored.fp32_layers, dialect)

    def arrays(self, stored: StoredFile) -> dict[str, NDArray[Any]]:
        with np.load(self.path(stored), allow_pickle=False) as archive:
            return dict(archive)

    def path(self, stored: StoredFile) -> Path:
        path = self.folder / stored.name
        if stored.name not in self._intact:
            if not path.is_file():
                raise self._damaged(f"{stored.name} is missing")
            if sha256_of(path) != stored.sha256:
                raise self._damaged(f"{stored.name} does not match its checksum")
            self._intact.add(stored.name)
        return path

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in (MANIFEST_NAME, *(f.name for f in self._stored()))]

    def check_files(self) -> None:
        """Check every file, also those that only another backend would load."""
        for stored in self._stored():
            self.path(stored)

    def _stored(self) -> Iterator[StoredFile]:
        for model in self.manifest.models.values():
            yield model.samples
            if isinstance(model.simulated, StoredFile):
                yield model.simulated
            for variant in (*model.variants, *model.fallbacks, model.reference):
                yield from (graph.file for graph in (variant.network, variant.history) if graph)
        yield from (graph.file for graph in self.manifest.imaging.values())

    def _read_manifest(self) -> Manifest:
        path = self.folder / MANIFEST_NAME
        if not path.is_file():
            cause = f"it has no {MANIFEST_NAME}" if self.folder.exists() else "it does not exist"
            raise ActedgeError(
                f"{self.folder} is not a bundle: {cause}. Make one with `actedge export`."
            )
        try:
            text = path.read_text(encoding="utf-8-sig")
            version = msgspec.json.decode(text, type=_Header).format_version
            if version > FORMAT_VERSION:
                raise ActedgeError(
                    f"The bundle {self.folder} has format {version}, and this actedge reads up to "
                    f"{FORMAT_VERSION}. Upgrade actedge."
                )
            manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._damaged(f"{MANIFEST_NAME} cannot be read ({error})") from error
        for role in ("detector", "pose", "skeleton"):
            if (getattr(manifest, role) is None) == (role in manifest.models):
                raise self._damaged(f"{MANIFEST_NAME} describes only half of the {role} stage")
        for name in manifest.analyses:
            if name not in analysers():
                raise ActedgeError(f"The bundle {self.folder} has a {name} stage. Upgrade actedge.")
            if name not in map(stage_of, manifest.models):
                raise self._damaged(f"{MANIFEST_NAME} describes only half of the {name} stage")
        if isinstance(getattr(manifest.detector, "bank_clips", None), int) != (
            "bank" in manifest.models
        ):
            raise self._damaged(f"{MANIFEST_NAME} describes only half of the feature bank")
        return manifest

    def _damaged(self, cause: str) -> ActedgeError:
        return ActedgeError(
            f"The bundle {self.folder} is damaged: {cause}. Copy or export it again."
        )
