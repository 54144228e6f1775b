"""Link each tick's people into action tubes with Viterbi."""

from .linker import PIECE_S, LinkedTube, Linker, LinkUpdate, StartedTube
from .settings import LinkSettings, Trigger

__all__ = [
    "PIECE_S",
    "LinkSettings",
    "LinkUpdate",
    "LinkedTube",
    "Linker",
    "StartedTube",
    "Trigger",
]
