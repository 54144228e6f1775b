import pytest

from actedge.cli import main, scene


@pytest.mark.parametrize(
    ("module", "fix"),
    [
        ("cv2", '".[cpu]". On a Jetson'),
        ("torch", '".[export]"'),
        ("trimesh", '".[train]"'),
        ("matplotlib", '".[eval]"'),
        ("ray", '".[ray]"'),
        ("av", "`actedge doctor` gives the fix"),
    ],
)
def test_a_missing_package_names_its_extra(monkeypatch, capsys, module, fix):
    def execute(_):
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)

    monkeypatch.setattr(scene, "add_arguments", lambda parser: None)
    monkeypatch.setattr(scene, "execute", execute)
    assert main(["scene"]) == 1
    assert fix in capsys.readouterr().err
