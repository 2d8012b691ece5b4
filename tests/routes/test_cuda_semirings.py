"""The semirings on each CUDA route that takes them. tests/gpu runs the same cases on a real device."""

import numpy as np
import pytest

from tests import semirings
from tests.emulator import space_for
from tests.engines import available
from tests.gpu import steps

# A step for each route, with a ragged edge along every label.
STEPS = {
    "general": ("mk,nk->mn", {"m": 9, "n": 5, "k": 71}),
    "tiled": ("bmk,bkn->bmn", {"b": 2, "m": 45, "n": 37, "k": 21}),
    "permute-tiled": ("km,kn->nm", {"m": 45, "n": 37, "k": 21}),
    "reduction": ("mk,k->m", {"m": 3, "k": 9001}),
    "tiny": ("bmk,bkn->bmn", {"b": 301, "m": 2, "n": 3, "k": 3}),
    "outer": ("m,n->mn", {"m": 45, "n": 37}),
}
CASES = [(route, name, "float32") for route in STEPS for name in ("max-plus", "log")]
CASES += [("tiled", "min-plus", "float64"), ("tiled", "max-times", "float32"), ("tiled", "min-plus", "int64")]
CASES += [
    ("reduction", "max-times", "int64"),
    ("reduction", "log", "float64"),
    ("tiny", "min-plus", "float16"),
]


class SemiringTests:
    @pytest.mark.parametrize(("route", "semiring", "dtype"), CASES)
    def test_semirings(self, backend, route, semiring, dtype):
        spec, sizes = STEPS[route]
        shapes = [[sizes[label] for label in term] for term in spec.partition("->")[0].split(",")]
        for seed in range(4):
            operands = [
                semirings.values([seed, n], s, dtype, semiring, seed > 1) for n, s in enumerate(shapes)
            ]
            if seed == 3 and dtype != "int64":
                operands[0].flat[-1] = operands[1].flat[0] = np.nan
            got = steps.run(backend, route, spec, operands, dtype, semiring=semiring)
            semirings.expected(spec, *operands, semiring=semiring).check(got)

    @pytest.mark.parametrize("route", ["general", "tiled", "reduction"])
    def test_the_tag_of_the_best_term_comes_with_it(self, backend, route):
        a, b = np.random.default_rng(0).integers(-4, 0, (2, 35, 50)).astype("float32")
        got = steps.run(
            backend,
            route,
            "mk,nk->mn",
            [(a + 1j * np.arange(50)[::-1]).astype("F"), b.astype("F")],
            "F",
            semiring="tagged",
        )
        terms = a[:, None] + b
        assert (got == terms.max(2) + 1j * (49 - terms.argmax(2))).all()

    @pytest.mark.parametrize("route", ["general", "tiled"])
    def test_only_a_guess_of_nan_is_mended(self, backend, route):
        a, b = np.random.default_rng(0).random((2, 150, 9), "float32")
        guess = np.full((150, 150), 7, "float32")
        guess[[3, 149], [140, 0]] = np.nan
        got = steps.run(backend, route, "mk,nk->mn", [a, b], "float32", old=guess, semiring="mended-log")
        exact = semirings.brute_force("mk,nk->mn", a, b, semiring="log")
        np.testing.assert_allclose(got, np.where(np.isnan(guess), exact, 7), 1e-6)

    def test_a_negative_operand_of_max_times_gives_nan(self, backend):
        a, b = np.ones((2, 40, 9), "float32")
        a[3, 8] = -1
        got = steps.run(backend, "tiled", "mk,nk->mn", [a, b], "float32", semiring="max-times")
        assert (np.isnan(got) == (np.arange(40) == 3)[:, None]).all()


class TestOnTheEmulator(SemiringTests):
    @pytest.fixture
    def backend(self):
        available("cuda")
        return space_for().backend


def test_a_log_product_by_exponentials(monkeypatch):
    monkeypatch.setattr("dotgen.passes.semirings._SHIFTING_STEPS", 0)
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 70, 70)).astype("float32")
    a[5, 0], b[0], a[7], b[1, 9], a[:, 1] = 4096, -8192, -np.inf, 4096, -8192
    semirings.check(available("cuda").einsum, "ik,kj->ij", a, b, semiring="log")


@pytest.mark.parametrize("semiring", ["max-plus", "log"])
def test_slices(semiring):
    operands = [semirings.values(n, (12, 12), "float32", semiring, True) for n in range(6)]
    engine, spec, options = (
        available("cuda:general"),
        "ab,ac,ad,bc,bd,cd->a",
        {"semiring": semiring, "max_bytes": 3000},
    )
    assert engine.plan(spec, *operands, **options).slices > 1
    semirings.check(engine.einsum, spec, *operands, **options)
