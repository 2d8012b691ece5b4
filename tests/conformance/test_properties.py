"""Laws that hold for any spec, dtype and strides, on examples that Hypothesis draws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dotgen
from tests import reference
from tests.arrays import scatter, values
from tests.reference import BFLOAT16, DTYPES, FLOAT8S, assert_same

NUMPY_DTYPES = st.sampled_from([dtype for dtype in DTYPES if dtype not in (BFLOAT16, *FLOAT8S)])
SIZES = st.sampled_from([2, 3, 1, 4, 5, 2, 3, 1, 7, 0])
SHAPES = st.lists(st.sampled_from([3, 2, 3, 1, 3, 0]), max_size=4).map(tuple)


@st.composite
def arrays(draw, shape, dtypes, whole=True):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    return scatter(rng, values(rng, shape, draw(dtypes), whole), aliased=True, irregular=True)[0]


@st.composite
def calls(draw, dtypes, whole=True):
    """A spec that NumPy takes too, with diagonals, ellipses and broadcasting, and its operands."""
    sizes = {label: draw(SIZES) for label in "abcZY"}
    under_dots = draw(st.lists(SIZES, max_size=2))
    terms, operands = [], []
    for _ in range(draw(st.integers(1, 4))):
        term = draw(st.lists(st.sampled_from(list(sizes)), max_size=4))
        stretched = draw(st.sampled_from([None, None, *term[:1]]))
        shape = [1 if label == stretched else sizes[label] for label in term]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(term)))
            term.insert(at, "...")
            shape[at:at] = [draw(st.sampled_from([n, 1])) for n in under_dots[draw(st.integers(0, 2)) :]]
        terms.append("".join(term))
        operands.append(draw(arrays(tuple(shape), dtypes, whole)))
    spec = ",".join(terms)
    if draw(st.booleans()):
        kept = [label for label in sizes if label in spec and draw(st.booleans())]
        spec += "->" + "".join(draw(st.permutations(kept + ["..."] * ("..." in spec))))
    return spec, operands


@pytest.mark.parametrize("einsum", [dotgen.einsum, np.einsum], ids=["dotgen", "numpy"])
@settings(max_examples=120)
@given(calls(NUMPY_DTYPES.filter(lambda dtype: dtype != np.float16)))  # NumPy sums in float16
def test_numpy_and_dotgen_both_agree_with_the_reference(einsum, call):
    reference.check(einsum, call[0], *call[1])


@settings(max_examples=40)
@given(st.sampled_from(DTYPES).flatmap(lambda dtype: calls(st.just(dtype), whole=False)))
def test_every_route_is_exact_or_within_the_bound(cpu_engine, call):
    reference.check(cpu_engine.einsum, call[0], *call[1])


@settings(max_examples=50)
@given(calls(st.just("int64")), st.booleans())
def test_objects_and_long_doubles_agree_with_integers(call, objects):
    spec, operands = call
    dtype = object if objects else np.longdouble
    got = dotgen.einsum(spec, *(x.astype(dtype) for x in operands))
    assert_same(np.array(got, dtype), np.asarray(np.einsum(spec, *operands)).astype(dtype))


@settings(max_examples=50)
@given(calls(NUMPY_DTYPES))
def test_sublists_mean_what_the_string_means(call):
    spec, operands = call
    inputs, arrow, output = spec.replace("...", ".").partition("->")

    def sublist(term):
        return [... if label == "." else ord(label) for label in term]

    pairs = zip(operands, map(sublist, inputs.split(",")), strict=True)
    got = dotgen.einsum(*(x for pair in pairs for x in pair), *[sublist(output)] * bool(arrow))
    assert_same(np.asarray(got).astype(complex), np.asarray(dotgen.einsum(spec, *operands)).astype(complex))


def agree(name, *arguments):
    """dotgen's function returns what NumPy's does, or raises a built-in that NumPy's raises."""
    try:
        wanted = getattr(np, name)(*arguments)
    except (ValueError, IndexError):
        with pytest.raises(dotgen.DotgenError) as caught:
            getattr(dotgen, name)(*arguments)
        assert isinstance(caught.value, ValueError)
        return None
    got = getattr(dotgen, name)(*arguments)
    assert type(got) is type(wanted)
    assert_same(got, wanted.astype(reference.native(wanted.dtype)))
    return got


OPERANDS = SHAPES.flatmap(lambda shape: arrays(shape, NUMPY_DTYPES))
AXES = st.lists(st.integers(-3, 2), max_size=2)


@settings(max_examples=120)
@given(OPERANDS, OPERANDS)
def test_matmul_and_dot_are_numpys(a, b):
    agree("matmul", a, b)
    got = agree("dot", a, b)
    assert got is None or got.flags.c_contiguous


@settings(max_examples=120)
@given(OPERANDS, OPERANDS, st.integers(0, 2) | st.tuples(AXES, AXES) | st.tuples(*[st.integers(-2, 1)] * 2))
def test_tensordot_is_numpys(a, b, axes):
    agree("tensordot", a, b, axes)


@given(OPERANDS, st.data())
def test_transpose_is_numpys(a, data):
    shuffled = st.permutations(range(-1, a.ndim - 1))
    got = agree("transpose", a, data.draw(st.none() | shuffled | AXES))
    assert got is None or not a.size or np.shares_memory(got, a)


@settings(max_examples=25)
@given(st.integers(0, 2**16))
def test_a_call_does_not_depend_on_the_calls_before_it(seed):
    """The calls differ in one respect at a time, as those that a cache could confuse do."""
    rng = np.random.default_rng(seed)
    square = values(0, (6, 6), "int32", whole=True)
    arrays = [square, square.T, square[::-1], square + 1, square.astype("float32"), square.astype(">i4")]
    choices = {
        "spec": ["ij,jk,ij,jk->ik", "ij,jk,ij,jk->ki", "ij,jk,kl,lm->im"],
        **dict.fromkeys(range(4), arrays),
        "alpha": [1, 1.0, True, -1, -2, 2],  # hash(-1) == hash(-2)
        "dtype": [None, float, "float64", complex],
        "order": ["K", "F"],
    }
    call = {name: options[0] for name, options in choices.items()}
    for _ in range(20):
        name = list(choices)[rng.integers(len(choices))]
        call[name] = choices[name][rng.integers(len(choices[name]))]
        options = {name: call[name] for name in ("alpha", "dtype", "order")}
        reference.check(dotgen.einsum, call["spec"], *(call[n] for n in range(4)), **options)
