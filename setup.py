"""Lists the packages and builds the optional C++ extensions; the rest is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-pthread"]


def extension(name: str, folder: str) -> Extension:
    """Without a working compiler the install goes on, and dotgen runs on its fallbacks."""
    return Extension(
        name,
        sources=sorted(map(str, Path(folder).rglob("*.cpp"))),
        depends=sorted(map(str, Path(folder).rglob("*.h"))),
        include_dirs=[folder, numpy.get_include()],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
        language="c++",
        optional=True,
    )


class ParallelBuild(build_ext):
    """Compiles the files of one extension side by side, which setuptools does not."""

    def build_extensions(self) -> None:
        compile_all = self.compiler.compile

        def compile_each(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                return [
                    name
                    for names in pool.map(lambda s: compile_all([s], **options), sources)
                    for name in names
                ]

        self.compiler.compile = compile_each
        super().build_extensions()


EXTENSIONS = [extension("dotgen._native", "kernels/cpu"), extension("dotgen._search", "kernels/planner")]

setup(
    packages=[*find_packages(include=["dotgen", "dotgen.*"]), "dotgen.kernels"],
    package_dir={"dotgen": "dotgen", "dotgen.kernels": "kernels"},
    ext_modules=[e for e in EXTENSIONS if e.sources],
    cmdclass={"build_ext": ParallelBuild},
)
