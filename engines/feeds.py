"""The checks that every backend makes before it runs, so that all refuse the same calls."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from ..common.errors import EngineError
from .protocol import Feed, Graph, Resident, TensorSpec

Shape: TypeAlias = tuple[int, ...]


def parts_of(feed: Feed) -> list[Resident]:
    return feed if isinstance(feed, list) else [feed]


def describe(shape: Sequence[int]) -> str:
    return "[" + ", ".join("any" if size < 0 else str(size) for size in shape) + "]"


def fits(shape: Sequence[int], pattern: Sequence[int]) -> bool:
    return len(shape) == len(pattern) and all(
        wanted < 0 or size == wanted for size, wanted in zip(shape, pattern, strict=True)
    )


def cannot_run(graph: Graph, shapes: Mapping[str, Shape]) -> str:
    given = ", ".join(f"{name!r} of shape {describe(shape)}" for name, shape in shapes.items())
    return f"Cannot run {graph.path.name} on {given}"


def feed_shapes(
    graph: Graph, inputs: Mapping[str, TensorSpec], feeds: Mapping[str, Feed]
) -> dict[str, Shape]:
    """Check the feeds, and return each one's shape after joining, in the order of `inputs`."""
    if feeds.keys() != inputs.keys():
        raise EngineError(
            f"{graph.path.name} was given the inputs {sorted(feeds)}, but takes {sorted(inputs)}."
        )
    return {name: _joined_shape(graph, name, spec, feeds[name]) for name, spec in inputs.items()}


def fetched_names(
    graph: Graph, outputs: Mapping[str, TensorSpec], fetch: Collection[str] | None
) -> list[str]:
    if fetch is None:
        return list(outputs)
    for name in fetch:
        if name not in outputs:
            raise EngineError(
                f"{graph.path.name} has no output {name!r}. Its outputs are {sorted(outputs)}."
            )
    return list(dict.fromkeys(fetch))


def _joined_shape(graph: Graph, name: str, spec: TensorSpec, feed: Feed) -> Shape:
    def refusal(got: object, expected: object) -> EngineError:
        return EngineError(f"Input {name!r} of {graph.path.name} got {got}; expected {expected}.")

    parts = parts_of(feed)
    if not parts:
        raise refusal("an empty list", "at least one tensor")
    for part in parts:
        if not hasattr(part, "dtype"):
            raise refusal(f"a {type(part).__name__}", f"an array of {spec.dtype}")
        if part.dtype != spec.dtype:
            raise refusal(part.dtype, spec.dtype)
    shape = parts[0].shape
    if len(parts) > 1:
        if any(not part.shape or part.shape[1:] != shape[1:] for part in parts):
            got = " and ".join(describe(part.shape) for part in parts)
            raise refusal(f"shapes {got}", "shapes that differ only in their first axis")
        shape = (sum(part.shape[0] for part in parts), *shape[1:])
    if not fits(shape, spec.shape):
        raise refusal(f"shape {describe(shape)}", describe(spec.shape))
    if name in graph.shapes:
        smallest, _, largest = graph.shapes[name]
        if not all(a <= size <= b for a, size, b in zip(smallest, shape, largest, strict=True)):
            limits = f"from {describe(smallest)} to {describe(largest)}"
            raise refusal(f"shape {describe(shape)}", limits)
    return shape
