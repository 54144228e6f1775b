"""Each refusal is forced on the stand-in GPU, and what runs in its place must be right."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from actedge.cli import main
from actedge.engines import EngineError, open_backend
from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.stages import RAW_ERROR_LIMITS, raw_error
from actedge.runtime import ActedgeError, Bundle, Pipeline
from actedge.runtime.bundle import loading as building
from actedge.runtime.bundle.loading import build_model
from actedge.runtime.bundle.model import INPUT
from standin.control import counters, faults, version
from support.recipes import copy_bundle, edit_manifest, released_bundle

pytestmark = pytest.mark.standin

STAGE = "skeleton"  # The quickest to build.
WEAK = "" if (version() or "").startswith("8") else " (weakly typed)"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTEDGE_CACHE", str(tmp_path / "cache"))


def on_this_version(*forms):
    """On 8.6 every graph is weakly typed, so those forms are not apart."""
    return [form for form in forms if WEAK or "weakly" not in form]


def start(bundle, role=STAGE, recheck=False, **chosen):
    """The stage's form, its refusals, and the builds that they took. The answers are checked."""
    bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    before = counters()
    with faults(**chosen), closing(open_backend("tensorrt")) as backend:
        built = build_model(bundle, role, backend, recheck)
        used = counters() - before
        expected = bundle.arrays(bundle.manifest.models[role].samples)
        actual = built.model.evaluate(expected.pop(INPUT))
    assert raw_error(expected, actual) <= RAW_ERROR_LIMITS[built.form.precision]
    assert used.live_engines == len(built.form.graphs)
    return built.form.name, {each.refused: each.failed for each in built.fallbacks}, used.builds


def test_with_no_refusal_an_int8_bundle_builds_int8_alone_and_once(starter_int8_bundle):
    assert start(starter_int8_bundle) == ("INT8", {}, 1)
    assert start(starter_int8_bundle) == ("INT8", {}, 0)


@pytest.mark.parametrize(
    ("fault", "step"), [("refuse_build", "build"), ("wrong_output", "self-check")]
)
def test_a_stage_goes_down_its_forms_in_order(starter_int8_bundle, fault, step):
    form, refused, _ = start(starter_int8_bundle, **{fault: "int8, fp16"})
    order = on_this_version("INT8", "INT8 (weakly typed)", "FP16", "FP16 (weakly typed)")
    assert (form, list(refused.items())) == ("FP32", [(each, step) for each in order])


@pytest.mark.parametrize(
    ("refused", "form"), [("int8", "FP16"), ("int8, strong fp16", f"FP16{WEAK}")]
)
def test_it_stops_at_the_first_form_that_runs(starter_int8_bundle, refused, form):
    assert start(starter_int8_bundle, refuse_build=refused)[0] == form


def test_int8_stays_where_only_strong_typing_is_refused(starter_int8_bundle):
    assert start(starter_int8_bundle, refuse_build="strong")[0] == f"INT8{WEAK}"


def test_a_refusal_is_reported_at_every_start_and_tried_again_on_request(starter_bundle, caplog):
    _, refused, _ = start(starter_bundle, refuse_build="fp16")
    caplog.clear()
    assert start(starter_bundle) == ("FP32", refused, 0)
    assert "skeleton: FP16 does not build: TensorRT" in caplog.text
    assert "told to refuse" in caplog.text and "using FP32. `actedge build`" in caplog.text
    assert start(starter_bundle, recheck=True) == ("FP16", {}, 1)
    assert start(starter_bundle) == ("FP16", {}, 0)


def test_an_engine_that_was_wrong_is_built_afresh_on_request(starter_bundle):
    start(starter_bundle, wrong_output="fp16")
    assert start(starter_bundle, recheck=True) == ("FP16", {}, 1)


@pytest.mark.parametrize("interrupted", [False, True])
def test_an_engine_that_is_built_again_is_checked_again(starter_bundle, tmp_path, interrupted):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    start(starter_bundle)
    for plan in tmp_path.glob("cache/engines/*/*.plan"):
        plan.unlink()
    if interrupted:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("actedge.engines.tensorrt_contexts.Contexts.prepare", ctrl_c)
            start(starter_bundle)
    assert start(starter_bundle, wrong_output="fp16")[0] == "FP32"


