"""Every CUDA route against the reference. tests/gpu runs `RouteTests` on real hardware too."""

from contextlib import suppress

import numpy as np
import pytest

from dotgen.backends.cuda.backend import PlanningBackend
from dotgen.backends.cuda.device import H100
from dotgen.backends.cuda.routes.tile_math import math_for, tiles_for
from dotgen.core.activations import DEFINITIONS, EXACT, Activation, activate
from dotgen.core.epilogue import Epilogue
from dotgen.core.strides import c_strides
from dotgen.ir.elementwise import loop_of
from dotgen.lowering.contraction import Map
from dotgen.opset.ufuncs import ARITY
from tests import emulator, reference
from tests.arrays import around_float8, values
from tests.conformance import test_graph_elementwise as ufuncs
from tests.gpu.steps import (
    LAYOUTS,
    check,
    contraction,
    kernels_of,
    launch,
    operands_of,
    placed,
    route_of,
    run,
)
from tests.reference import BFLOAT16, DTYPES, FLOAT8S

# With few processors, small steps already split their sums and go round the persistent loops.
SMALL_H100 = H100._replace(processors=2)
TURING = H100._replace(architecture=75, processors=2, shared_bytes=64 * 2**10)

# For each kernel, and each way in which it is used: the route, a spec, and ragged sizes.
STEPS = {
    "general": ("general", "bik,kjb->jbi", {"b": 3, "i": 9, "j": 7, "k": 37}),
    "tiled": ("tiled", "bik,bkj->bij", {"b": 2, "i": 144, "j": 80, "k": 112}),
    "skinny": ("skinny", "aki,jk->aji", {"a": 3, "i": 112, "j": 12, "k": 48}),
    "tiny": ("tiny", "nik,nkj->nij", {"n": 1200, "i": 3, "j": 2, "k": 4}),
    "row sums": ("reduction", "ik,k->i", {"i": 5, "k": 12_016}),
    "column sums": ("reduction", "ki->i", {"i": 48, "k": 1500}),
    "outer": ("outer", "bi,bj->bij", {"b": 3, "i": 21, "j": 80}),
    "permute": ("permute", "ijk->kji", {"i": 48, "j": 3, "k": 80}),
    "permute-tiled": ("permute-tiled", "iakb,bjka->ij", {"i": 41, "j": 35, "k": 5, "a": 3, "b": 7}),
    "cublas": ("cublas", "bki,bjk->bij", {"b": 2, "i": 41, "j": 35, "k": 19}),
    "permute-cublas": ("permute-cublas", "iakb,bjkc->icja", {"i": 9, "j": 5, "k": 5, "a": 3, "b": 7, "c": 4}),
}
OWN = [name for name in STEPS if "cublas" not in name]
# A dtype for each kind of arithmetic. The kernels that read every dtype alike get the others in turn.
KINDS = ("bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex64", "complex128")
FLOATS = (*reference.FLOATS, *reference.COMPLEXES)
TRANSPOSES = ("ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ji")


def first_kernel(test):
    return lambda recipe: test(kernels_of(recipe)[0])


def ufuncs_of(dtype):
    """Return the ops that compute in this dtype."""
    ops = []
    for op in ufuncs.UFUNCS:
        with suppress(TypeError):
            if loop_of(op, [dtype] * ARITY[op])[0] == dtype:
                ops.append(op)
    return ops


def mapped(backend, op, operands, like, parameters=()):
    """Return a map's result, with the length and dtype of `like`. An operand of no axes is broadcast."""
    arrays = [*operands, np.zeros_like(like)]
    strides, dtypes = tuple((x.ndim,) for x in arrays), tuple(x.dtype for x in arrays)
    route = backend.select(Map(op, like.shape, strides, dtypes, parameters))
    return launch(backend, route, *map(placed, arrays))


