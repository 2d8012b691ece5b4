"""The public functions, tied to one way of running them."""

import shutil
from functools import wraps
from importlib.util import find_spec

import pytest

import dotgen

CPU_ROUTES = ("numpy", "blas", "permute-blas", "packed", "small", "stream")


class Engine:
    """Has dotgen's functions as attributes, which take and return NumPy arrays.

    `name` is a CPU route to force wherever it accepts a step, `"native"` for the routes that a user gets,
    `"cuda"` for the CUDA backend on the emulator, or `"cuda:ROUTE"` to force one of its routes.
    `space` is an emulated GPU other than the default one.
    """

    def __init__(self, name, space=None):
        self.name, self.space = name, space

    def __repr__(self):
        return f"Engine({self.name!r})"

    def __getattr__(self, function):
        return self.wrap(getattr(dotgen, function))

    def wrap(self, function):
        """Return a function of arrays, which calls dotgen, run on this engine."""
        route = self.name.rpartition(":")[2]
        if self.name.startswith("cuda"):
            from tests.emulator import emulated

            function = emulated(function, self.space)

        @wraps(function)
        def forced(*arguments, **options):
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("DOTGEN_ROUTE", "" if route in ("native", "cuda") else route)
                return function(*arguments, **options)

        return forced


def available(name):
    """Return the engine, or skip the test if this installation lacks it."""
    if name in ("permute-blas", "packed", "small", "stream") and find_spec("dotgen._native") is None:
        pytest.skip("the CPU extension is not built")
    if name.startswith("cuda") and not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    return Engine(name)
