"""A manifest with settings and no networks."""

from actedge.runtime.bundle.manifest import DetectorStage, Manifest
from actedge.runtime.bundle.settings import Budget, TrackingSettings
from actedge.runtime.linking import LinkSettings


def manifest(**linking):
    return Manifest(
        name="settings",
        rate_hz=10,
        detector=DetectorStage(size_hw=(96, 160), labels=[]),
        tracking=TrackingSettings(),
        linking=LinkSettings(**linking),
        budget=Budget(),
        models={},
    )
