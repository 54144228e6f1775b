"""The exceptions for problems that a user can fix. One `except ActedgeError` catches them all."""

CLOSED = "Cannot use the GPU: its backend is closed."


class ActedgeError(Exception):
    """Bad input or set-up. The message names the cause and, where there is one, the fix."""


class EngineError(ActedgeError):
    """A backend cannot start, or a graph cannot be built or run. The message names the cause."""


class BuildError(EngineError):
    """The builder gave no engine for a graph, or one that will not load."""


class CheckpointError(ActedgeError):
    """A checkpoint is missing, unreadable or not a supported network. The message says which."""
