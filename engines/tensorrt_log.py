"""TensorRT reports a failure as `False` or `None`, and gives the reason only to its logger."""

from __future__ import annotations

import logging
from collections import deque
from functools import cache
from typing import Any

from .errors import EngineError

log = logging.getLogger(__name__)

# TensorRT-RTX builds without a driver, but says this each time that it looks for one.
_NO_DRIVER = "CUDA driver version is insufficient"


class Messages:
    """Passes TensorRT's messages to `logging`, and keeps its errors for the next exception."""

    def __init__(self, trt: Any) -> None:
        errors: deque[str] = deque(maxlen=64)
        failures = (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR)

        class Logger(trt.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if severity in failures:
                    errors.append(message.strip())
                log.debug("%s: %s", severity.name, message)

        self._errors = errors
        self.logger = Logger()

    def clear(self) -> None:
        self._errors.clear()

    def failure(self, what: str) -> EngineError:
        """An error that gives the first reason logged since `clear`. The rest follow from it."""
        errors = list(self._errors) or ["no reason was given."]
        self.clear()
        reason = next(filter(None, map(without_driver_noise, errors)), errors[0])
        return EngineError(f"{what}: {reason}")


def without_driver_noise(text: str) -> str:
    return " ".join(line for line in text.splitlines() if _NO_DRIVER not in line)


@cache
def messages_of(trt: Any) -> Messages:
    """TensorRT keeps the first logger that it is given, which must outlive all its objects."""
    return Messages(trt)
