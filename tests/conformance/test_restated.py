"""The soak's random calls with named axes, and with a stripped exponent. `--full` runs many more."""

import numpy as np
import pytest

import dotgen
from tests.cases import random_case
from tests.reference import COMPLEXES, FLOATS, INTEGERS
from tests.restated import check_stripped, scaled, with_names


def numbers(engine, full):
    return range((12 if engine.name == "cuda" else 400) * (25 if full else 1))


def by_plan(*arguments, out=None, **options):
    return dotgen.plan(*arguments, **options)(*arguments[:-1], out=out)


def test_random_calls_with_names_and_brackets(engine, full):
    for number in numbers(engine, full):
        case = random_case(1, number, 2000)
        case.check(with_names(engine.einsum, number))
        if case.options.keys() <= {"out", "optimize", "precision"}:
            case.check(with_names(engine.wrap(by_plan), number))


def test_random_calls_with_a_stripped_exponent(engine, full):
    for number in numbers(engine, full):
        rng = np.random.default_rng(number)
        types = [*FLOATS, *FLOATS[2:], *COMPLEXES, INTEGERS[0]]
        spec, operands, options, _ = random_case(
            2, number, 2000, dtypes=[types[number % len(types)]] if number % 3 else types
        )
        options = {name: options[name] for name in ("alpha", "order", "optimize") if name in options}
        arrays, bits = scaled(rng, operands)
        before = [x.copy() for x in arrays]
        pair = engine.einsum(spec, *arrays, strip_exponent=True, **options)
        check_stripped(pair, spec, operands, bits, options.get("alpha", 1))
        assert options.get("order", "K") not in "CF" or pair[0].flags[f"{options['order']}_CONTIGUOUS"]
        limit = pair[0].nbytes + (20_000 if engine.name == "cuda" else 2000)
        pair = engine.einsum(spec, *arrays, strip_exponent=True, max_bytes=limit, **options)
        check_stripped(pair, spec, operands, bits, options.get("alpha", 1))
        assert all(map(np.array_equal, arrays, before)), "an operand was written"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_check_notices_a_lost_term_and_a_lost_bit(dtype):
    a, b = np.random.default_rng(0).random((2, 50, 50)).astype(dtype)
    for operands, bits in ((a[:, 1:], b[1:]), 0), ((a, b), 1):
        with pytest.raises(AssertionError, match="wrong"):
            check_stripped(dotgen.einsum("ij,jk", *operands, strip_exponent=True), "ij,jk->ik", [a, b], bits)
