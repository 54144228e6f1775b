from dataclasses import replace

import pytest

from actedge.engines import open_backend
from actedge.runtime import Bundle
from actedge.runtime.bundle.model import INPUT, FunctionEngine, Model
from actedge.runtime.bundle.selfcheck import self_check


@pytest.fixture(scope="module")
def failed_batches(starter_bundle):
    """Checks the pose stage's graph for a GPU, with `spoil` applied to each run's outputs."""
    bundle, backend = Bundle(starter_bundle), open_backend("onnxruntime", threads=1)
    (variant,) = (v for v in bundle.manifest.models["pose"].variants if v.dialect == "tensorrt8")
    model = Model.load(bundle, "pose", variant, backend)

    def check(spoil):
        def run(feeds):
            return spoil(len(feeds[INPUT]), model.network.run(feeds))

        spoiled = replace(model, network=FunctionEngine(run, model.network.inputs))
        return {c.batch for c in self_check(bundle, "pose", variant, spoiled) if not c.passed}

    return check


def test_a_sound_engine_passes_at_the_smallest_usual_and_largest_batch(failed_batches):
    seen = set()
    assert not failed_batches(lambda rows, outputs: seen.add(rows) or outputs)
    assert seen == {1, 4, 32}


@pytest.mark.parametrize("batch", [1, 4, 32])
def test_one_row_that_is_a_little_off_at_one_batch_fails(failed_batches, batch):
    def spoil(rows, outputs):
        if rows == batch:
            outputs["simcc_x"][-1] *= 1.05
        return outputs

    assert failed_batches(spoil) == {batch}


def test_outputs_that_are_left_over_from_the_run_before_fail(failed_batches):
    first = {}
    assert failed_batches(lambda rows, outputs: first.setdefault(rows, outputs))
