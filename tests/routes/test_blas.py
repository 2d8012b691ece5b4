import pytest

from dotgen import dispatch
from dotgen.backends.cpu import blas
from tests import reference
from tests.arrays import values
from tests.engines import Engine


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("spec", "batch"), [("ik,kj->ij", ()), ("bik,bkj->bij", (3,))])
def test_a_long_product_is_cut_into_calls(monkeypatch, spec, batch, order):
    monkeypatch.setattr(blas, "_WORK_PER_CALL", 100)
    monkeypatch.setattr(blas, "_FEWEST_ROWS_PER_CALL", 4)
    dispatch.clear_caches()
    a, b = values(0, (*batch, 11, 6), "float32"), values(1, (*batch, 6, 7), "float32")
    engine = Engine("blas")
    assert engine.plan(spec, a, b).steps[0].route == "blas"
    reference.check(engine.einsum, spec, a, b, order=order)
    dispatch.clear_caches()