class RouteTests:
    one_ufunc_in = 1

    @pytest.mark.parametrize(
        ("step", "dtype"),
        [(step, dtype) for step in ("general", "tiled", "tiny", "row sums", "outer") for dtype in DTYPES]
        + [(step, dtype) for step in ("skinny", "column sums", "permute") for dtype in KINDS]
        + [("permute-tiled", dtype) for dtype in ("bool", "int8", "float16", "complex64")]
        + [(step, dtype) for step in ("cublas", "permute-cublas") for dtype in FLOATS]
        + [(step, FLOAT8S[0]) for step in ("skinny", "column sums", "permute-tiled", "permute-cublas")],
        ids=str,
    )
    def test_every_dtype(self, backend, step, dtype):
        check(backend, *STEPS[step], dtype)

    @pytest.mark.parametrize("layout", LAYOUTS[1:])
    @pytest.mark.parametrize("dtype", ["float16", "float64"])
    @pytest.mark.parametrize("step", [*OWN, "permute-cublas"])
    def test_odd_sizes_strides_and_addresses(self, backend, step, dtype, layout):
        name, spec, sizes = STEPS[step]
        odd = {label: n + (layout == "scattered") for label, n in sizes.items()}
        check(backend, name, spec, odd, dtype, layout=layout, whole=False)

    @pytest.mark.parametrize("spec", TRANSPOSES[1:])
    @pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex128"])
    def test_tiled_transposes(self, backend, spec, dtype):
        check(backend, "tiled", spec, {"i": 144, "j": 80, "k": 304}, dtype)

    @pytest.mark.parametrize(
        ("spec", "types", "terms"),
        [
            ("ik,jk->ij", FLOAT8S, 64),
            ("ki,kj->ij", FLOAT8S[::-1], 544),  # added up in runs
            ("ik,kj->ij", (FLOAT8S[0], BFLOAT16), 64),
        ],
        ids=str,
    )
    def test_tiled_multiplies_every_float8_exactly(self, backend, spec, types, terms):
        """Each row has one term that is not 0, and the rows take the places of k in turn."""
        lhs, rhs = np.zeros((256, terms), types[0]), values(0, (48, terms), types[1], whole=True)
        lhs[np.arange(256), np.arange(256) * 3 % terms] = np.arange(256, dtype="uint8").view(types[0])
        operands = [x if term[0] != "k" else x.T for x, term in zip((lhs, rhs), spec.split(","), strict=True)]
        got = run(backend, "tiled", spec, operands, "float32")
        with np.errstate(invalid="ignore"):
            reference.assert_same(got, np.einsum(spec, *[x.astype("float32") for x in operands]))

    @pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
    def test_a_double_is_rounded_to_float8_once(self, backend, dtype):
        x = around_float8(dtype, "float64")
        with np.errstate(all="ignore"):
            wanted = x.astype(dtype)
        reference.assert_same(mapped(backend, "astype", [x], wanted), wanted)

    @pytest.mark.parametrize("spec", [*TRANSPOSES, "aki,kj->aji", "ik,akj->aij"])
    def test_cublas_transposes_and_a_second_free_mode(self, backend, spec):
        check(
            backend,
            "cublas",
            spec,
            {"i": 41, "j": 35, "k": 19} | ({"a": 3} if "a" in spec else {}),
            "float16",
            "float32",
        )

    @pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "float64", "complex128"])
    def test_every_tile(self, backend, dtype):
        """A tile's sums pass through shared memory, with padding. An A100 or H100 has room for all tiles."""
        math = math_for(contraction("ik,kj->ij", dict.fromkeys("ijk", 2), [dtype] * 3), backend.properties)
        room = backend.properties.shared_bytes / 1.125 / math.sum_bytes
        for tile in [tile for tile in tiles_for(math) if tile.m * tile.n <= room]:
            sizes = {"i": tile.m + 24, "j": max(tile.n - 2, 2), "k": 40}
            name = "skinny" if tile.m >= 4 * tile.n else "tiled"
            has_tile = first_kernel(lambda kernel, tile=tile: (kernel.m.rows, kernel.n.rows) == tile[:2])
            check(backend, name, "ki,jk->ji", sizes, dtype, where=has_tile)

    @pytest.mark.parametrize("dtype", ["float16", "float32"])
    def test_tile_takes_a_patch_when_operand_and_result_disagree(self, backend, dtype):
        leads = first_kernel(lambda kernel: kernel.m.lead > 1)
        check(
            backend,
            "skinny",
            "akbe,kj->ejba",
            {"a": 20, "b": 3, "e": 56, "j": 24, "k": 36},
            dtype,
            where=leads,
        )

    @pytest.mark.parametrize("dtype", ["int8", "float32"])
    def test_padded_rows_are_loaded_in_vectors_without_their_padding(self, backend, dtype):
        lhs, rhs = (placed(x) for x in operands_of("ik,jk->ij", {"i": 70, "j": 3, "k": 80}, dtype))
        lhs, rhs = (x._replace(array=x.array[:, :67]) for x in (lhs, rhs))
        out = placed(np.zeros((70, 3), dtype))
        work = contraction(
            "ik,jk->ij", {"i": 70, "j": 3, "k": 67}, [dtype] * 3, [x.strides for x in (lhs, rhs, out)]
        )
        stops_short = backend.properties.architecture >= 80  # only cp.async can, within a vector
        route = route_of(backend, work, "skinny", first_kernel(lambda kernel: kernel.m.ragged == stops_short))
        reference.expected("ik,jk->ij", lhs.array, rhs.array).check(
            launch(backend, route, lhs, rhs, None, out)
        )

    @pytest.mark.parametrize(
        ("name", "spec", "sizes"),
        [
            ("reduction", "ij,ji->", {"i": 150, "j": 172}),
            ("reduction", "prqs,rs->pq", {"p": 5, "q": 6, "r": 30, "s": 44}),
            ("tiny", "hc,dc->hd", {"h": 5001, "c": 3, "d": 3}),
            ("tiny", "apbc,qp->aqbc", {"a": 21, "b": 19, "c": 6, "p": 4, "q": 4}),
            ("permute", "abcdefghijklmn->ndkbhfjlagmcie", dict.fromkeys("abcdefghijklmn", 2)),
            ("permute", "ijc->cji", {"i": 61, "j": 67, "c": 3}),
            ("tiled", "abcdefghijklmn,nolpjqhrfs->sraqbpcodegikm", dict.fromkeys("abcdefghijklmnopqrs", 2)),
            ("general", "abcdefghijklmno->omkigeca", dict.fromkeys("abcdefghijklmno", 2)),
        ],
    )
    def test_many_and_crossed_modes(self, backend, name, spec, sizes):
        check(backend, name, spec, sizes, "float32")

    @pytest.mark.parametrize(
        ("lhs", "rhs", "result"),
        [
            ("int8", "uint8", "int32"),
            ("uint8", "int8", "int64"),
            ("bool", "int8", "int32"),
            ("int8", "int16", "int32"),
            ("float16", "int8", "float32"),
            ("float16", BFLOAT16, "float32"),
            ("float32", "float64", "float64"),
            ("float32", "complex64", "complex64"),
            ("complex128", "float64", "complex128"),
        ],
        ids=str,
    )
    def test_conversion_on_load(self, backend, lhs, rhs, result):
        for step in ("general", "tiled", "row sums" if "int8" in (lhs, rhs) else "tiny"):
            check(backend, *STEPS[step], (lhs, rhs), result)

    @pytest.mark.parametrize("step", [step for step in STEPS if step != "skinny"])
    def test_conjugation_and_complex_factors(self, backend, step):
        name, spec, sizes = STEPS[step]
        operands = operands_of(spec, sizes, "complex128")
        flags = {"conjugate_lhs": True, "conjugate_rhs": len(operands) == 2}
        got = run(backend, name, spec, operands, "complex128", epilogue=Epilogue(2 - 1j), **flags)
        reference.assert_same(got, (2 - 1j) * np.einsum(spec, *operands).conj())

    @pytest.mark.parametrize(
        ("step", "activation", "dtype"),
        [("general", name, dtype) for name in DEFINITIONS for dtype in ("float32", "float64")]
        + [("general", name, "int32") for name in sorted(EXACT)]
        + [
            (step, name, "float32")
            for step, name in zip([*OWN[1:], "permute-cublas"], [*DEFINITIONS][1:], strict=False)
        ]
        + [("tiled", "swish", "float16"), ("tiled", "relu", "int32")],
    )
    def test_epilogue(self, backend, step, activation, dtype):
        name, spec, sizes = STEPS[step]
        operands = [
            values(n, x.shape, dtype, whole=True) for n, x in enumerate(operands_of(spec, sizes, dtype))
        ]
        sums = np.einsum(spec, *[x.astype("float64") for x in operands])
        old = values(1, sums.shape, dtype, whole=True)
        alpha = 3 if dtype == "int32" else 2 / np.abs(sums).max()
        epilogue = Epilogue(alpha, -2, Activation(activation, 2, 1))
        got = run(backend, name, spec, operands, dtype, old=old, epilogue=epilogue)
        wanted = activate(epilogue.activation, alpha * sums - 2 * old)
        tolerance = {"int32": 0, "float16": 1e-3, "float32": 3e-6, "float64": 1e-14}[dtype]
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)

    @pytest.mark.parametrize(("precision", "least_error"), [("high", 0), ("fast", 1e-5)])
    @pytest.mark.parametrize("spec", TRANSPOSES[:3:2])
    def test_tf32_is_as_coarse_as_asked(self, backend, spec, precision, least_error):
        if backend.properties.architecture < 80:
            pytest.skip("TF32 needs sm_80")
        operands = operands_of(spec, {"i": 144, "j": 80, "k": 48}, "float32", whole=False)
        got = run(backend, "tiled", spec, operands, "float32", precision=precision)
        exact = np.einsum(spec, *operands, dtype="float64")
        error = np.linalg.norm(got - exact) / np.linalg.norm(exact)
        assert least_error < error < (1e-6 if precision == "high" else 1e-3)

    def test_three_tf32_products_gather_no_bias(self, backend):
        """On a running sum of these positive terms, the tensor cores' truncation would pass 1e-5."""
        operands = [abs(x) for x in operands_of("ik,kj->ij", {"i": 32, "j": 32, "k": 4096}, "float32", False)]
        one_pass = {"where": lambda recipe: len(recipe.stages) == 1}
        got = run(backend, "tiled", "ik,kj->ij", operands, "float32", precision="high", **one_pass)
        np.testing.assert_allclose(got, np.einsum("ik,kj->ij", *operands, dtype="float64"), 5e-6)

    @pytest.mark.parametrize(
        ("dtype", "precision"), [("float16", "highest"), (BFLOAT16, "highest"), ("float32", "fast")], ids=str
    )
    @pytest.mark.parametrize("terms", [512, 16_384])
    def test_long_sums_on_the_tensor_cores_gather_no_bias(self, backend, dtype, precision, terms):
        """Every product is exact, so all of the error is the sum's. Truncation would cost the longer 2e-5."""
        operands = operands_of("ik,jk->ij", {"i": 16, "j": 16, "k": terms}, BFLOAT16, False)
        operands = [abs(x).astype("float16").astype(dtype) for x in operands]
        one_pass = {"where": lambda recipe: len(recipe.stages) == 1}
        got = run(backend, "tiled", "ik,jk->ij", operands, "float32", precision=precision, **one_pass)
        errors = got / np.einsum("ik,jk->ij", *[x.astype("float64") for x in operands]) - 1
        assert abs(errors).max() < 1e-5
        assert terms == 512 or abs(errors.mean()) < 1e-6

    @pytest.mark.parametrize(("dtype", "precision"), [("float16", "highest"), ("complex64", "fast")])
    def test_cublas_takes_a_long_sum_in_runs(self, backend, dtype, precision):
        in_runs = {"where": lambda recipe: recipe.stages[0].call.gemm.batch > 1, "precision": precision}
        check(backend, "cublas", "ki,jk->ij", {"i": 9, "j": 5, "k": 20_000}, dtype, **in_runs)

    def test_three_tf32_products_keep_a_nan_whose_payload_is_in_its_last_bits(self, backend):
        lhs, rhs = operands_of("ik,kj->ij", {"i": 40, "j": 36, "k": 48}, "float32")
        lhs.view("uint32")[0, 0], lhs[1, 1], rhs[2, 2] = 0x7F800001, -np.inf, np.inf
        got = run(backend, "tiled", "ik,kj->ij", [lhs, rhs], "float32", precision="high")
        with np.errstate(invalid="ignore"):
            reference.assert_same(got, np.einsum("ik,kj->ij", lhs, rhs))

    @pytest.mark.parametrize(
        ("step", "dtype", "precision"),
        [(step, "float32", "highest") for step in STEPS]
        + [("tiled", "float32", "high"), ("tiled", "float64", "highest"), ("tiled", "float16", "highest")],
    )
    def test_subnormals_infinities_and_nans_are_kept(self, backend, step, dtype, precision):
        name, spec, sizes = STEPS[step]
        operands = [np.abs(x) for x in operands_of(spec, sizes, dtype)]
        operands[0] *= np.finfo(dtype).smallest_normal / 1024
        operands[0].flat[0], operands[0].flat[-1] = np.inf, np.nan
        operands[-1].flat[1] = 0
        with np.errstate(invalid="ignore"):
            wanted = np.einsum(spec, *operands, dtype="float64").astype(dtype)
        reference.assert_same(run(backend, name, spec, operands, dtype, precision=precision), wanted)

    @pytest.mark.parametrize(
        ("name", "spec", "sizes"),
        [
            ("general", "k->", {"k": 300_000}),
            ("reduction", "k->", {"k": 2_000_000}),
            ("reduction", "ki->i", {"k": 500_000, "i": 4}),
            ("tiled", "ki,kj->ij", {"k": 40_000, "i": 4, "j": 3}),
        ],
    )
    def test_error_of_a_long_sum_does_not_grow(self, backend, name, spec, sizes):
        """Added one by one, even 10,000 of these terms would be off by 1e-4."""
        operands = [
            np.full_like(x, term)
            for x, term in zip(operands_of(spec, sizes, "float32"), (0.1, 1), strict=False)
        ]
        np.testing.assert_allclose(run(backend, name, spec, operands, "float32"), sizes["k"] * 0.1, 5e-6)

    @pytest.mark.parametrize(
        ("dtype", "result", "wanted"), [("bool", "bool", True), ("uint8", "int64", 2**32)]
    )
    def test_long_sums_of_bytes_do_not_wrap_in_the_tensor_cores(self, backend, dtype, result, wanted):
        operand = np.full((2, 2**18), 128, np.uint8).view(dtype)
        got = run(backend, "tiled", "ik,jk->ij", [operand, operand], result)
        assert (got == wanted).all()

    @pytest.mark.parametrize("target", DTYPES, ids=str)
    @pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning", "ignore:overflow:RuntimeWarning")
    def test_astype_is_numpys_cast(self, backend, target):
        for source in DTYPES:
            x = values(0, (7, 40), source)
            if source.kind not in "biu":  # NumPy defines the cast only where the integer type holds them
                x = (np.abs(x) * 170 if target.kind == "u" else x * 110).astype(source)
            out = placed(np.zeros((40, 7), target))
            work = Map("astype", (7, 40), ((40, 1), (1, 7)), (source, target))
            got = launch(backend, backend.select(work), placed(x), out)
            reference.assert_same(got, (x.real if target in reference.NARROW else x).T.astype(target))

    @pytest.mark.parametrize(("source", "target"), [("float64", "float16"), ("int16", "int8")])
    @pytest.mark.parametrize("transposed", [False, True])
    def test_large_astype_in_vectors(self, backend, source, target, transposed):
        x = values(0, (208, 176), source)
        strides = c_strides(x.shape) if transposed else (1, 208)
        work = Map("astype", x.shape, (strides, (1, 208)), (x.dtype, np.dtype(target)))
        route = route_of(backend, work, "map", first_kernel(lambda kernel: kernel.width > 1))
        got = launch(
            backend, route, placed(x if transposed else x.T.copy()), placed(np.zeros((176, 208), target))
        )
        reference.assert_same(got, x.T.astype(target))

    @pytest.mark.parametrize("dtype", DTYPES, ids=str)
    def test_ufuncs_give_numpys_values(self, backend, dtype):
        """Every other op gets enough elements to take them in vectors."""
        ops = ufuncs_of(dtype)[DTYPES.index(dtype) % self.one_ufunc_in :: self.one_ufunc_in]
        assert ops
        for number, op in enumerate(ops):
            operands = [np.resize(x, 2**15 if number % 2 else len(x)) for x in ufuncs.operands_of(op, dtype)]
            wanted = ufuncs.numpys(op, operands)
            ufuncs.assert_close(mapped(backend, op, operands, wanted), wanted, op)

    @pytest.mark.parametrize(("dtype", "length"), [("float16", 2**15), ("complex128", 99)])
    def test_where(self, backend, dtype, length):
        mask = np.resize(np.array([0, 1, 2], "uint8"), length).view(bool)
        operands = [mask, values(0, (length,), dtype), np.array(np.nan, dtype)]
        wanted = np.where(*operands)
        reference.assert_same(mapped(backend, "where", operands, wanted), wanted)

    def test_a_slice_whose_start_is_on_the_device(self, backend):
        starts, offsets = np.array([-4, 0, 3, 9], "int32"), np.array([1, 1, 7, 11])
        reference.assert_same(mapped(backend, "advance", [np.array(1), starts], offsets, (5, 2)), offsets)
        x = values(0, (300,), "complex64")
        reference.assert_same(mapped(backend, "shifted", [x, np.array(7)], x[7:]), x[7:])

    def test_complex_arrays_aligned_only_to_their_parts(self, backend):
        sizes = {"i": 40, "j": 36, "k": 50}
        operands = operands_of("ik,kj->ij", sizes, "complex64")
        lhs, rhs, out = (placed(x)._replace(shift=4) for x in (*operands, np.zeros((40, 36), "complex64")))
        route = route_of(backend, contraction("ik,kj->ij", sizes, ["complex64"] * 3), "tiled")
        reference.assert_same(launch(backend, route, lhs, rhs, None, out), operands[0] @ operands[1])


