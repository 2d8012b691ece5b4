"""The emulator's cases, on the real GPU."""

from tests.routes.test_cuda_chains import ChainTests
from tests.routes.test_cuda_routes import RouteTests
from tests.routes.test_cuda_semirings import SemiringTests


class TestOnTheGpu(RouteTests):
    pass


class TestChainsOnTheGpu(ChainTests):
    pass


class TestSemiringsOnTheGpu(SemiringTests):
    pass
