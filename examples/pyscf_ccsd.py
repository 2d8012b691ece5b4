"""PySCF's CCSD on water in cc-pVDZ, with its own einsum and then with dotgen's.

Needs pyscf. An argument sets the number of timed runs, of which the fastest counts.
"""

import sys
from collections import Counter
from time import perf_counter

import numpy as np
from pyscf import cc, gto, lib, scf

import dotgen

RUNS = int(sys.argv[1]) if sys.argv[1:] else 5
water = gto.M(atom="O 0 0 0; H 0 -0.757 0.587; H 0 0.757 0.587", basis="cc-pvdz", verbose=0)
mean_field = scf.RHF(water).run()
calls = Counter()


def counted(name):
    def einsum(*operands, **options):
        calls[name] += 1
        return dotgen.einsum(*operands, **options)

    return einsum


def ccsd(lib_einsum, numpy_einsum):
    """Return the correlation energy and the time. CCSD looks up both functions at every call."""
    originals = lib.einsum, np.einsum
    lib.einsum, np.einsum = lib_einsum, numpy_einsum
    try:
        start = perf_counter()
        return cc.CCSD(mean_field).run(conv_tol=1e-10).e_corr, perf_counter() - start
    finally:
        lib.einsum, np.einsum = originals


engines = {
    "PySCF": (lib.einsum, np.einsum),
    "dotgen as lib.einsum": (dotgen.einsum, np.einsum),
    "dotgen as both": (dotgen.einsum, dotgen.einsum),
}
energy, _ = ccsd(counted("lib.einsum"), counted("numpy.einsum"))
assert calls["lib.einsum"], "the patch did not reach CCSD"
print(f"correlation energy {energy:.10f}, from the calls {dict(calls)}")
for name, functions in engines.items():
    energies, seconds = zip(*(ccsd(*functions) for _ in range(RUNS)), strict=True)
    np.testing.assert_allclose(energies, energy, rtol=0, atol=1e-9)
    print(f"{name:20} {1e3 * min(seconds):7.1f} ms")
