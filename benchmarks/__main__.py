"""python -m benchmarks [NAME] ...: run a benchmark. With no name, it is the speed suite."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser
from importlib import import_module

from .worker import TaskError

# Each module has a `main(parser)`. Only one is imported, since `gpu-check` runs with no PyTorch.
BENCHMARKS = {
    "speed": "speed.command",
    "accuracy": "accuracy.command",
    "events": "accuracy.events",
    "segments-accuracy": "accuracy.segments",
    "detectors": "components.detectors",
    "segments": "components.segments",
    "training": "components.training",
    "outputs": "components.outputs",
    "frame-cost": "components.frame_cost",
    "live": "live.command",
    "gpu-bundles": "gpu_check.export",
    "gpu-check": "gpu_check.command",
}


def main() -> int | str | None:
    name = sys.argv.pop(1) if sys.argv[1:] and not sys.argv[1].startswith("-") else "speed"
    names = f"The benchmarks are {', '.join(BENCHMARKS)}."
    if name not in BENCHMARKS:
        return f"There is no benchmark {name}. {names}"
    module = import_module(f"benchmarks.{BENCHMARKS[name]}")
    parser = ArgumentParser(
        prog=f"python -m benchmarks {name}", description=module.__doc__, epilog=names
    )
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    for logger in ("benchmarks", "actedge.calib"):
        logging.getLogger(logger).setLevel(logging.INFO)
    try:
        status: int | None = module.main(parser)
    except TaskError as error:
        return str(error)
    return status


if __name__ == "__main__":
    sys.exit(main())