@pytest.mark.parametrize(
    ("fault", "step"),
    [("wrong_replay", "self-check"), ("fail_capture", "capture"), ("fail_instantiate", "capture")],
)
def test_a_fault_of_the_cuda_graph_costs_only_the_cuda_graph(starter_bundle, fault, step):
    assert start(starter_bundle, **{fault: "*"}) == ("FP16, no CUDA graph", {"FP16": step}, 1)
    before = counters()
    assert start(starter_bundle, **{fault: "*"}) == ("FP16, no CUDA graph", {"FP16": step}, 0)
    assert (counters() - before).replays == 0


def test_with_no_form_left_the_error_gives_every_reason_and_the_cpu_is_not_used(starter_bundle):
    message = r"(?s)No form of the detector stage.*FP16 does not build.*FP32 \(CPU graph\) does not"
    with faults(refuse_build="*"), pytest.raises(ActedgeError, match=message):
        Pipeline(starter_bundle)
    assert start(starter_bundle, "detector")[:2] == ("FP16", {})


def test_a_fault_that_ruins_the_gpu_counts_against_one_form_only(starter_bundle):
    def ruined(*_):
        raise EngineError("CUDA failed in cuEventSynchronize: CUDA_ERROR_ILLEGAL_ADDRESS.")

    with closing(open_backend("tensorrt")) as backend, pytest.MonkeyPatch.context() as patch:
        patch.setattr("actedge.engines.cuda_device.Device.wait", ruined)
        with pytest.raises(EngineError, match=r"ILLEGAL_ADDRESS.*unusable for this process"):
            build_model(Bundle(starter_bundle), STAGE, backend)
    assert start(starter_bundle) == ("FP16, no CUDA graph", {"FP16": "self-check"}, 0)


def test_a_damaged_file_is_no_refusal(starter_bundle, tmp_path):
    bundle = copy_bundle(starter_bundle, tmp_path)
    for path in bundle.glob("skeleton*.onnx"):
        path.write_bytes(b"")
    with pytest.raises(ActedgeError, match="is damaged"):
        start(bundle)
    assert start(starter_bundle) == ("FP16", {}, 1)


@pytest.mark.parametrize(("int8_ms", "form"), [(0.9, "INT8"), (0.99, "FP16")])
def test_precisions_race_at_the_usual_batch_and_the_loser_is_unloaded(
    starter_int8_bundle, monkeypatch, int8_ms, form
):
    bundle = Bundle(starter_int8_bundle)
    model = bundle.manifest.models[STAGE]
    bundle.manifest.models[STAGE] = replace(model, variants=model.variants + model.fallbacks)
    batches = []

    def timed(bundle, role, model, rows=1):
        batches.append(rows)
        return int8_ms if "int8" in model.network.name else 1

    monkeypatch.setattr(building, "time_network_ms", timed)
    assert start(bundle) == (form, {}, 2)
    assert start(bundle) == (form, {}, 0)
    assert batches == [4, 4]


def test_an_earlier_int8_bundle_falls_to_the_cpu_s_graph_on_the_gpu(starter_int8_bundle, tmp_path):
    bundle = copy_bundle(starter_int8_bundle, tmp_path)
    edit_manifest(bundle, lambda manifest: manifest["models"]["detector"].pop("fallbacks"))
    assert start(bundle, "detector", refuse_build="int8")[0] == "FP32 (CPU graph)"


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_released_bundle_goes_down_the_forms_that_it_has(format_version, tmp_path):
    bundle = Bundle(released_bundle(format_version, tmp_path))
    for role in ["detector"] if format_version == 1 else ["segments", "boundaries"]:
        assert start(bundle, role, refuse_build="int8, fp16")[0] == "FP32"


