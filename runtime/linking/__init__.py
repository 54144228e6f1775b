"""Link each tick's people into action tubes with Viterbi."""

from .linker import PIECE_S, LinkedTube, Linker, LinkUpdate
from .settings import LinkSettings, Trigger

__all__ = ["PIECE_S", "LinkSettings", "LinkUpdate", "LinkedTube", "Linker", "Trigger"]
