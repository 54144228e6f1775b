"""What `pip install` gives, tried from outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [marker.parent.name for marker in ROOT.glob("*/py.typed")]


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's sources, free of whatever an earlier build left."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources"]):
        call(*git, *command)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, checkout)
    return next(folder.glob("*.whl"))


def test_the_starter_s_weights_fit_in_ten_megabytes():
    sizes = [path.stat().st_size for path in (ROOT / "recipes/starter").iterdir()]
    assert len(sizes) == 4
    assert sum(sizes) <= 10_000_000


def test_static_tools_find_the_package_in_a_checkout(tmp_path):
    """They read the path and run no import hook, which is all that an editable install gives."""
    code = "from importlib.machinery import PathFinder as P; print(*P.find_spec('actedge')"
    code += ".submodule_search_locations, sep='\\n')"
    folders = call(sys.executable, "-c", code, cwd=tmp_path).splitlines()
    found = {path.resolve() for folder in folders for path in Path(folder).glob("*/py.typed")}
    assert {ROOT.resolve() / name / "py.typed" for name in SOURCES} <= found


@pytest.mark.slow
def test_the_wheel_holds_every_file_under_one_name(checkout, wheel):
    tracked = {
        f"actedge/{name}" for name in call("git", "-C", checkout, "ls-files", *SOURCES).split()
    }
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name
    } == tracked


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_exports_and_runs_the_starter(request, checkout, tmp_path, origin):
    package = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{checkout.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--target",
        tmp_path / "site",
        package,
    )
    # -S keeps out the editable install's hook, and the path then lends only the dependencies.
    path = os.pathsep.join([str(tmp_path / "site"), *site.getsitepackages()])
    for command in (
        "export starter -o bundle",
        "scene clip.mp4 --seconds 3",
        "run bundle clip.mp4 --tubes - --backend onnxruntime",
    ):
        output = call(
            sys.executable,
            "-S",
            tmp_path / "site/bin/actedge",
            *command.split(),
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path},
        )
    assert json.loads(output)