def test_the_chain_is_right_with_a_refusal_in_every_stage(starter_int8_bundle, scene_clip):
    chosen = {
        "refuse_build": "int8, detector* fp16",
        "wrong_replay": "pose*, resize*",
        "fail_instantiate": "skeleton*",
    }
    with faults(**chosen), Pipeline(starter_int8_bundle) as pipeline:
        results = list(pipeline.run(scene_clip))
    assert pipeline.backend.name == "tensorrt"
    assert pipeline.forms == {
        "detector": "FP32",
        "pose": "FP16, no CUDA graph",
        "skeleton": "FP16, no CUDA graph",
        "resizing": "host",
    }
    assert {each.stage for each in pipeline.fallbacks} == pipeline.forms.keys()

    exact = Bundle(starter_int8_bundle)
    for role, model in exact.manifest.models.items():
        exact.manifest.models[role] = replace(model, variants=[model.reference])
    agreement = Agreement()
    with Pipeline(exact, "onnxruntime", threads=1) as reference:
        agreement.add_run(reference.run(scene_clip), results)
    assert agreement.people_matched.mean == agreement.tubes_unchanged.mean == 1
    assert agreement.keypoint_oks.mean > 0.999


@pytest.mark.parametrize(
    ("fault", "step"), [("refuse_build", "build"), ("wrong_output", "self-check")]
)
def test_resizing_falls_back_to_the_host_until_it_is_tried_again(starter_bundle, fault, step):
    bundle = Bundle(starter_bundle)

    def resizing(recheck=False):
        before = counters()
        with closing(open_backend("tensorrt")) as backend:
            built = building.build_image_ops(bundle, backend, recheck)
            engines = (counters() - before).live_engines
        return built.form, [each.failed for each in built.fallbacks], engines

    with faults(**{fault: "crop*"}):
        assert resizing() == ("host", [step], 0)
    assert resizing() == ("host", [step], 0)
    assert resizing(recheck=True) == ("GPU", [], 2)


def test_resizing_that_was_checked_without_its_cuda_graph_is_checked_again_with_it(starter_bundle):
    for fault, form in ("fail_instantiate", "GPU"), ("wrong_replay", "host"):
        with faults(**{fault: "resize*"}), closing(open_backend("tensorrt")) as backend:
            assert building.build_image_ops(Bundle(starter_bundle), backend).form == form


def test_a_capture_that_fails_only_at_a_later_start_is_reported(starter_bundle):
    bundle = Bundle(starter_bundle)
    models = {STAGE: bundle.manifest.models[STAGE]}
    bundle.manifest = replace(bundle.manifest, detector=None, pose=None, models=models, imaging={})
    Pipeline(bundle).close()
    with faults(fail_instantiate="*"), Pipeline(bundle) as pipeline:
        pass
    assert pipeline.forms[STAGE] == "FP16, no CUDA graph"
    assert [(f.stage, f.refused, f.failed) for f in pipeline.fallbacks] == [
        (STAGE, "FP16", "capture")
    ]


def test_the_commands_name_the_form_that_ran(scene_clip, tmp_path, capsys):
    bundle = released_bundle(1, tmp_path)

    def rows_of(*command, status=0):
        assert main([str(each) for each in command]) == status
        return [line.replace("|", " ").split() for line in capsys.readouterr().out.splitlines()]

    with faults(refuse_build="pose* fp16"):
        assert ["pose", "FP32", "passed"] in [row[:3] for row in rows_of("build", bundle)]
        named = [row[:2] for row in rows_of("verify", bundle)]
        assert ["pose", "FP32"] in named and ["detector", "FP16"] in named
    assert main(["bench", str(bundle), str(scene_clip), "--json"]) == 0
    speed = json.loads(capsys.readouterr().out)
    assert (speed["forms"]["pose"], speed["forms"]["resizing"]) == ("FP32", "host")
    assert speed["fallbacks"][0].items() >= {"stage": "pose", "refused": "FP16"}.items()
    with faults(wrong_output="pose* fp16"):
        rows = rows_of("verify", bundle, status=1)
    assert rows.count(["At", "fault:", "the", "pose", "stage."]) == rows.count(["Passed."]) == 1


@pytest.mark.parametrize(("fault", "status"), [("wrong_output", 1), ("refuse_build", 0)])
def test_verify_fails_for_wrong_pixels_and_says_so_last(starter_bundle, capsys, fault, status):
    with faults(**{fault: "resize*"}):
        assert main(["verify", str(starter_bundle)]) == status
    last = capsys.readouterr().out.split("\n\n")[-1 if status else -2].splitlines()[-1]
    assert last == ("Failed: resizing on the GPU." if status else "Passed.")
