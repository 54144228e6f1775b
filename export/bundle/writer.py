"""Writing a bundle, so that it appears whole or not at all."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.files import put_in_place, scratch_beside, sync
from ...runtime.bundle.folder import MANIFEST_NAME
from ...runtime.bundle.manifest import Manifest, StoredFile

REPORT_NAME = "report.html"

_STORED_NAME = re.compile(r"[a-z._0-9]+(-planes)?-[0-9a-f]{8}\.(onnx|npz)")
_DESKTOP_LITTER = (".DS_Store", "Thumbs.db")


class BundleWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._by_checksum: dict[str, StoredFile] = {}

    def add(self, stem: str, suffix: str, content: bytes) -> StoredFile:
        """Store a file, unless the same bytes are already there under another name."""
        sha256 = hashlib.sha256(content).hexdigest()
        if sha256 not in self._by_checksum:
            name = f"{stem}-{sha256[:8]}{suffix}"
            (self.folder / name).write_bytes(content)
            self._by_checksum[sha256] = StoredFile(name=name, sha256=sha256)
        return self._by_checksum[sha256]

    def add_arrays(self, stem: str, arrays: Mapping[str, NDArray[Any]]) -> StoredFile:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return self.add(stem, ".npz", buffer.getvalue())

    def add_manifest(self, manifest: Manifest) -> None:
        text = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
        (self.folder / MANIFEST_NAME).write_bytes(text + b"\n")


@contextmanager
def writing_bundle(target: Path) -> Iterator[BundleWriter]:
    """Yield a writer whose folder takes the place of `target` if the block succeeds."""
    target = target.resolve()
    _check_replaceable(target)
    with scratch_beside(target) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield BundleWriter(new)
        try:
            sync(new)  # First, so that the earlier bundle is away for only an instant.
            _check_replaceable(target)
            if target.exists():
                target.rename(old)
            put_in_place(new, target)
        except OSError as error:
            raise ActedgeError(f"Cannot write {target}: {error.strerror}.") from error
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def _check_replaceable(target: Path) -> None:
    """Only a folder that holds nothing but an earlier bundle may be replaced."""
    if not target.exists():
        return
    if not target.is_dir():
        raise ActedgeError(f"Cannot write the bundle {target}: it is a file. Name a folder.")
    names = sorted(path.name for path in target.iterdir())
    is_bundle = any(map(_STORED_NAME.fullmatch, names))
    ours = {*_DESKTOP_LITTER, *((MANIFEST_NAME, REPORT_NAME) if is_bundle else ())}
    if foreign := [name for name in names if name not in ours and not _STORED_NAME.fullmatch(name)]:
        raise ActedgeError(
            f"Cannot write the bundle {target}: it holds {foreign[0]}, which is no part of a "
            "bundle and would be lost. Move that, or name another folder."
        )
