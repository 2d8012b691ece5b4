"""One two-site DMRG step: Lanczos on the effective Hamiltonian, which is planned once."""

from functools import partial
from timeit import repeat

import numpy as np

import dotgen

BOND, OPERATOR_BOND, SPIN = 64, 5, 2
SPEC = "xab,xypq,yzrs,zcd,bqsd->aprc"  # left block, two sites, right block, wave function
rng = np.random.default_rng(0)
left, right = (x + x.swapaxes(1, 2) for x in rng.standard_normal((2, OPERATOR_BOND, BOND, BOND)))
site = rng.standard_normal((OPERATOR_BOND, OPERATOR_BOND, SPIN, SPIN))
hamiltonian = left, site + site.swapaxes(2, 3), site + site.swapaxes(2, 3), right
guess = rng.standard_normal((BOND, SPIN, SPIN, BOND))


def lowest_energy(contract, iterations=12):
    previous, vector, diagonal, beside = 0, guess / np.linalg.norm(guess), [], [0]
    for _ in range(iterations):
        applied = contract(*hamiltonian, vector) - beside[-1] * previous
        diagonal.append((vector * applied).sum())
        applied -= diagonal[-1] * vector
        beside.append(np.sqrt((applied * applied).sum()))
        previous, vector = vector, applied / beside[-1]
    return np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1:-1], -1))[0]


# NumPy gets its best order too; by default it allows no intermediate larger than an operand.
path, _ = np.einsum_path(SPEC, *hamiltonian, guess, optimize=("optimal", 2**30))
engines = {"dotgen": dotgen.plan(SPEC, *hamiltonian, guess), "NumPy": partial(np.einsum, SPEC, optimize=path)}
np.testing.assert_allclose(lowest_energy(engines["dotgen"]), lowest_energy(engines["NumPy"]), rtol=1e-10)
for name, contract in engines.items():
    print(f"{name:6} {1e3 * min(repeat(partial(lowest_energy, contract), number=1, repeat=5)):7.1f} ms")
