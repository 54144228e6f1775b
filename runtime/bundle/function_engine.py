"""An engine made from a Python function, for running something other than a file in the chain."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...engines import Feed, TensorSpec
from ...engines.feeds import parts_of
from ...engines.protocol import HostEngine
from .model import Outputs


@dataclass(frozen=True)
class FunctionEngine(HostEngine):
    function: Callable[[Outputs], Outputs]
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec] = field(default_factory=dict)

    def run(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Outputs:
        return self.function(
            {name: np.concatenate(list(map(np.asarray, parts_of(f)))) for name, f in feeds.items()}
        )
