import pytest

from actedge.runtime import ActedgeError, Bundle, Pipeline
from support.recipes import copy_bundle, edit_manifest


@pytest.fixture
def bundle(starter_bundle, tmp_path):
    return copy_bundle(starter_bundle, tmp_path)


def pose_graph(bundle):
    return bundle / Bundle(bundle).manifest.models["pose"].reference.network.file.name


def flip_a_bit(bundle):
    content = bytearray(pose_graph(bundle).read_bytes())
    content[len(content) // 2] ^= 1
    pose_graph(bundle).write_bytes(content)


def editing(change):
    return lambda bundle: edit_manifest(bundle, change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_bit, r"pose\.fp32-\w+\.onnx does not match its checksum"),
        (lambda bundle: pose_graph(bundle).unlink(), r"\.onnx is missing"),
        (lambda bundle: (bundle / "manifest.json").unlink(), "it has no manifest.json"),
        (lambda bundle: (bundle / "manifest.json").write_text('{"format_ver'), "cannot be read"),
        (lambda bundle: (bundle / "manifest.json").write_bytes(b"\xff\xfe"), "cannot be read"),
        (editing(lambda m: m.update(format_version=99, novelty=1)), "format 99.*Upgrade actedge"),
        (editing(lambda m: m["models"].pop("pose")), "only half of the pose stage"),
        (editing(lambda m: m["models"]["pose"]["samples"].update(name="../x")), "cannot be read"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_cause(bundle, damage, message):
    damage(bundle)
    with pytest.raises(ActedgeError, match=message):
        Pipeline(bundle, "onnxruntime")


def test_a_manifest_saved_by_notepad_opens(bundle):
    path, before = bundle / "manifest.json", Bundle(bundle).manifest
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle(bundle).manifest == before


def test_a_bundle_holds_no_pickle_and_no_code(starter_bundle):
    assert {path.suffix for path in starter_bundle.iterdir()} == {".json", ".onnx", ".npz", ".html"}
    bundle = Bundle(starter_bundle)
    bundle.check_files()
    assert all("input" in bundle.arrays(model.samples) for model in bundle.manifest.models.values())
