"""The driver, cuda-bindings and TensorRT, on a machine with a GPU."""

from __future__ import annotations

from pathlib import Path

from .findings import Check, pip
from .jetpack import JetPack
from .probes import Answer, ask

_CONTAINER_SIGNS = (".dockerenv", "run/.containerenv")
_NEW_DRIVER = "sudo ubuntu-drivers install && sudo reboot, or your system's way to a new driver"


def gpu_checks(root: Path, jetpack: JetPack | None) -> list[Check]:
    cuda = ask("cuda")
    return [_driver(cuda, root, jetpack), _bindings(cuda, jetpack), _tensorrt(jetpack)]


def driver_fix(root: Path, jetpack: JetPack | None) -> str:
    if any((root / sign).exists() for sign in _CONTAINER_SIGNS):
        return f"docker run {'--runtime nvidia' if jetpack else '--gpus all'} ..."
    if jetpack:
        return 'sudo usermod -aG video,render "$USER", then log in again'
    return _NEW_DRIVER


def _driver(cuda: Answer, root: Path, jetpack: JetPack | None) -> Check:
    if "bindings" not in cuda.facts:
        return Check("CUDA", "note", "cannot be asked without cuda-bindings")
    if not cuda.error:
        return Check(
            "CUDA", "ok", "{}.{}, on {}".format(*cuda.facts["driver"], cuda.facts["device"])
        )
    fix = driver_fix(root, jetpack)
    if jetpack and "driver" not in cuda.facts and not fix.startswith("docker"):
        fix = "sudo apt install --reinstall nvidia-l4t-cuda"
    return Check("CUDA", "fail", f"the driver does not start: {cuda.error}", fix)


def _bindings(cuda: Answer, jetpack: JetPack | None) -> Check:
    name = "cuda-bindings"
    if cuda.missing:
        extra = jetpack.extra if jetpack else "rtx"
        return Check(name, "fail", str(cuda.error), pip(f'install ".[{extra}]"'))
    # A Jetson's libraries are built for its JetPack's CUDA, even under a newer driver.
    major = jetpack.cuda_major if jetpack else cuda.facts.get("driver", [None])[0]
    fix = pip(f'install --force-reinstall "{name}=={major or 13}.*"')
    if (version := cuda.facts.get("bindings")) is None:
        return Check(name, "fail", str(cuda.error), fix)
    own = int(version.partition(".")[0])
    if major in (None, own):
        return Check(name, "ok", version)
    if own > major and not jetpack:
        fix = _NEW_DRIVER  # The `rtx` extra's TensorRT needs the same CUDA as its bindings.
    # A driver serves older bindings than itself, but not newer ones.
    return Check(name, "fail" if own > major else "warn", f"{version}, on CUDA {major}", fix)


def _tensorrt(jetpack: JetPack | None) -> Check:
    packages = ("tensorrt",) if jetpack else ("tensorrt", "tensorrt_rtx")
    faults = {}
    for package in packages:
        answer = ask("module", package)
        if not answer.error:
            return Check("TensorRT", "ok", f"{answer.facts['version']} ({package})")
        if not answer.missing:
            faults[package] = f"{package} does not load: {answer.error}"
    found = "; ".join(faults.values()) or "not installed"
    if jetpack and not faults:
        fix = jetpack.fix_for("tensorrt", "nvidia-jetpack")
    elif jetpack:
        # TensorRT links to the DLA compiler, which some images leave out.
        lacking = "nvidia-l4t-dla-compiler" if "nvdla" in found else "nvidia-jetpack"
        fix = f"sudo apt install {lacking}"
    elif faults:
        fix = pip(f"install --force-reinstall {next(iter(faults)).replace('_', '-')}")
    else:
        fix = pip('install ".[rtx]"')
    return Check("TensorRT", "fail", found, fix)
