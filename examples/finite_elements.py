"""The element matrices of Laplace's equation, on a distorted mesh of trilinear hexahedra."""

from functools import partial
from itertools import product
from timeit import repeat

import numpy as np

import dotgen

CELLS = 24  # along each edge of the unit cube
points = np.stack(np.meshgrid(*[np.linspace(0, 1, CELLS + 1)] * 3, indexing="ij"), axis=-1)
inside = points[1:-1, 1:-1, 1:-1]
inside += np.random.default_rng(0).uniform(-0.2, 0.2, inside.shape) / CELLS
corners = np.array(list(product((0, 1), repeat=3)))
nodes = np.stack([points[i:, j:, k:][:CELLS, :CELLS, :CELLS].reshape(-1, 3) for i, j, k in corners], axis=1)

# The slope of each node's shape function along each reference axis, at the 8 Gauss points of weight 1.
signs = 2 * corners - 1
factors = (1 + signs[:, None] * signs / np.sqrt(3)) / 2
slopes = signs / 2 * factors.prod(axis=-1, keepdims=True) / factors
jacobians = dotgen.einsum("enx,qnr->eqxr", nodes, slopes)
inverses, volumes = np.linalg.inv(jacobians), np.linalg.det(jacobians)

SPEC, operands = "qmr,eqrx,eq,eqsx,qns->emn", (slopes, inverses, volumes, inverses, slopes)
path, _ = np.einsum_path(SPEC, *operands, optimize=("optimal", 2**30))
for name, einsum in {"dotgen": dotgen.einsum, "NumPy": partial(np.einsum, optimize=path)}.items():
    # The field u = x has a gradient of 1, so its energy is the cube's volume.
    energy = einsum(SPEC, *operands) * nodes[:, :, None, 0] * nodes[:, None, :, 0]
    np.testing.assert_allclose(energy.sum(), 1, rtol=1e-9)
    print(f"{name:6} {1e3 * min(repeat(partial(einsum, SPEC, *operands), number=1, repeat=5)):7.1f} ms")
