from zlib import crc32

import pytest
from hypothesis import HealthCheck, settings

from dotgen import dispatch
from dotgen.backends.cpu.backend import HAS_EXTENSION
from tests.engines import CPU_ROUTES, available

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["numpy", "native", "cuda"])
def engine(request):
    """The NumPy fallback, the CPU routes that a user gets, and the CUDA backend on the emulator."""
    return available(request.param)


@pytest.fixture(params=["native", *CPU_ROUTES])
def cpu_engine(request):
    """The CPU routes that a user gets, and then each of them forced."""
    return available(request.param)


@pytest.fixture
def compiled_in_python(monkeypatch):
    """For a test that patches the compiler: nothing is cached, and the extension compiles nothing itself."""
    if HAS_EXTENSION:
        monkeypatch.setattr("dotgen.compiler.templates._MOST_OPERANDS", 0)
    dispatch.forget()
    yield
    dispatch.forget()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long tests at full size, on every route")


def pytest_collection_modifyitems(config, items):
    """Without --full, a test marked `sampled(n)` runs a fixed one in n of its cases."""
    if not config.getoption("--full"):
        marks = [item.get_closest_marker("sampled") for item in items]
        items[:] = [
            x
            for x, mark in zip(items, marks, strict=True)
            if not mark or crc32(x.name.encode()) % mark.args[0] == 0
        ]


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")
