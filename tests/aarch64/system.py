"""An aarch64 Python in a folder, from Debian's packages and PyPI's wheels. It needs no root."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "aarch64"
SYSTEM = FOLDER / "system"
INTERPRETER = SYSTEM / "usr/bin/python3"
# A script that runs the interpreter under QEMU. It is also `sys.executable` there, so tests can start more.
PYTHON = SYSTEM / "usr/bin/emulated-python"
# This core has only what every aarch64 processor has, so a later instruction would trap.
EMULATOR = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", str(SYSTEM)]

PACKAGES = ["python3", "libpython3-dev", "libstdc++6"]
WHEELS = ["numpy", "opt_einsum", "ml_dtypes", "pytest", "hypothesis", "threadpoolctl"]
PLATFORMS = ["manylinux2014_aarch64", "manylinux_2_28_aarch64"]

# QEMU looks for each path in SYSTEM first, so the emulated Linux reports this L2 and not the host's.
L2_FILE, L2_KIB = SYSTEM / "sys/devices/system/cpu/cpu0/cache/index2/size", 768


def unpack_packages():
    """With a state of its own, apt takes the host's sources, and believes that nothing is installed."""
    state = SYSTEM / "apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, SYSTEM], check=True)
    shutil.rmtree(state)


def unpack_wheels():
    version = INTERPRETER.resolve().name.removeprefix("python")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--disable-pip-version-check",
        "install",
        "--quiet",
        "--no-warn-conflicts",
    ]
    target = [f"--target={SYSTEM}/usr/lib/python3/dist-packages", f"--python-version={version}"]
    platforms = [f"--platform={name}" for name in PLATFORMS]
    subprocess.run([*pip, *target, *platforms, "--only-binary=:all:", *WHEELS], check=True)


def install():
    """Do nothing if the last install was whole, and of the same things."""
    script = f"""#!/bin/sh
# {" ".join(PACKAGES + WHEELS)}, {L2_KIB} KiB of L2
exec {shlex.join([*EMULATOR, "-0", str(PYTHON), str(INTERPRETER)])} "$@"
"""
    if PYTHON.exists() and PYTHON.read_text() == script:
        return
    shutil.rmtree(SYSTEM, ignore_errors=True)
    unpack_packages()
    unpack_wheels()
    L2_FILE.parent.mkdir(parents=True)
    L2_FILE.write_text(f"{L2_KIB}K\n")
    PYTHON.write_text(script)
    PYTHON.chmod(0o755)
