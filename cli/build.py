"""Build, cache and self-check a bundle's engines on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from .display import table
from .options import add_bundle, open_pipeline


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)


def execute(arguments: Namespace) -> None:
    from ..runtime import Bundle
    from ..runtime.building import time_network_ms

    bundle = Bundle(arguments.bundle)
    bundle.check_files()
    with open_pipeline(arguments, bundle, recheck=True) as pipeline:
        rows = [
            [
                role,
                pipeline.precisions[role].upper(),
                "passed",
                f"{time_network_ms(bundle, role, model):.2f}",
            ]
            for role, model in pipeline.chain.models.items()
        ]
    print(table(["stage", "precision", "self-check", "ms a sample"], rows))