class TestOnAnEmulatedH100(RouteTests):
    # Each is a kernel to build, and tests/conformance runs all of their arithmetic from one build.
    one_ufunc_in = len(DTYPES)

    @pytest.fixture
    def backend(self):
        return emulator.space_for(SMALL_H100).backend


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", FLOAT8S[0], BFLOAT16, "float32", "float64", "complex128"], ids=str
)
def test_tiled_without_tensor_cores_or_asynchronous_copies(dtype):
    check(emulator.space_for(TURING).backend, *STEPS["tiled"], dtype)


@pytest.mark.parametrize(("alpha", "taken"), [(1e-30, True), (1e-50, False), (0, False)])
def test_cublas_gets_no_alpha_that_rounds_to_zero(alpha, taken):
    """It would not read the operands, so their nans would be lost."""
    _, spec, sizes = STEPS["cublas"]
    work = contraction(spec, sizes, ["float32"] * 3, epilogue=Epilogue(alpha))
    assert (PlanningBackend(H100).select(work, "cublas").name == "cublas") == taken


@pytest.mark.parametrize("step", OWN[:-1])
def test_offsets_past_32_bits(step):
    """The operand gets a mode with a stride of 2**32, over pages that are never touched."""
    space = emulator.space_for(SMALL_H100)
    name, spec, sizes = STEPS[step]
    inputs, output = spec.split("->")
    spec, sizes = f"z{inputs}->z{output}", {"z": 2, **sizes}
    lhs, *rest = operands_of(spec, sizes, "int8")
    far = np.lib.stride_tricks.as_strided(
        np.zeros(2**32 + lhs.size, "int8"), lhs.shape, (2**32, *lhs.strides[1:])
    )
    far[...] = lhs
    arrays = [
        space.from_host(x) for x in (far, *rest, np.zeros([sizes[label] for label in "z" + output], "int8"))
    ]
    work = contraction(spec, sizes, ["int8"] * len(arrays), [x.strides for x in arrays])
    *operands, out = map(space.address, arrays)
    space.backend.bind(route_of(space.backend, work, name))(*[*operands, 0][:2], 0, out)
    reference.expected(spec, lhs, *rest).check(arrays[-1].host)
