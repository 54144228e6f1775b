"""Training event boundaries: first without labels, then with them."""

from .teaching import teach

__all__ = ["teach"]
