"""TensorRT reports a failure as `False` or `None`, and gives the reason only to its logger."""

from __future__ import annotations

import logging
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..common.errors import EngineError

log = logging.getLogger(__name__)

# TensorRT-RTX builds without a driver, but says this each time that it looks for one.
_NO_DRIVER = "CUDA driver version is insufficient"


class Messages:
    """Passes TensorRT's messages to `logging`, and keeps its errors for the next exception."""

    def __init__(self, trt: Any) -> None:
        errors: deque[str] = deque(maxlen=64)
        warnings: deque[str] = deque(maxlen=1)
        failures = (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR)

        class Logger(trt.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if severity in failures:
                    errors.append(message.strip())
                elif severity == trt.ILogger.Severity.WARNING:
                    warnings.append(message.strip())
                log.debug("%s: %s", severity.name, message)

        self._errors = errors
        self._warnings = warnings  # 8.6 reports a failure to start CUDA as a warning.
        self.logger = Logger()

    def clear(self) -> None:
        self._errors.clear()
        self._warnings.clear()

    def failure(self, what: str) -> EngineError:
        """An error that gives the first reason logged since `clear`. The rest follow from it."""
        errors = list(self._errors or self._warnings) or ["no reason was given."]
        self.clear()
        reason = next(filter(None, map(without_driver_noise, errors)), errors[0])
        return EngineError(f"{what}: {reason}")


def without_driver_noise(text: str) -> str:
    return " ".join(line for line in text.splitlines() if _NO_DRIVER not in line)


@contextmanager
def interruptible() -> Iterator[None]:
    """Hold Ctrl-C until the block ends, and let a second one end the process.

    During a build, Python runs only inside the logger, whose exceptions TensorRT swallows.
    """
    interrupted = False

    def hold(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        log.warning("Stopping once this engine is built. Press Ctrl-C again to stop now.")

    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt


@cache
def messages_of(trt: Any) -> Messages:
    """TensorRT keeps the first logger that it is given, which must outlive all its objects."""
    return Messages(trt)
