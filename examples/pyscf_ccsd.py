"""PySCF's CCSD on water in cc-pVDZ, with its own einsum and with dotgen's.

Needs pyscf. An argument sets the number of runs, of which the fastest counts.
"""

import sys
from time import perf_counter

import numpy as np
from pyscf import cc, gto, lib, scf

import dotgen

RUNS = int(sys.argv[1]) if sys.argv[1:] else 7
lib.numpy_helper.EINSUM_BACKEND = None  # PySCF would take pytblis if it is installed, and be slower here
water = gto.M(atom="O 0 0 0; H 0 -0.757 0.587; H 0 0.757 0.587", basis="cc-pvdz", verbose=0)
mean_field = scf.RHF(water).run()


def ccsd(einsum):
    """Return the seconds in all and in `lib.einsum`, the calls of that, and the correlation energy."""
    calls = []

    def timed(*operands, **options):
        start = perf_counter()
        result = einsum(*operands, **options)
        calls.append(perf_counter() - start)
        return result

    original, lib.einsum = lib.einsum, timed  # this CCSD looks it up at every call
    start = perf_counter()
    energy = cc.CCSD(mean_field).run(conv_tol=1e-10).e_corr
    lib.einsum = original
    return perf_counter() - start, sum(calls), len(calls), energy


pairs = np.array([(ccsd(dotgen.einsum), ccsd(lib.einsum)) for _ in range(RUNS)])
np.testing.assert_allclose(pairs[..., 3], pairs[0, 1, 3], rtol=0, atol=1e-9)
for name, (total, inside, calls, energy) in zip(("dotgen", "PySCF"), pairs.min(axis=0), strict=True):
    print(
        f"{name:6} {1e3 * total:5.0f} ms, {1e3 * inside:4.0f} ms in {calls:.0f} calls, energy {energy:.10f}"
    )
