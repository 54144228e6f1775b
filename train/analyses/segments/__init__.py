"""Training a temporal action detector on RGB, with a teacher that sees motion."""

from .teaching import teach

__all__ = ["teach"]
