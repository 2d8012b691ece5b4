"""A bad call raises a DotgenError that is also NumPy's built-in, says what to fix, and changes nothing."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import dotgen

A, B = np.ones((5, 6)), np.ones((6, 3))
MATRICES = (((1,), (0,)), ((), ()))


def refused(builtin, complaint, function, *arguments, **options):
    out = options.get("out")
    before = np.array(out)
    for _ in range(2):  # nothing that the first call cached lets the second through
        with pytest.raises(builtin) as caught:
            function(*arguments, **options)
        assert isinstance(caught.value, dotgen.DotgenError)
    message = str(caught.value)
    assert complaint in message
    assert len(message) < 500
    assert np.array_equal(out, before)
    assert str(pickle.loads(pickle.dumps(caught.value))) == message  # it may cross to another process
    return message


def einsum_refused(builtin, complaint, *arguments, **options):
    return refused(builtin, complaint, dotgen.einsum, *arguments, **{"out": np.full((5, 3), 7.0), **options})


def test_a_size_mismatch_names_the_label_and_points_at_it():
    assert einsum_refused(ValueError, "", "mk,kn->mn", A, np.ones((7, 3))).splitlines() == [
        "label 'k' has size 6 in operand 0, shape (5, 6), but size 7 in operand 1, shape (7, 3)",
        "    mk,kn->mn",
        "     ^ ^",
    ]


@pytest.mark.parametrize(
    ("spec", "complaint", "carets"),
    [
        ("mk,kn->mm", "appears twice in the output", "       ^^"),
        ("mk,kn->mz", "is in no operand", "        ^"),
        ("m2,2n->mn", "'2' is not a label", " ^"),
        ("mk,k\0->m", "is not a label", "    ^"),
        ("m..,kn", "one ellipsis", " ^"),
        ("...m...,kn", "one ellipsis", "    ^"),
        ("mk,kn-mn", "one '->'", "     ^"),
        ("mk,kn->m->n", "one '->'", "        ^"),
        ("mk,kn->m,n", "the output is one term", "        ^"),
        ("mk->m", "1 term, but the call 2 operands", "^^"),
        ("mk,kn,np", "3 terms, but the call 2 operands", "      ^^"),
        ("mk,k->m", "operand 1, shape (6, 3), has 2 axes, but its term has 1 label", "   ^"),
        ("mk,...knp", "its term has 3 labels", "   ^^^^^^"),
        ("kk,kn->kn", "a diagonal needs equal sizes", "^^"),
        ("...,...", "axis -2 of the ellipsis has size 5 in operand 0", "^^^ ^^^"),
    ],
    ids=ascii,
)
def test_a_bad_spec_is_shown_with_carets_under_the_fault(spec, complaint, carets):
    assert einsum_refused(ValueError, complaint, spec, A, B).splitlines()[-1] == "    " + carets


def test_a_long_spec_is_shown_around_the_fault():
    _, excerpt, carets = einsum_refused(ValueError, "'?'", "ab," * 500 + "?" + ",ab" * 500, A).splitlines()
    assert excerpt[carets.index("^")] == "?"


def test_size_one_does_not_broadcast_inside_a_diagonal():
    einsum_refused(ValueError, "sizes 1 and 5", "ii,j->ij", np.ones((1, 5)), np.ones(3))
    einsum_refused(ValueError, "sizes 5 and 1", "iji->ij", np.ones((5, 3, 1)))


@pytest.mark.parametrize(
    ("builtin", "complaint", "arguments"),
    [
        (ValueError, "needs a spec", ()),
        (ValueError, "needs labels", (A,)),
        (ValueError, "0 operands", ("ij",)),
        (TypeError, "a spec in text goes first", (A, "ij")),
        (TypeError, "must be a list of integers", (A, B)),
        (TypeError, "must be a list of integers", (A, {0, 1})),
        (TypeError, "label 0.5 of operand 0", (A, [0.5, 1])),
        (ValueError, "label -1 of operand 1", (A, [0, 1], B, [1, -1])),
        (ValueError, "is negative", (A, [0, -(10**5000)])),
        (ValueError, "more than one ellipsis", (A, [..., ...])),
        (ValueError, "label 9 of the output", (A, [0, 1], [9])),
        (ValueError, "operand 1 is not an array", ("mk,kn", A, [[1], [2, 3]])),
        (TypeError, "operand 1 is a masked array", ("mk,kn", A, np.ma.masked_less(B, 0))),
        (TypeError, "operand 0", ("mk,kn", A.astype(str), B)),
        (TypeError, "operand 0", ("mk,kn", A.astype("T"), B)),
        (TypeError, "operand 1", ("mk,kn", A, B.astype("m8[s]"))),
        (TypeError, "operand 1", ("mk,kn", A, np.zeros((6, 3), "f4,f4"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sublists_and_operands(builtin, complaint, arguments):
    einsum_refused(builtin, complaint, *arguments)


@pytest.mark.parametrize("dtype", ["S", "U", "S1", "V", "M8[s]"])
def test_not_even_a_view_is_made_of_what_is_not_numbers(dtype):
    refused(TypeError, "not a supported numeric dtype", dotgen.einsum, "i->i", np.zeros(2, dtype))


@pytest.mark.parametrize(
    ("builtin", "complaint", "options"),
    [
        (ValueError, "order must be one of", {"order": "Z"}),
        (TypeError, "order must be one of", {"order": ["C"]}),
        (ValueError, "casting must be one of", {"casting": "never"}),
        (ValueError, "precision must be one of", {"precision": "low"}),
        (TypeError, "dtype must name a dtype", {"dtype": "real"}),
        (TypeError, "not a supported numeric dtype", {"dtype": str}),
        (TypeError, "operand 0 cannot be cast from float64 to float32", {"dtype": "float32", "out": None}),
        (TypeError, "cannot hold products of float64", {"preferred_element_type": "int32"}),
        (TypeError, "alpha must be a number", {"alpha": "2"}),
        (TypeError, "beta must be a number", {"beta": np.ones(3)}),
        (ValueError, "alpha is too large", {"alpha": 10**400}),
        (TypeError, "cannot scale a result of float64", {"alpha": 1j, "dtype": float}),
        (TypeError, "from complex128 to out's dtype float64", {"alpha": 1j}),
        (ValueError, "it needs out", {"beta": 1, "out": None}),
        (ValueError, "quickest", {"optimize": "quickest"}),
        (ValueError, "path", {"optimize": [(0, 2)]}),
        (TypeError, "optimize", {"optimize": {"greedy": 1}}),
        (ValueError, "max_bytes must be positive", {"max_bytes": -1}),
        (MemoryError, "120 bytes", {"max_bytes": 100, "out": None}),
        (TypeError, "out must be an array, not list", {"out": [[0] * 3] * 5}),
        (TypeError, "out is a masked array", {"out": np.ma.zeros((5, 3))}),
        (TypeError, "to out's dtype float32", {"out": np.zeros((5, 3), "float32")}),
        (TypeError, "the dtype of out", {"out": np.zeros((5, 3), "U9"), "casting": "unsafe"}),
        (ValueError, "read-only", {"out": np.broadcast_to(np.zeros((5, 3)), (5, 3))}),
        (ValueError, "share memory", {"out": as_strided(np.zeros(15), (5, 3), (8, 8))}),
        (ValueError, "share memory", {"out": as_strided(np.zeros(15, ">f8"), (5, 3), (0, 8))}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options(builtin, complaint, options):
    dotgen.einsum("mk,kn->mn", A, B, out=np.zeros((5, 3)))  # a good call of the same layouts is cached
    einsum_refused(builtin, complaint, "mk,kn->mn", A, B, **options)


def test_a_view_refuses_a_bad_optimize_too():
    einsum_refused(ValueError, "quickest", "mk->km", A, out=None, optimize="quickest")


@pytest.mark.parametrize("shape", [(3, 5), (15,), (1, 3), (1, 5, 3), ()], ids=str)
def test_out_is_never_reshaped_or_broadcast(shape):
    complaint = f"out has shape {shape}, but the result has shape (5, 3)"
    einsum_refused(ValueError, complaint, "mk,kn->mn", A, B, out=np.zeros(shape))
    einsum_refused(ValueError, "but the result has shape (1, 3)", "mk,kn->mn", A[:1], B)


def test_an_error_in_an_object_leaves_out_as_it_was():
    a, out = np.array([[1, 2], [3, None]]), np.full(2, 7, object)
    with pytest.raises(TypeError, match="NoneType"):
        dotgen.einsum("ij,ij->i", a, a, out=out)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("builtin", "complaint", "numbers"),
    [
        (ValueError, "dimension_numbers must be", ((1,), (0,))),
        (ValueError, "dimension_numbers must be", None),
        (TypeError, "rhs contracting axes must be integers", (((1,), (0.0,)), ((), ()))),
        (ValueError, "they must pair up", (((1,), ()), ((), ()))),
        (ValueError, "they must pair up", (((1,), (0,)), ((0,), ()))),
        (np.exceptions.AxisError, "axis 2 is out of range for lhs", (((2,), (0,)), ((), ()))),
        (ValueError, "named twice", (((1,), (0,)), ((-1,), (1,)))),
        (ValueError, "contracting axis 0 of lhs, shape (5, 6), has size 5", (((0,), (0,)), ((), ()))),
        (ValueError, "batch axis 0 of lhs", (((1,), (0,)), ((0,), (1,)))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_dimension_numbers(builtin, complaint, numbers):
    dotgen.dot_general(A, B, MATRICES, out=np.zeros((5, 3)))
    refused(builtin, complaint, dotgen.dot_general, A, B, numbers, out=np.zeros((5, 3)))


def test_only_batch_axes_broadcast_outside_einsum():
    refused(ValueError, "has size 1", dotgen.dot_general, A[:, :1], B, MATRICES)
    refused(ValueError, "the summed axis has size 1", dotgen.batch_dot, A[:, :1], B)
    refused(ValueError, "do not broadcast: sizes 2 and 4", dotgen.batch_dot, [A] * 2, [B] * 4)
    refused(ValueError, "batch_dot needs 2 or more axes", dotgen.batch_dot, A, B[:, 0])
