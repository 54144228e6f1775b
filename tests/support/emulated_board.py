"""An aarch64 Python under qemu-user, with the packages that pip would give JetPack 6.

Everything is unpacked into one folder. The host's dpkg and apt are only read.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.device_install import device_requirements, pip_install, resolve

# JetPack 6 has these. Its OpenCV comes from apt, so pip's build of that version stands in.
_PYTHON, _GLIBC, _OPENCV = "3.10", 35, "opencv-python-headless==4.8.*"
_DEBIAN_PACKAGES = ("python3", "libstdc++6")
# The nearest that qemu has to an Orin's Cortex-A78AE: ARMv8.2, with FP16 and dot products.
_QEMU = "qemu-aarch64 -cpu cortex-a76"
_CORES = 6
_CORE = """processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd42
CPU revision\t: 1

"""


class EmulatedBoard:
    def __init__(self, folder):
        self.root, self._env = folder / "root", folder / "env"
        self.python = self._env / "bin/python"
        requirements = [*device_requirements("jetpack6"), _OPENCV]
        # Written last, so that a set-up that was interrupted or is out of date starts afresh.
        stamp, wanted = folder / "stamp", f"{folder}\n{requirements}\n{Path(__file__).read_text()}"
        if not (stamp.exists() and stamp.read_text() == wanted):
            shutil.rmtree(folder, ignore_errors=True)
            self.root.mkdir(parents=True)
            _unpack_debian(self.root)
            self._make_environment(requirements)
            stamp.write_text(wanted)

    @property
    def version(self):
        return (self.root / "usr/bin/python3").readlink().name.removeprefix("python")

    @property
    def site(self):
        return self._env / f"lib/python{self.version}/site-packages"

    def install(self, *requirements):
        """Without their dependencies, and in place of what is there."""
        pip_install(self.version, _GLIBC, self.site, "--no-deps", "--upgrade", *requirements)

    def switch_on(self, cores=_CORES, release=None):
        """Power modes switch cores off. With an L4T `release`, it passes for a Jetson.

        qemu shows these files to the program in place of the host's.
        """
        (self.root / "etc/nv_tegra_release").unlink(missing_ok=True)
        files = {
            "proc/cpuinfo": "".join(map(_CORE.format, range(cores))),
            "sys/devices/system/cpu/possible": f"0-{_CORES - 1}\n",
            "sys/devices/system/cpu/present": f"0-{_CORES - 1}\n",
            "sys/devices/system/cpu/online": f"0-{cores - 1}\n",
        }
        if release:
            files["etc/nv_tegra_release"] = release
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def run(self, *arguments):
        """Its Python, kept from the host's packages."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        command = [self.python, *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=self._env, capture_output=True, text=True)

    def _make_environment(self, requirements):
        self.python.parent.mkdir(parents=True)
        (self._env / "pyvenv.cfg").write_text(f"home = {self.root}/usr/bin\n")
        # With -0, `sys.executable` is this script, so Python can start Python without binfmt_misc.
        root = shlex.quote(str(self.root))
        self.python.write_text(
            f'#!/bin/sh\nulimit -c 0\nexec {_QEMU} -L {root} -0 "$0" {root}/usr/bin/python3 "$@"\n'
        )
        self.python.chmod(0o755)
        # Debian's Python is newer than JetPack's, and left to itself would take newer packages.
        found = resolve(requirements, _PYTHON, _GLIBC, self.site)
        self.install(*(f"{name}=={each['metadata']['version']}" for name, each in found.items()))
        # Emulated, compiling the standard library would be much of the first run.
        library = self.root / f"usr/lib/python{self.version}"
        subprocess.run([sys.executable, "-m", "compileall", "-qq", library], check=False)


def _unpack_debian(root):
    """apt takes its sources from the host, and keeps all else in a scratch folder."""
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        config = Path(scratch, "apt.conf")
        config.write_text(
            # The host's hooks would act on the host's own lists and cache.
            "#clear APT::Update;\n#clear APT::Architectures;\n"
            'APT::Architecture "arm64"; APT::Architectures { "arm64"; };\n'
            f'Dir::State "{scratch}"; Dir::State::status "/dev/null";\n'
            f'Dir::Cache "{scratch}"; Dir::Log "{scratch}";\n'
            'Debug::NoLocking "true"; APT::Sandbox::User "";\n'
        )
        for name in ("lists", "archives"):
            Path(scratch, name, "partial").mkdir(parents=True)
        apt = ["apt-get", "--config-file", config, "--quiet", "--yes"]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--no-install-recommends", *_DEBIAN_PACKAGES]
        subprocess.run([*apt, *download], check=True)
        for package in Path(scratch, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
