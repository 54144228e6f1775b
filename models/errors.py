"""The exception for weights that cannot be used."""


class CheckpointError(Exception):
    """A checkpoint is missing, unreadable or not a supported network. The message says which."""
