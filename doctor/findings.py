"""What the doctor reports."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass
from typing import Literal, TypeAlias

# "fail" stops `actedge run`. "warn" costs speed, `verify` or a kind of source.
# "note" is a choice.
Severity: TypeAlias = Literal["ok", "note", "warn", "fail"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Severity
    found: str
    fix: str | None = None


@dataclass(frozen=True)
class Report:
    checks: list[Check]

    @property
    def ok(self) -> bool:
        """Whether this machine can run a bundle."""
        return all(check.status != "fail" for check in self.checks)

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]


def pip(arguments: str) -> str:
    """A pip command for this environment, which need not be the one that is activated."""
    return f"{shlex.quote(sys.executable)} -m pip {arguments}"
