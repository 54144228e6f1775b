"""Keeping the addresses on the command line out of messages, and out of `ps`."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from ..common.secrets import may_be_address, shown


def without_passwords(message: str) -> str:
    """An address that was typed in the wrong place is quoted as it is, or as a path."""
    for address, safe in _addresses().items():
        for form in (address, str(Path(address))):
            message = message.replace(repr(form)[1:-1], safe).replace(form, safe)
    return message


def hide_from_ps() -> None:
    """Overwrite the addresses where Linux reads a command line from. Python has its own copy."""
    if addresses := _addresses():
        with suppress(OSError):
            # `arg_start` of proc(5) is field 48, and the second, in brackets, can hold anything.
            start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45])
            line = Path("/proc/self/cmdline").read_bytes()
            for address in map(os.fsencode, addresses):
                line = line.replace(address, b"***".ljust(len(address))[: len(address)])
            if start:  # Some sandboxes do not say.
                ctypes.memmove(start, line, len(line))


def _addresses() -> dict[str, str]:
    """Each argument that may be an address, the longest first, and what may be shown of it."""
    values = [re.sub(r"^--[\w-]+=", "", typed) for typed in sys.argv[1:]]
    values = [value for value in values if re.search("[:/?]", value)]
    values.sort(key=len, reverse=True)
    return {value: shown(value) for value in values if may_be_address(value)}
