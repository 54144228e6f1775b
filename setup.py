"""Each source folder at the top installs as a subpackage of `actedge`."""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = [marker.parent.name for marker in Path().glob("*/py.typed")]
FOUND = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])

setup(
    packages=[f"actedge.{package}" for package in FOUND],
    package_dir={f"actedge.{folder}": folder for folder in FOLDERS},
)
