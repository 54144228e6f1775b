import pytest

from actedge.runtime import Config, Pipeline
from actedge.runtime.live.feed import LiveSettings
from support.cameras import write_camera_clip


@pytest.fixture(scope="session")
def camera_clip(tmp_path_factory):
    return write_camera_clip(tmp_path_factory.mktemp("cameras") / "camera.mp4")


@pytest.fixture
def pipeline_with(starter_bundle):
    """Unless a test asks for less patience, a busy machine causes no drop and no outage."""
    opened = []

    def open_pipeline(**settings):
        patient = {"queue_frames": 256, "max_wait_s": 30, "stall_s": 30, "connect_s": 30}
        config = Config(live=LiveSettings(**{**patient, **settings}))
        opened.append(Pipeline(starter_bundle, "onnxruntime", config=config, threads=1))
        return opened[-1]

    yield open_pipeline
    for pipeline in opened:
        pipeline.close()
