"""Collecting the mistakes in a user's files, so that one run reports them all."""

from __future__ import annotations

from types import TracebackType

from ...common.errors import ActedgeError

_MOST_SHOWN = 20


class _SeveralMistakes(ActedgeError):
    def __init__(self, message: str, shown: list[str], count: int) -> None:
        super().__init__(message)
        self.shown, self.count = shown, count


class Mistakes:
    """A block under `with mistakes:` ends at its first `ActedgeError`, which is noted."""

    def __init__(self) -> None:
        self._shown: list[str] = []
        self.count = 0

    def add(self, error: ActedgeError) -> None:
        shown, count = [str(error)], 1
        if isinstance(error, _SeveralMistakes):
            shown, count = error.shown, error.count
        self._shown += shown[: _MOST_SHOWN - len(self._shown)]
        self.count += count

    def raise_any(self) -> None:
        if self.count == 1:
            raise ActedgeError(self._shown[0])
        if self.count:
            lines = [f"{self.count} mistakes:", *self._shown]
            if self.count > len(self._shown):
                lines.append(f"and {self.count - len(self._shown)} more.")
            raise _SeveralMistakes("\n  ".join(lines), self._shown, self.count)

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if isinstance(error, ActedgeError):
            self.add(error)
        return isinstance(error, ActedgeError)
