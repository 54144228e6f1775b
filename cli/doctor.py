"""Say what this machine has and lacks, and the command that fixes each fault."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.epilog = "The exit status is 1 if a check fails, and 0 if a bundle can run here."


def execute(arguments: Namespace) -> int:
    from ..doctor import diagnose

    report = diagnose()
    if arguments.json:
        print(json.dumps({"ok": report.ok, **asdict(report)}, indent=2))
    else:
        width = max(len(check.name) for check in report.checks)
        for check in report.checks:
            print(f"{check.status:4}  {check.name:{width}}  {check.found}")
            if check.fix:
                print(f"{'':4}  {'':{width}}  fix: {check.fix}")
        if any(" install ." in (check.fix or "").replace('"', "") for check in report.checks):
            print("\nRun the pip commands in actedge's folder.", end="")
        print(
            "\nReady to run." if report.ok else "\nNot ready: fix the first failure, and ask again."
        )
    return 0 if report.ok else 1
