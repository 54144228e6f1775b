"""A manifest with settings and no networks."""

from actedge.runtime.linking import LinkSettings
from actedge.runtime.manifest import DetectorStage, Manifest
from actedge.runtime.settings import Budget, TrackingSettings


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
