"""Lists the packages and builds the optional C++ extensions; the rest is in pyproject.toml."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-pthread"]
# kernels/cpu/isa/NAME_*.cpp is built for one instruction set, and runs only where that is found.
_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
X86_FLAGS = {"avx2": _AVX2, "avx512": _AVX512}


def flags_for(source: str) -> list[str]:
    path = Path(source)
    if path.parent.name != "isa":
        return []
    is_x86 = any(name in sysconfig.get_platform() for name in ("x86_64", "amd64", "universal2"))
    return ["-ffp-contract=fast", *(X86_FLAGS.get(path.stem.partition("_")[0], []) if is_x86 else [])]


def extension(name: str, folder: str) -> Extension:
    """Without a working compiler the install goes on, and dotgen runs on its fallbacks."""
    return Extension(
        name,
        sources=sorted(map(str, Path(folder).rglob("*.cpp"))),
        depends=sorted(map(str, Path("kernels").rglob("*.h"))),
        include_dirs=[folder, "kernels", numpy.get_include()],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
        language="c++",
        optional=True,
    )


class ParallelBuild(build_ext):
    """Compiles the files of one extension side by side, which setuptools does not."""

    def build_extensions(self) -> None:
        compile_all = self.compiler.compile

        def compile_each(sources: list[str], extra_postargs: list[str], **options: object) -> list[str]:
            def compile_one(source: str) -> list[str]:
                return compile_all([source], extra_postargs=[*extra_postargs, *flags_for(source)], **options)

            slowest_first = sorted(sources, key=lambda source: not source.endswith("products.cpp"))
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                return [name for names in pool.map(compile_one, slowest_first) for name in names]

        self.compiler.compile = compile_each
        super().build_extensions()


EXTENSIONS = [extension("dotgen._native", "kernels/cpu"), extension("dotgen._search", "kernels/planner")]

setup(
    packages=[*find_packages(include=["dotgen", "dotgen.*"]), "dotgen.kernels"],
    package_dir={"dotgen": "dotgen", "dotgen.kernels": "kernels"},
    ext_modules=[e for e in EXTENSIONS if e.sources],
    cmdclass={"build_ext": ParallelBuild},
)
