"""The folder that a run writes: whose it is, and the recipe that leads from it to `export`."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from filelock import FileLock, Timeout
from torch import nn

from ..common.errors import ActedgeError
from ..common.files import replacing
from ..export.recipe.schema import Recipe
from ..export.recipe.weights import is_built_in_list, is_url
from ..export.stages.table import STAGES
from .data.dataset import Dataset
from .loop import SNAPSHOT

RECIPE_NAME = "recipe.toml"
REPORT_NAME = "training.json"
# These change how fast a run goes, and may differ when it resumes.
_FREE_TO_CHANGE = ("train.workers", "train.mixed_precision")


class Output:
    """A run owns a folder that it found empty. Until it is done, `unfinished/` says so."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache = folder / "unfinished"
        self.logs = folder / "logs"
        self._identity = self.cache / "run.json"

    def check(self) -> None:
        if not self.folder.exists() or self._identity.exists():
            return
        if not self.folder.is_dir() or any(self.folder.iterdir()):
            what = "a finished run" if (self.folder / RECIPE_NAME).exists() else "something else"
            raise ActedgeError(f"{self.folder} already holds {what}. Name a new or empty folder.")

    @contextmanager
    def claimed(self, recipe: Recipe, stages: Sequence[str], *data: Dataset) -> Iterator[None]:
        """Start a run, or resume the same one."""
        self.check()
        self.cache.mkdir(parents=True, exist_ok=True)
        self._identity.touch()
        lock = FileLock(self.cache / "run.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise ActedgeError(f"Another run is training into {self.folder}.") from error
        try:
            identity = _flat(msgspec.json.decode(msgspec.json.encode(recipe)))
            identity |= {"choice of stages": list(stages), "set of data": _digest(data)}
            self._continue_or_clear({k: v for k, v in identity.items() if k not in _FREE_TO_CHANGE})
            yield
        finally:
            lock.release()
        shutil.rmtree(self.cache)
        for snapshot in self.logs.glob(f"*/{SNAPSHOT}"):
            snapshot.unlink()

    def _continue_or_clear(self, identity: dict[str, Any]) -> None:
        if recorded := self._identity.read_bytes():
            earlier = msgspec.json.decode(recorded)
            differing = [k for k in identity | earlier if identity.get(k) != earlier.get(k)]
            saved = {path.parent.name for path in self.logs.glob(f"*/{SNAPSHOT}")}
            begun = {name if name in STAGES else "skeleton" for name in saved}
            # Mending a later stage's batch or rate must not cost the stages that are done.
            free = tuple(f"train.{stage}." for stage in STAGES if stage not in begun)
            if saved and (binding := [key for key in differing if not key.startswith(free)]):
                raise ActedgeError(
                    f"{self.folder} holds an unfinished run with another {binding[0]}. "
                    "Resume it with the command that started it, or name another folder."
                )
            if differing and not saved:  # It stopped before it had learned anything.
                for folder in (self.logs, self.cache / "data"):
                    shutil.rmtree(folder, ignore_errors=True)
        with replacing(self._identity) as scratch:
            scratch.write_bytes(msgspec.json.encode(identity))

    def write_weights(self, name: str, network: nn.Module) -> None:
        tensors = {key: tensor.contiguous() for key, tensor in network.state_dict().items()}
        with replacing(self.folder / f"{name}.safetensors") as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors))

    def write_report(self, report: Mapping[str, Any]) -> None:
        with replacing(self.folder / REPORT_NAME) as scratch:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(report)))

    def write_recipe(self, recipe: Recipe, trained: Mapping[str, dict[str, Any]]) -> None:
        """`trained` has the changes to each stage. The others' files are copied beside it."""
        table = msgspec.to_builtins(recipe) | {"name": self.folder.resolve().name}
        del table["train"]
        table |= table.pop("analyses")
        for stage in recipe.tables:
            changes = trained.get(stage, {})
            kept = {key: value for key, value in table[stage].items() if key not in changes}
            table[stage] |= self._copied(stage, kept) | changes
        if "detector" in trained and table["skeleton"]:
            # A skeleton label can be fused only with a label that the detector still has.
            pairs, known = table["skeleton"]["label_map"].items(), table["detector"]["labels"]
            table["skeleton"]["label_map"] = {label: to for label, to in pairs if to in known}
        with replacing(self.folder / RECIPE_NAME) as scratch:
            scratch.write_bytes(msgspec.toml.encode(_without_none(table)))

    def _copied(self, stage: str, table: Mapping[str, Any]) -> dict[str, Any]:
        """The folder then moves as a whole, and outlives the files that it was trained beside."""

        def copy(location: str, name: str) -> str:
            if is_url(location):
                return location
            name += Path(location).suffix
            with replacing(self.folder / name) as scratch:
                shutil.copyfile(location, scratch)
            return name

        changes: dict[str, Any] = {}
        for key, value in table.items():
            if isinstance(value, dict) and key == "weights":
                changes[key] = {stream: copy(path, stream) for stream, path in value.items()}
            elif value and key.endswith(("weights", "_file")):
                changes[key] = copy(value, stage if key == "weights" else f"{stage}-{key}")
        labels = table.get("labels")
        if isinstance(labels, str) and not is_built_in_list(labels):
            changes["labels"] = copy(labels, f"{stage}-labels")
        return changes


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _without_none(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    return {key: _without_none(value) for key, value in table.items() if value is not None}


def _digest(data: Sequence[Dataset]) -> str:
    digest = hashlib.sha256()
    for part in data:
        digest.update(repr((part.labels, len(part.videos), len(part.clips))).encode())
        for video in part.videos:
            for key in video.keyframes:
                for array in (key.boxes_xyxy, key.actions, key.keypoints):
                    digest.update(array.tobytes())
        for clip in part.clips:
            digest.update(f"{clip.label} {clip.rate_hz}".encode() + clip.keypoints.tobytes())
    return digest.hexdigest()
