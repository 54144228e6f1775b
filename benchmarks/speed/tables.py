"""Results as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from ..console import TableRow, markdown
from ..worker import Figures
from .runner import Result
from .suite import EAGER, OURS, OURS_INT8, PLAIN, Measurement, TableName

TINY_NOTE = "**A trial run: the starter stands in for every network named below.**"
_STANDIN_NOTE = (
    "**A rehearsal on the stand-in: no GPU and no TensorRT took part.** The times are those of "
    "ONNX Runtime on one core, and say nothing about any GPU."
)
_SIMPLE_LOOP = "Simple loop"
INT8_NOTE = (
    "INT8 is calibrated on generated scenes and covers every eligible layer. With trained weights, "
    "the accuracy budget may return some of them to FP16."
)


def report(done: Sequence[tuple[Measurement, Result]], versions: Mapping[str, str]) -> str:
    """The tables of one backend."""
    machine = done[0][0].machine
    precision = "FP16" if machine["backend"] == "tensorrt" else "FP32"
    blocks = [
        *heading(machine, versions),
        f"Exports run in {precision}, and PyTorch in FP32. Contenders take turns, and each figure "
        "is the median of its turns.",
    ]
    if any(OURS_INT8 in result for _, result in done):
        blocks.append(INT8_NOTE)
    for table, (title, note, rows_of) in _TABLES.items():
        rows = [row for m, result in done if m.table == table for row in rows_of(m.title, result)]
        if rows:
            blocks += [f"### {title}", note, markdown(rows)]
    return "\n\n".join(blocks) + "\n"


def heading(machine: Figures, versions: Mapping[str, str]) -> list[str]:
    software = ", ".join(f"{name} {v}" for name, v in (machine["versions"] | versions).items())
    return [f"## {machine['hardware']}", *[_STANDIN_NOTE] * machine["standin"], f"{software}."]


def number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def ratio(result: Result, baseline: str, who: str) -> str:
    return f"{result[baseline]['ms'] / result[who]['ms']:.2f}x" if baseline in result else ""


def _network(title: str, result: Result) -> Iterator[TableRow]:
    row = {"Network": title} | {f"{who}, ms": number(f["ms"]) for who, f in result.items()}
    row["Against eager"] = ratio(result, EAGER, OURS)
    row["Against plain"] = ratio(result, PLAIN, OURS)
    exports = [figures for who, figures in result.items() if who != EAGER]
    if OURS_INT8 in result:
        row["INT8 against plain"] = ratio(result, PLAIN, OURS_INT8)
        row["Layers"] = " / ".join(str(figures["layers"]) for figures in exports)
        row["With INT8 kernels"] = str(result[OURS_INT8]["int8_layers"])
    row["Error"] = " / ".join(f"{figures['error']:.0e}" for figures in exports)
    yield row


def _frame(figures: Figures) -> TableRow:
    calls = figures["calls"]
    return {
        "Decoding, ms": number(figures["decode_ms"]),
        "Networks, ms": number(figures["networks_ms"]),
        "Resizing, ms": number(figures["resize_ms"]),
        "All else, ms": number(figures["other_ms"]),
        "Frames / crops / AGCN windows": (
            f"{figures['frames']} / {calls['pose']} / {calls['skeleton']}"
        ),
    }


def _chain(title: str, result: Result) -> Iterator[TableRow]:
    for who, figures in result.items():
        yield {
            "Scene": title,
            "Chain": _SIMPLE_LOOP if who == PLAIN else who,
            "FPS": number(1000 / figures["ms"]),
            "Against eager": ratio(result, EAGER, who),
            "Against the loop": ratio(result, PLAIN, who),
        } | _frame(figures)


def _scaling(title: str, result: Result) -> Iterator[TableRow]:
    figures = result[OURS]
    memory = {"Peak host memory, MiB": number(figures["peak_mib"])}
    yield {"Scene": title, "FPS": number(1000 / figures["ms"])} | _frame(figures) | memory


def _start_up(title: str, result: Result) -> Iterator[TableRow]:
    yield {"Scene": title, "To the first result, s": f"{result[OURS]['ms'] / 1000:.2f}"}


def _long_video(title: str, result: Result) -> Iterator[TableRow]:
    figures = result[OURS]
    samples = figures["resident_mib"]
    row = {"Run": title, "FPS": number(1000 / figures["ms"]), "Tubes": str(figures["tubes"])}
    for taken in (1, len(samples) // 6, len(samples) // 2, len(samples)):
        minutes = figures["minutes"] * taken / len(samples)
        row[f"MiB at {minutes:.2g} min"] = f"{samples[taken - 1]:.1f}"
    yield row | {"Highest, MiB": f"{max(samples):.1f}"}


_TABLES: dict[TableName, tuple[str, str, Callable[[str, Result], Iterator[TableRow]]]] = {
    "networks": (
        "Networks",
        "One tick, with seeded weights and inputs already on the device. For YOWO, the baselines "
        "run only the network on a ready clip, and actedge also updates its history. Figures "
        "between slashes are for each export in turn. Error is relative, against PyTorch.",
        _network,
    ),
    "chain": (
        "The chain",
        "YOWOv2 nano, RTMPose-t and two-stream 2s-AGCN on a generated H.264 scene, decoding "
        "included. Weights are seeded, so the detector and its decoding run, find nobody, and the "
        "scene's own boxes are handed on. Pose runs on every frame, and AGCN on each person alone "
        "at the shipped stride. The simple loop runs the plain exports with OpenCV's decoder and "
        "bilinear resizing, and links no tubes; the others decode and resize on a second thread. "
        "Times are means per frame.",
        _chain,
    ),
    "scaling": (
        "Frame size and crowds",
        "actedge's chain, with seeded weights and the scene's own boxes. Each row is a fresh "
        "process without PyTorch.",
        _scaling,
    ),
    "start-up": ("Start-up", "From starting Python, with a warm cache.", _start_up),
    "long video": (
        "Memory over a long video",
        "Resident host memory of the trained starter, on a clip that is looped as one source.",
        _long_video,
    ),
}
