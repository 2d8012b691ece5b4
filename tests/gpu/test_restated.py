"""Named axes, `einsum_path` and `strip_exponent` on the arrays of CuPy, and on torch's on a GPU."""

import numpy as np
import pytest

import dotgen
from tests.arrays import values
from tests.reference import assert_same
from tests.restated import check_stripped


def test_brackets(cupy):
    a, b = values(0, (6, 4), "float32", True), values(1, (3,), "float32", True)
    wanted = np.einsum("abc,b->ca", a.reshape(2, 3, 4), b).ravel()
    operands, out = (cupy.asarray(a), cupy.asarray(b), "(a b) c, b -> (c a)"), cupy.zeros(16, "float32")[::2]
    assert_same(dotgen.einsum(*operands).get(), wanted)
    assert dotgen.plan(*operands, constants=[0])(operands[1], out=out) is out
    assert_same(out.get(), wanted)
    assert dotgen.einsum_path(*operands)[0] == ["einsum_path", (0, 1)]


@pytest.mark.parametrize("limit", [None, 2000])
def test_a_stripped_exponent_stays_on_the_device(cupy, limit):
    small = [values(n, (8, 8), "float32") for n in range(3)]
    large = [cupy.asarray(x * 2.0**100) for x in small]
    plan = dotgen.plan("ab,bc,cd->ad", *large, strip_exponent=True, max_bytes=limit)
    assert (plan.slices > 1) == bool(limit)
    check_stripped([x.get() for x in plan(*large)], "ab,bc,cd->ad", small, 300)


@pytest.mark.parametrize("tracked", [False, True])
def test_a_stripped_exponent_of_torch_tensors(tracked):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    small = [values(n, (8,), "float32") for n in range(2)]
    large = [torch.from_numpy(x * 2.0**100).cuda().requires_grad_(tracked) for x in small]
    pair = dotgen.einsum("a,a->a", *large, strip_exponent=True)
    assert all(x.is_cuda and x.requires_grad == tracked for x in pair)
    check_stripped([x.detach().cpu().numpy() for x in pair], "a,a->a", small, 200)
