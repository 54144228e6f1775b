"""Build, cache and self-check a bundle's engines on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from .display import table
from .options import add_bundle, open_pipeline


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)


def execute(arguments: Namespace) -> None:
    from ..runtime import Bundle
    from ..runtime.bundle.forms import ON_HOST
    from ..runtime.bundle.loading import time_network_ms

    bundle = Bundle(arguments.bundle)
    bundle.check_files()
    with open_pipeline(arguments, bundle, recheck=True) as pipeline:
        models = pipeline.chain.models
        times = {role: f"{time_network_ms(bundle, role, m):.2f}" for role, m in models.items()}
        rows = [
            [
                stage,
                form,
                "passed" if form != ON_HOST else "-",
                times.get(stage, "-"),
                "; ".join(each.refused for each in pipeline.fallbacks if each.stage == stage)
                or "-",
            ]
            for stage, form in pipeline.forms.items()
        ]
    print(table(["stage", "form", "self-check", "ms a sample", "refused"], rows))
