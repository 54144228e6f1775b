"""Tables and progress bars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

if TYPE_CHECKING:
    from ..common.progress import Progress
    from ..evaluate.parity.agreement import Agreement, RunningMean
    from ..runtime.streams.sources import Opened

AGREEMENT_COLUMNS = ("people matched", "keypoint OKS", "labels unchanged")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A Markdown table that also lines up in a terminal."""
    cells = [list(header), *([str(cell).replace("|", "\\|") for cell in row] for row in rows)]
    widths = [max(len(row[i]) for row in cells) for i in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in cells
    )


def share(running: RunningMean) -> str:
    return f"{running.mean:.1%} of {running.count}" if running.count else "-"


def agreement_cells(agreement: Agreement) -> list[str]:
    oks = f"{agreement.keypoint_oks.mean:.4f}" if agreement.keypoint_oks.count else "-"
    return [share(agreement.people_matched), oks, share(agreement.labels_unchanged)]


def stage_times(stages_ms: Mapping[str, float]) -> str:
    order = ("decode", "resize", "detector", "tracking", "pose", "skeleton", "linking")
    names = dict.fromkeys([*order, *stages_ms])
    return ", ".join(f"{name} {stages_ms[name]:.2f}" for name in names if stages_ms.get(name))


@contextmanager
def frame_bar(sources: Sequence[Opened]) -> Iterator[tqdm[Any]]:
    counts = [source.frame_count or 0 for source in sources]
    total = sum(counts) if all(counts) else None
    with logging_redirect_tqdm(), tqdm(total=total, unit="frame", leave=False, disable=None) as bar:
        yield bar


@contextmanager
def task_bar() -> Iterator[Progress]:
    layout = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}]"
    with (
        logging_redirect_tqdm(),
        tqdm(total=1, leave=False, disable=None, bar_format=layout) as bar,
    ):

        def show(task: str, done: int, total: int) -> None:
            bar.set_description_str(task, refresh=False)
            bar.n, bar.total = done, total
            bar.refresh()

        yield show
