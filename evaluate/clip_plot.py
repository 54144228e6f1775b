"""A t-SNE plot of videos' descriptors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path, PurePath

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from ..common.errors import ActedgeError
from ..common.files import replacing
from ..runtime.analyses.clips import Index
from ..runtime.results import Floats

_SUFFIXES = (".png", ".svg", ".pdf")
_FEWEST_POINTS, _MOST_POINTS = 4, 20_000
_COMPONENTS, _PERPLEXITY = 50, 30
_MARKERS, _COLOURS = "o^sD", 10
_LONGEST_NAME = 32
_LARGEST_POINT = 45  # An area. The legend shows this size.


def plot_index(
    index: Index, path: str | PathLike[str], groups: Sequence[str] | None = None, seed: int = 0
) -> Floats:
    """Draw a point for each row, and return them. `groups` is by default `usual_groups`."""
    check_plot(path)
    groups = usual_groups(index) if groups is None else groups
    if len(groups) != len(index):
        raise ActedgeError(f"There are {len(groups)} groups for the {len(index)} rows of an index.")
    points = embed(index.descriptors, seed)
    figure = Figure((9, 6), 130, layout="constrained")
    axes, size = figure.subplots(), float(np.clip(4000 / len(points), 4, _LARGEST_POINT))
    axes.set(xticks=[], yticks=[], title=f"t-SNE of {len(points)} C3D descriptors")
    shown = sorted(name for name, _ in Counter(groups).most_common(len(_MARKERS) * _COLOURS))
    x, y = points[~np.isin(groups, shown)].T
    axes.scatter(x, y, size, "lightgrey", linewidths=0)
    handles = []
    for place, name in enumerate(shown):
        marker, colour = divmod(place, _COLOURS)
        x, y = points[np.asarray(groups) == name].T
        handles.append(
            axes.scatter(x, y, size, f"C{colour}", marker=_MARKERS[marker], linewidths=0)
        )
    if any(shown):
        names = [n if len(n) <= _LONGEST_NAME else f"…{n[1 - _LONGEST_NAME :]}" for n in shown]
        columns, scale = len(names) // 21 + 1, (_LARGEST_POINT / size) ** 0.5
        legend = figure.legend(
            handles, names, loc="outside right upper", ncols=columns, markerscale=scale
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    with replacing(Path(path)) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower())
    return points


def check_plot(path: str | PathLike[str]) -> None:
    """What can be known to fail before any video is described."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ActedgeError(f"The name of a plot ends in {', '.join(_SUFFIXES)}; {path} does not.")


def usual_groups(index: Index) -> list[str]:
    """Each row's folder if there are several, as with a folder a class, or else its label."""
    folders = folders_of(index)
    return folders if len(set(folders)) > 1 else index.labels.tolist()


def folders_of(index: Index) -> list[str]:
    return [PurePath(source).parent.name for source in index.sources.tolist()]


def embed(descriptors: Floats, seed: int = 0) -> Floats:
    count = len(descriptors)
    if not _FEWEST_POINTS <= count <= _MOST_POINTS:
        raise ActedgeError(
            f"A plot takes {_FEWEST_POINTS} to {_MOST_POINTS:,} videos or pieces, not {count:,}."
        )
    if not np.ptp(descriptors, axis=0).any():
        raise ActedgeError("Every descriptor is the same, so there is nothing to plot.")
    components = min(_COMPONENTS, *descriptors.shape)
    pca = PCA(components, random_state=seed)
    # t-SNE looks at three times as many neighbours as its perplexity.
    perplexity = min(_PERPLEXITY, (count - 1) / 3)
    tsne = TSNE(perplexity=perplexity, random_state=seed)
    return np.asarray(tsne.fit_transform(pca.fit_transform(descriptors)), np.float32)
