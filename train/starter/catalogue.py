"""Sweet Home 3D's furniture libraries (.sh3f): pictures of things, their textures, and people."""

from __future__ import annotations

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from ...runtime.results import Image

_PERSON = re.compile(r"\b(male|female|boy|girl)\b", re.IGNORECASE)
_TEXTURE_SIDE = 128


@dataclass(frozen=True)
class CatalogueEntry:
    library: zipfile.ZipFile
    name: str
    icon: str
    model: str
    size_xyz: tuple[float, float, float]
    """In centimetres, with y up."""
    rotation: list[float]
    """Row by row: what turns the model upright, to face z."""

    @property
    def is_person(self) -> bool:
        return bool(_PERSON.search(self.name))

    def files(self) -> dict[str, bytes]:
        """The model's folder."""
        folder = self.model.rpartition("/")[0] + "/"
        names = (name for name in self.library.namelist() if name.startswith(folder))
        return {name.removeprefix(folder): self.library.read(name) for name in names}

    def picture(self) -> Image:
        return np.asarray(PIL.Image.open(self.library.open(self.icon)).convert("RGBA"))


def read_catalogue(path: Path) -> list[CatalogueEntry]:
    library = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    text = library.read("PluginFurnitureCatalog.properties").decode("latin-1")
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
        entries[number][key] = value
    return [
        CatalogueEntry(
            library,
            entry["name"],
            entry["icon"].lstrip("/"),
            entry["model"].lstrip("/"),
            (float(entry["width"]), float(entry["height"]), float(entry["depth"])),
            [float(value) for value in entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split()],
        )
        for entry in entries.values()
    ]


def textures_of(entries: list[CatalogueEntry]) -> list[Image]:
    """The photographs of wood, cloth, print and so on that the models are covered with."""
    folders = {entry.model.rpartition("/")[0] for entry in entries}
    textures = []
    for library in dict.fromkeys(entry.library for entry in entries):
        for name in library.namelist():
            if name.endswith(".jpg") and name.rpartition("/")[0] in folders:
                picture = PIL.Image.open(library.open(name))
                picture.draft("RGB", (_TEXTURE_SIDE, _TEXTURE_SIDE))
                textures.append(np.asarray(picture.convert("RGB").resize((_TEXTURE_SIDE,) * 2)))
    return textures
