"""A bundle's C3D on whole videos."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby, islice
from os import PathLike
from typing import TypeAlias

import numpy as np
from tqdm import tqdm

from ....common.errors import ActedgeError
from ....engines import BackendName, open_backend
from ...bundle.folder import Bundle
from ...bundle.loading import build_model
from ...bundle.model import INPUT, Outputs
from ...pipeline import Pipeline
from ...results import Image
from ...video import Source
from ...video.find import find_sources
from ..contract import ticks_of
from .analyser import NAME, ClipSettings, cut_clips
from .descriptions import Description, mean_features, similarity_vector
from .index import Index

logger = logging.getLogger(__name__)

Video: TypeAlias = str | PathLike[str] | Source
_Clip: TypeAlias = list[tuple[float, Image]]


class Describer(ExitStack):
    """The clips stage of a bundle, loaded without the others, or that of an open pipeline.

    >>> with Describer("build/c3d") as describer:
    ...     matches = describer.index("archive/").search(describer.describe("query.mp4"))
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | Bundle | Pipeline,
        backend: BackendName = "auto",
        *,
        threads: int | None = None,
    ) -> None:
        super().__init__()
        pipeline = None
        if isinstance(bundle, Pipeline):
            pipeline, bundle = bundle, bundle.bundle
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        if NAME not in self.bundle.manifest.analyses:
            raise ActedgeError(
                f"The bundle {self.bundle.folder} has no clips stage. Export a recipe that has "
                "one, such as c3d."
            )
        self._analysis = self.bundle.manifest.analyses[NAME]
        self.labels, self.settings = self._analysis.labels, ClipSettings.of(self._analysis)
        if pipeline:
            self._model = pipeline.chain.models[NAME]
            return
        with ExitStack() as stack:
            opened = stack.enter_context(closing(open_backend(backend, threads=threads)))
            logger.info("Backend: %s %s on %s", opened.name, opened.version, opened.device)
            self._model = build_model(self.bundle, NAME, opened).model
            self.push(stack.pop_all())

    def describe(self, video: Video) -> Description:
        """One video or folder of frames, of any length, in bounded memory."""
        (whole,) = self._pieces(one_source(video), math.inf)
        return whole

    def describe_all(self, *videos: Video, piece_s: float | None = None) -> Iterator[Description]:
        """Every video in these files and folders, whole or in pieces of about `piece_s`."""
        if piece_s is not None and not piece_s >= 0.01:
            raise ActedgeError(f"A piece must last at least 0.01 s, not {piece_s:g}.")
        sources = tqdm(_sources(videos), "Describing", unit="video", leave=False, disable=None)
        return (piece for source in sources for piece in self._pieces(source, piece_s or math.inf))

    def index(self, *videos: Video, piece_s: float | None = None) -> Index:
        """The same, to search or to save. Files that end in .npz are indexes, and are joined."""
        saved = [v for v in videos if isinstance(v, str | PathLike) and Index.is_file(v)]
        parts = [Index.load(path, self.settings.fingerprint) for path in saved]
        described = self.describe_all(*(v for v in videos if v not in saved), piece_s=piece_s)
        return Index.joined([*parts, *(Index.of(each) for each in described)])

    def same(self, first: Video | Description, second: Video | Description) -> float:
        """The probability that two videos show the same action, if half of all pairs do."""
        self.require_same()
        a, b = (v if isinstance(v, Description) else self.describe(v) for v in (first, second))
        measures = similarity_vector(a.features, b.features)
        odds = measures @ np.array(self.settings.same_weights) + self.settings.same_bias
        return float(np.exp(-np.logaddexp(0, -odds)))

    def require_same(self) -> None:
        if self.settings.same_weights is None:
            raise ActedgeError(
                f"The bundle {self.bundle.folder} has not learned what the same action is. "
                "`actedge train` teaches that, given two videos of one class and one of another."
            )

    def _pieces(self, source: Source, piece_s: float) -> Iterator[Description]:
        framing, settings = self._analysis.framing, self.settings
        ticks = ((t, framing(frame.image)) for t, frame in ticks_of(self._analysis, source))
        described = False
        for _, clips in groupby(cut_clips(ticks, settings.stride), lambda c: c[0][0] // piece_s):
            span_s: list[float] = []
            features = mean_features(self._batches(clips, span_s), settings.svm_bias)
            start_s, end_s = span_s
            yield Description(
                source.name, start_s, end_s, features, self.labels, settings.fingerprint
            )
            described = True
        if not described:
            raise ActedgeError(f"{source.name} has no frames.")

    def _batches(self, clips: Iterator[_Clip], span_s: list[float]) -> Iterator[Outputs]:
        """Also keeps the first and the latest time in `span_s`."""
        while batch := list(islice(clips, self._model.max_batch)):
            span_s[:] = [span_s[0] if span_s else batch[0][0][0], batch[-1][-1][0]]
            yield self._model.run([{INPUT: np.array([[f for _, f in clip] for clip in batch])}])


def one_source(video: Video) -> Source:
    sources = _sources([video])
    if len(sources) > 1:
        raise ActedgeError(f"{video} holds {len(sources)} videos. Name one of them.")
    return sources[0]


def _sources(videos: Iterable[Video]) -> list[Source]:
    paths = [video for video in videos if isinstance(video, str | PathLike)]
    return [*find_sources(paths), *(v for v in videos if not isinstance(v, str | PathLike))]
