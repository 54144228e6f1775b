"""The files that a recipe names: its weights, which may be downloaded, and its label lists."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from ...common.errors import ActedgeError
from ...common.files import read_text, replacing, sha256_of
from ...engines import cache_dir
from .schema import Labels

logger = logging.getLogger(__name__)

_BUILT_IN = Path(str(files("actedge.recipes")), "labels")


def is_url(location: str) -> bool:
    return location.startswith(("https://", "http://"))


def cached_path(url: str) -> Path:
    """Where a download is kept. The folder tells apart equal file names from different places."""
    address = urlsplit(url)._replace(fragment="")
    folder = hashlib.sha256(address.geturl().encode()).hexdigest()[:8]
    return cache_dir() / "weights" / folder / (Path(address.path).name or "weights")


def fetch_all(locations: Iterable[tuple[str, str | None]]) -> None:
    """Fetch each location, under its licence. One error names all those that cannot be had."""
    faults = []
    for location, licence in dict(locations).items():
        try:
            fetch_weights(location, licence)
        except ActedgeError as error:
            faults.append(str(error))
    if len(faults) > 1:
        faults.insert(0, f"{len(faults)} weights files are missing:")
    if faults:
        raise ActedgeError("\n  ".join(faults))


def fetch_weights(location: str, licence: str | None = None) -> Path:
    """The local file for a path or a URL. `#sha256=HEX` on a URL is its checksum, or the start."""
    if not is_url(location):
        if not Path(location).is_file():
            raise ActedgeError(f"The weights file {location} does not exist.")
        return Path(location)
    try:
        address, path = urlsplit(location), cached_path(location)
    except ValueError as error:
        raise ActedgeError(f"A weights address is not a valid URL: {error}.") from error
    # Without the user name, password and query, any of which may be a secret.
    shown = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    if not path.is_file():
        logger.info("Downloading %s\nLicence: %s", shown, licence or "not stated in the recipe")
        _download(address._replace(fragment="").geturl(), shown, path)
    for expected in parse_qs(address.fragment).get("sha256", []):
        if not (actual := sha256_of(path)).startswith(expected.lower()):
            path.unlink()
            raise ActedgeError(
                f"The file from {shown} has the checksum {actual[:16]}, not {expected[:16]}, and "
                "was deleted. Try again, or set this stage's `weights` to a file that you trust."
            )
    return path


def _download(url: str, shown: str, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        with replacing(path) as scratch:
            pooch.retrieve(url, None, fname=scratch.name, path=scratch.parent, progressbar=True)
    except OSError as error:  # The exceptions of `requests` are OSErrors too.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        raise ActedgeError(
            f"Cannot download {shown} ({cause}). Fetch it another way and save it as {path}."
        ) from error


def read_labels(labels: Labels | None, count: int, stage: str) -> list[str]:
    """The names of a network's `count` classes."""
    if labels is None:
        return [f"{stage} class {index}" for index in range(count)]
    labels = label_list(labels)
    if len(labels) != count:
        raise ActedgeError(
            f"The {stage} checkpoint has {count} classes, but the recipe lists {len(labels)} "
            f"labels. Use the matching checkpoint, or set {stage}.labels."
        )
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ActedgeError(f"{stage}.labels has {repeated[0]!r} more than once.")
    return labels


def label_list(labels: Labels | None) -> list[str]:
    if not isinstance(labels, str):
        return labels or []
    path = _BUILT_IN / f"{labels}.txt" if is_built_in_list(labels) else Path(labels)
    return [line.strip() for line in read_text(path, "labels").splitlines() if line.strip()]


def is_built_in_list(name: str) -> bool:
    return name in {path.stem for path in _BUILT_IN.glob("*.txt")}
