"""Build the extensions for aarch64 and test them under QEMU: `python -m tests.aarch64 [PYTHON ARGUMENTS]`.

Everything goes to build/aarch64, and a second run builds only what has changed. The disassembly is always
checked. Arguments replace the default runs, as in `python -m tests.aarch64 -m tests.soak cpu --case 17`.
Needs Debian. QEMU shows neither speed nor the effects of ARM's weaker order of memory accesses.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.aarch64 import disassembly, neon, system
from tests.aarch64.system import FOLDER, L2_KIB, PYTHON, SYSTEM

ROOT = Path(__file__).parents[2]
TREE = FOLDER / "tree"

# Each program, and the Debian package that has it.
TOOLS = {
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "aarch64-linux-gnu-objdump": "binutils-aarch64-linux-gnu",
    "qemu-aarch64": "qemu-user",
    "cmake": "cmake",
    "ninja": "ninja-build",
    "apt-get": "apt",
}

TESTS = [
    "conformance/test_range.py",
    "conformance/test_semirings.py",
    "routes/test_native_numerics.py",
    "routes/test_native_threads.py",
    "unit/test_planner_search.py",
]
LEFT_OUT = [
    "cuda",
    "scratch_that_cannot_be_allocated",  # QEMU ignores RLIMIT_AS, so this would fill the host's memory
    "forked_child",  # QEMU 7.2 aborts when a forked child starts a thread
]
# Each run's OMP_NUM_THREADS and arguments.
RUNS = [
    (1, ["-c", f"from dotgen import _native; assert _native.L2_BYTES == {L2_KIB << 10}, _native.L2_BYTES"]),
    (1, ["-m", "tests.routes.native_steps", "1", "200"]),
    (7, ["-m", "tests.routes.native_steps", "7", "200"]),
    (2, ["-m", "pytest", "-q", "-k", f"not ({' or '.join(LEFT_OUT)})", *(f"tests/{t}" for t in TESTS)]),
]


def build():
    """Install the extensions in a copy of the tree."""
    shutil.rmtree(TREE, ignore_errors=True)
    for name in ("dotgen", "kernels", "tests"):
        shutil.copytree(ROOT / name, TREE / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy2(ROOT / "pyproject.toml", TREE)
    # Told that it cross-compiles, CMake could not ask the interpreter for NumPy's headers.
    settings = {
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "CMAKE_CXX_FLAGS": shlex.join(["-Wno-psabi", "-idirafter", f"{SYSTEM}/usr/include"]),
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_INSTALL_MESSAGE": "NEVER",
        "CMAKE_INSTALL_PREFIX": TREE,
        "Python_EXECUTABLE": PYTHON,
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    for arguments in (
        ["-S", ROOT, "-B", "objects", "-GNinja", "--log-level=WARNING", *definitions],
        ["--build", "objects", "--target", "install", "--", "--quiet"],
    ):
        subprocess.run(["cmake", *arguments], cwd=FOLDER, check=True)


def uses_neon():
    (library,) = TREE.glob("dotgen/_native.*.so")
    count, faults = neon.faults(disassembly.disassemble(library))
    print(*faults, f"NEON: {len(faults)} faults in the inner loops of {count} kernels", sep="\n", flush=True)
    return not faults


def passes(threads, arguments):
    command = f"OMP_NUM_THREADS={threads} python -m tests.aarch64 {shlex.join(arguments)}"
    print(command, flush=True)
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    status = subprocess.run([PYTHON, *arguments], cwd=TREE, env=environment).returncode
    print(f"FAILED with status {status}" if status else "passed", flush=True)
    return status == 0


def main():
    os.environ.pop("MAKEFLAGS", None)  # which names a job server that this process cannot reach
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        OPENBLAS_NUM_THREADS="1",
        # Under QEMU, compiling the modules again would take longer than most tests.
        PYTHONDONTWRITEBYTECODE="",
        PYTHONPYCACHEPREFIX=str(FOLDER / "bytecode"),
    )
    if missing := [package for program, package in TOOLS.items() if not shutil.which(program)]:
        sys.exit(f"The aarch64 tests need more tools. On Debian: apt-get install {' '.join(missing)}")
    system.install()
    build()
    runs = [(os.environ.get("OMP_NUM_THREADS", 2), sys.argv[1:])] if sys.argv[1:] else RUNS
    verdicts = [uses_neon(), *(passes(*run) for run in runs)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
