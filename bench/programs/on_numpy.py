"""Programs on NumPy arrays, with the factorisations and ufuncs that lie between their einsums."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

import numpy as np

from bench.programs import Einsum, Step


def tucker(einsum: Einsum) -> Step:
    """A sweep of higher-order orthogonal iteration: a projection, then an SVD, for each mode."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 100, 80))
    u, v, w = (np.linalg.qr(rng.normal(size=(n, 10)))[0] for n in x.shape)

    def leading(y: np.ndarray) -> np.ndarray:
        return np.linalg.svd(y.reshape(len(y), -1), full_matrices=False)[0][:, :10]

    def step() -> np.ndarray:
        a = leading(einsum("ijk,jb,kc->ibc", x, v, w))
        b = leading(einsum("ijk,ia,kc->jac", x, u, w))
        c = leading(einsum("ijk,ia,jb->kab", x, u, v))
        return np.abs(einsum("ijk,ia,jb,kc->abc", x, a, b, c))

    return step


def kalman_filters(einsum: Einsum) -> Step:
    """A prediction and an update of 5,000 filters, each with 6 states and 3 measurements."""
    rng = np.random.default_rng(1)
    motion, sensor = np.eye(6) + rng.normal(size=(5000, 6, 6)) / 10, rng.normal(size=(3, 6))
    state, seen = rng.normal(size=(5000, 6)), rng.normal(size=(5000, 3))
    spread = np.tile(np.eye(6), (5000, 1, 1))

    def step() -> np.ndarray:
        x = einsum("nij,nj->ni", motion, state)
        p = einsum("nij,njk,nlk->nil", motion, spread, motion) + np.eye(6) / 100
        weight = np.linalg.inv(einsum("ai,nij,bj->nab", sensor, p, sensor) + np.eye(3))
        gain = einsum("nij,aj,nab->nib", p, sensor, weight)
        p = p - einsum("nia,aj,njk->nik", gain, sensor, p)
        return x + einsum("nia,na->ni", gain, seen - einsum("ai,ni->na", sensor, x)) + einsum("nii->ni", p)

    return step


def spectral_elements(einsum: Einsum) -> Step:
    """Five iterations of conjugate gradients for a Helmholtz operator on 300 elements of order 7."""
    rng = np.random.default_rng(2)
    d, metric = rng.normal(size=(8, 8)) / 8, rng.random((3, 300, 8, 8, 8))
    load = rng.normal(size=metric.shape[1:])
    sides = ("eajk", "eiak", "eija")

    def applied(u: np.ndarray) -> Iterator[np.ndarray]:
        for term, axis, g in zip(sides, "ijk", metric, strict=True):
            yield einsum(f"a{axis},{term}->eijk", d, g * einsum(f"a{axis},eijk->{term}", d, u))

    def step() -> np.ndarray:
        x, r, p = np.zeros_like(load), load, load
        for _ in range(5):
            q, norm = sum(applied(p), p), einsum("eijk,eijk->", r, r)
            length = norm / einsum("eijk,eijk->", p, q)
            x, r = x + length * p, r - length * q
            p = r + einsum("eijk,eijk->", r, r) / norm * p
        return x

    return step


def density_matrix(einsum: Einsum) -> Step:
    """A noisy channel on each neighbouring pair of 8 qubits."""
    rng = np.random.default_rng(3)
    start = rng.normal(size=(2,) * 16) + 1j * rng.normal(size=(2,) * 16)
    kraus = (rng.normal(size=(3, 2, 2, 2, 2)) + 1j * rng.normal(size=(3, 2, 2, 2, 2))) / 5
    labels = "abcdefghABCDEFGH"

    def step() -> np.ndarray:
        rho = start
        for n in range(7):
            ket, bra = labels[n : n + 2], labels[n + 8 : n + 10]
            result = labels.replace(ket, "xy").replace(bra, "XY")
            rho = einsum(f"sxy{ket},{labels},sXY{bra}->{result}", kraus, rho, kraus.conj())
        return rho

    return step


def overlaps_with_new_bonds(einsum: Einsum) -> Step:
    """The overlap of two matrix product states of 30 sites, whose bonds are drawn anew for every step."""
    rng = np.random.default_rng(4)
    pool = rng.normal(size=2 * 40 * 40) / 6

    def state() -> list[np.ndarray]:
        bonds = [1, *rng.integers(4, 40, 29).tolist(), 1]
        return [pool[: 2 * a * b].reshape(a, 2, b) for a, b in pairwise(bonds)]

    def step() -> np.ndarray:
        left = np.ones((1, 1))
        for ket, bra in zip(state(), state(), strict=True):
            left = einsum("ab,apc,bpd->cd", left, ket, bra)
        return left

    return step


def molecules_of_new_sizes(einsum: Einsum) -> Step:
    """A continuous-filter convolution over 20 molecules, each with its own atoms, neighbours and basis."""
    rng = np.random.default_rng(5)
    pool = rng.normal(size=60 * 24 * 32).astype("float32")

    def drawn(*shape: int) -> np.ndarray:
        return pool[: prod(shape)].reshape(shape)

    def step() -> np.ndarray:
        energies = []
        for atoms, near, basis in rng.integers((5, 4, 6), (60, 24, 20), (20, 3)).tolist():
            message = einsum(
                "anr,rf,anf->af", drawn(atoms, near, basis), drawn(basis, 32), drawn(atoms, near, 32)
            )
            energies.append(einsum("af,f->", np.tanh(message / 20), drawn(32)))
        return np.array(energies)

    return step
