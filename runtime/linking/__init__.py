"""Link each tick's people into action tubes with Viterbi."""

from .linker import LinkedTube, Linker, LinkUpdate, StartedTube
from .settings import LinkSettings, Trigger

__all__ = ["LinkSettings", "LinkUpdate", "LinkedTube", "Linker", "StartedTube", "Trigger"]
