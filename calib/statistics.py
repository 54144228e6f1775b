"""What values each tensor takes on the calibration samples, in memory of a fixed size."""

from __future__ import annotations

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from math import gcd, prod
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ..common.errors import ActedgeError
from ..common.files import replacing
from .graph import Array, Batch, Network, Runner, Writer
from .int8.placement import quantisable_layers

# A magnitude's bin is the top half of its bits, which gives 128 bins an octave whatever the range.
# So one pass is enough, and an outlier costs the bulk no resolution.
_FIRST_BIN, _BINS = (127 - 24) * 128, 48 * 128
BIN_EDGES = (np.arange(_FIRST_BIN, _FIRST_BIN + _BINS + 1, dtype=np.uint32) << 16).view(np.float32)
_VALUES_PER_SAMPLE = 16384
_DIVISOR_INPUT = {"Div": 1, "Reciprocal": 0, "Log": 0}


@dataclass(frozen=True, eq=False)
class Statistics:
    """Magnitudes, by tensor name. They hold only for the graph and weights they were taken from."""

    # The largest, for every float activation.
    peaks: dict[str, float]
    # The smallest, for tensors that something is divided by.
    floors: dict[str, float]
    # Counts between `BIN_EDGES`, zeros left out, for tensors that may be quantised.
    histograms: dict[str, Array]

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(
                file,
                peak_names=list(self.peaks),
                peaks=list(self.peaks.values()),
                floor_names=list(self.floors),
                floors=list(self.floors.values()),
                histogram_names=list(self.histograms),
                histograms=list(self.histograms.values()),
            )

    @staticmethod
    def load(path: Path) -> Statistics:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                return Statistics(
                    dict(zip(saved["peak_names"].tolist(), saved["peaks"].tolist(), strict=True)),
                    dict(zip(saved["floor_names"].tolist(), saved["floors"].tolist(), strict=True)),
                    dict(zip(saved["histogram_names"].tolist(), saved["histograms"], strict=True)),
                )
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise ActedgeError(
                f"Cannot read the calibration ranges in {path}: {error}. "
                "Delete the file to measure them again."
            ) from error


def collect_statistics(model: ModelProto, feeds: Iterable[Batch]) -> Statistics:
    """Run the batches once. Tensors are reduced inside the graph, so none outlives its readers."""
    probed, probes = _with_probes(Network(model))
    runner = Runner(probed)
    del probed
    peaks: dict[str, float] = {}
    floors: dict[str, float] = {}
    histograms: dict[str, Array] = defaultdict(lambda: np.zeros(_BINS, np.int64))
    for feed in feeds:
        for name, array in feed.items():
            if not np.isfinite(array).all():
                raise ActedgeError(f"A calibration sample has NaN or infinity in {name!r}.")
        for probe, values in runner(feed).items():
            kind, tensor = probes[probe]
            if kind == "values":
                histograms[tensor] += _histogram(values)
                continue
            magnitude = np.inf if np.isnan(values) else abs(float(values))
            if kind == "floor":
                floors[tensor] = min(floors.get(tensor, np.inf), magnitude)
            else:
                peaks[tensor] = max(peaks.get(tensor, 0.0), magnitude)
    if not peaks:
        raise ActedgeError("There are no calibration samples to take ranges from.")
    return Statistics(peaks, floors, dict(histograms))


def _histogram(values: Array) -> Array:
    bins = (np.abs(values).view(np.int32) >> 16) - _FIRST_BIN
    return np.bincount(np.clip(bins, -1, _BINS - 1) + 1, minlength=_BINS + 1)[1:]


def _with_probes(network: Network) -> tuple[ModelProto, dict[str, tuple[str, str]]]:
    """A graph that outputs summaries, and for each output its kind and the tensor it is about."""
    quantised = {name for tensors in quantisable_layers(network).values() for name in tensors}
    divisors = {n.input[_DIVISOR_INPUT[n.op_type]] for n in network if n.op_type in _DIVISOR_INPUT}
    writer = Writer(network)
    flat = writer.constant("flat", np.array([-1]))
    bounds = [writer.constant("bound", np.array([bound])) for bound in (0, 2**62, 0)]
    probes = {}

    inputs = (item.name for item in network.inputs)
    for tensor in filter(network.is_float, chain(inputs, writer.copy_all())):
        row = writer.add("Reshape", [tensor, flat], f"{tensor}/flat")
        for reduction in ("ReduceMin", "ReduceMax"):
            probes[writer.add(reduction, [row], f"{row}/{reduction}", keepdims=0)] = "peak", tensor
        if tensor in divisors:
            size = writer.add("Abs", [row], f"{row}/abs")
            probes[writer.add("ReduceMin", [size], f"{row}/floor", keepdims=0)] = "floor", tensor
        if tensor in quantised:
            size_per_sample = abs(prod(network.shapes.get(tensor, ())))
            stride = even_stride(size_per_sample, _VALUES_PER_SAMPLE)
            step = writer.constant(f"{row}/step", np.array([stride]))
            probes[writer.add("Slice", [row, *bounds, step], f"{row}/values")] = "values", tensor
    return writer.finish(outputs=probes), probes


def even_stride(size: int, count: int) -> int:
    """A stride that picks about `count` of `size` values and favours no row, column or channel."""
    stride = max(size // count, 1)
    while gcd(stride, size or 1) > 1:
        stride += 1
    return stride
