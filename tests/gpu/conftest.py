import pytest

from dotgen.backends.cuda.backend import backend_for
from dotgen.core.errors import DeviceError
from dotgen.interop.cupy import require


@pytest.fixture(scope="session")
def cupy():
    try:
        return require()
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture
def backend(cupy):
    """A kernel that fails its first-use check warns, and that fails the test."""
    return backend_for(cupy.cuda.get_device_id())
