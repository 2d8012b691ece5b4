"""Run the native tests under AddressSanitizer and UBSan: `python -m tests.sanitize [PYTHON ARGUMENTS]`.

The extensions are built in a copy of the tree. Arguments replace the default runs, so that a report can be
repeated, as in `python -m tests.sanitize -m tests.soak cpu --case 17`. Needs Linux and GCC.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

FLAGS = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-fno-sanitize-address-use-after-scope",
    "-O0",  # -O1 takes over five minutes
    "-g1",
    "-D_GLIBCXX_ASSERTIONS",
]

# Left out: the tests that cap or measure memory, which AddressSanitizer's own mappings would upset.
TESTS = [
    "conformance/test_arithmetic.py",
    "conformance/test_arrays.py",
    "conformance/test_conv.py",
    "conformance/test_out.py",
    "routes/test_native_numerics.py",
    "routes/test_native_threads.py::test_rows_and_sums_that_threads_share_out_are_each_done_once",
    "unit/test_call_cache.py",
    "unit/test_chains.py",
    "unit/test_planner_race.py::test_every_start_gives_a_whole_order_however_soon_it_gives_up",
    "unit/test_planner_search.py",
]
_PYTEST = ["-m", "pytest", "-q", "--capture=sys", "-k", "not cuda and not numpy"]
RUNS = [
    ["-m", "tests.soak", "cpu", "--seed", "1", "--seconds", "25"],
    *([*_PYTEST, *(f"tests/{t}" for t in TESTS[half::2])] for half in (0, 1)),
]


def build(folder):
    for name in ("dotgen", "kernels", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    tools = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    tools.pop("MAKEFLAGS", None)  # which names a job server that this process cannot reach
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_CXX_FLAGS={shlex.join(FLAGS)}"]
    for arguments in (
        ["-S", ROOT, "-B", "build", "-GNinja", f"-DCMAKE_INSTALL_PREFIX={folder}", *settings],
        ["--build", "build", "--target", "install", "--", "--quiet"],
    ):
        subprocess.run(["cmake", *arguments], cwd=folder, env=tools, check=True)
    for name in ("_native", "_search"):
        binaries = [path.read_bytes() for path in (folder / "dotgen").glob(f"{name}.*so")]
        if not any(b"__asan_report" in binary and b"__ubsan_handle" in binary for binary in binaries):
            sys.exit(f"dotgen.{name} was not built with the sanitisers")


def main():
    compiler = shlex.split(os.environ.get("CXX", "g++"))
    # AddressSanitizer must load first, and can follow C++ exceptions only if libstdc++ is there by then.
    libraries = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        **os.environ,
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder))
        runs = [sys.argv[1:]] if sys.argv[1:] else RUNS
        children = [subprocess.Popen([sys.executable, *run], cwd=folder, env=environment) for run in runs]
        statuses = [child.wait() for child in children]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
