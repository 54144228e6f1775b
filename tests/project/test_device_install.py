"""The device install resolves, from wheels alone, for the boards' Pythons and C libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def dry_run(requirements, python, glibc, target):
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    command = [
        *(sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-"),
        *("--ignore-installed", "--only-binary=:all:", f"--target={target}"),
        *(f"--python-version={python}", *(f"--platform={tag}_aarch64" for tag in tags)),
    ]
    report = json.loads(subprocess.check_output([*command, *sorted(requirements)]))
    return {canonicalize_name(each["metadata"]["name"]): each for each in report["install"]}


def resolve(requirements, python, glibc, target):
    """pip judges markers by the Python that runs it, so those that a board meets are added."""
    board = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": "aarch64",
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    asked = {canonicalize_name(r.name): r.extras for r in map(Requirement, requirements)}
    requirements = set(requirements)
    while True:
        found = dry_run(requirements, python, glibc, target)
        unmet = {
            f"{need.name}{need.specifier}"
            for name, each in found.items()
            for need in map(Requirement, each["metadata"].get("requires_dist", ()))
            if need.marker
            and any(need.marker.evaluate(board | {"extra": x}) for x in ("", *asked.get(name, ())))
            and not (
                (chosen := found.get(canonicalize_name(need.name)))
                and chosen["metadata"]["version"] in need.specifier
            )
        }
        if unmet <= requirements:
            return found
        requirements |= unmet


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "python", "glibc", "cuda"),
    [("jetpack6", "3.10", 35, "12."), ("jetpack7", "3.12", 39, "13.")],
)
def test_a_board_needs_no_compiler_and_keeps_jetpack_s_packages(
    tmp_path, extra, python, glibc, cuda
):
    extras = PROJECT["optional-dependencies"]
    requirements = [*PROJECT["dependencies"], *extras[extra], *extras["eval"], *extras["ray"]]
    found = resolve(requirements, python, glibc, tmp_path)
    versions = {name: each["metadata"]["version"] for name, each in found.items()}
    assert versions["cuda-bindings"].startswith(cuda)
    assert versions["numpy"].startswith("1.")
    assert found["onnxruntime"]["download_info"]["url"].endswith("aarch64.whl")
    assert python != "3.10" or "tomli" in versions  # It has no tomllib, and configs are TOML.
    assert not [name for name in versions if name.startswith(("opencv", "tensorrt", "torch"))]
