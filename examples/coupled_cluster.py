"""The ladder and ring terms of the coupled-cluster doubles equations, summed in place."""

from timeit import repeat

import numpy as np

import dotgen

OCCUPIED, VIRTUAL = 10, 40  # i, j, k, l are occupied orbitals, and a, b, c, d virtual ones
rng = np.random.default_rng(0)
t2 = rng.standard_normal((OCCUPIED, OCCUPIED, VIRTUAL, VIRTUAL))
vvvv = rng.standard_normal((VIRTUAL,) * 4)
ovov = rng.standard_normal((OCCUPIED, VIRTUAL) * 2)


def with_dotgen():
    residual = dotgen.einsum("acbd,ijcd->ijab", vvvv, t2, alpha=0.5)
    return dotgen.einsum("ikac,kcld,ljdb->ijab", t2, ovov, t2, out=residual, beta=1)


def with_numpy():
    residual = 0.5 * np.einsum("acbd,ijcd->ijab", vvvv, t2, optimize=True)
    residual += np.einsum("ikac,kcld,ljdb->ijab", t2, ovov, t2, optimize=True)
    return residual


np.testing.assert_allclose(with_dotgen(), with_numpy(), atol=1e-9)
for name, run in {"dotgen": with_dotgen, "NumPy": with_numpy}.items():
    print(f"{name:6} {1e3 * min(repeat(run, number=1, repeat=5)):7.1f} ms")
