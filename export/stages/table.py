"""The table of stages, and the way from a recipe through it to networks and a manifest.

A new stage is a module of this folder and a row of `STAGES`. docs/extending.md has an example.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...common.errors import ActedgeError
from ...runtime.bundle.manifest import FORMAT_VERSION, Manifest, Role
from ...runtime.bundle.settings import Settings
from ..exportable import Exportable
from ..recipe.defaults import fitted_to_weights
from ..recipe.schema import AnalysisRecipe, DetectorRecipe, PoseRecipe, Recipe, SkeletonRecipe
from . import boundaries, clips, detector, pose, segments, skeleton


@dataclass(frozen=True)
class StageType:
    schema: type[Settings]  # Of its table in a recipe.
    # From that table to what the manifest says of the stage, and its networks by role.
    load: Callable[[Any], tuple[Any, dict[Role, Exportable]]]


STAGES = {
    "detector": StageType(DetectorRecipe, detector.load),
    "pose": StageType(PoseRecipe, pose.load),
    "skeleton": StageType(SkeletonRecipe, skeleton.load),
    "clips": StageType(clips.ClipRecipe, clips.load),
    "segments": StageType(segments.SegmentRecipe, segments.load),
    "boundaries": StageType(boundaries.BoundaryRecipe, boundaries.load),
}
# Those that look at the whole picture. The others are the chain that follows people.
ANALYSES = [name for name, stage in STAGES.items() if issubclass(stage.schema, AnalysisRecipe)]


@dataclass(frozen=True)
class Stages:
    manifest: Manifest  # Complete but for its files.
    networks: dict[Role, Exportable]


def load_stages(recipe: Recipe) -> Stages:
    recipe = fitted_to_weights(recipe)
    described: dict[str, Any] = {}
    networks: dict[Role, Exportable] = {}
    for name, table in recipe.tables.items():
        if not table.weights:
            raise ActedgeError(f"The {name} stage has no weights. Set {name}.weights, or train it.")
        described[name], by_role = STAGES[name].load(table)
        networks |= by_role
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=recipe.name,
        rate_hz=recipe.rate_hz,
        detector=described.pop("detector", None),
        pose=described.pop("pose", None),
        skeleton=described.pop("skeleton", None),
        analyses=described,
        tracking=recipe.tracking,
        linking=recipe.linking,
        budget=recipe.budget,
        models={},
        licences=[f"{name}: {t.licence}" for name, t in recipe.tables.items() if t.licence],
    )
    if manifest.skeleton:
        skeleton.check_in_chain(manifest.skeleton, manifest.detector, manifest.pose)
    return Stages(manifest, networks)
