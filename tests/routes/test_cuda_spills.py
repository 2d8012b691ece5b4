"""No kernel that an H100 gets spills a register. CI builds a sample, and --full a few thousand."""

import random
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest

from bench.random_cases import random_cases
from bench.selection import select
from bench.traffic import LARGE_SUITES, calls_of, compiled_for
from dotgen.backends.cuda import arguments, nvrtc
from dotgen.backends.cuda.device import H100, UnusableError
from dotgen.backends.cuda.recipes import Call, Setting
from dotgen.backends.cuda.selection import ranked
from dotgen.backends.cuda.sources import source_of
from dotgen.backends.cuda.store import key_of
from dotgen.core.activations import DEFINITIONS, Activation
from dotgen.core.epilogue import Epilogue
from dotgen.core.semirings import PUBLIC
from dotgen.ir.elementwise import loop_of
from dotgen.lowering.contraction import Map
from dotgen.opset.ufuncs import ARITY
from tests.emulator.building import STORE
from tests.gpu.chains import fused, random_call
from tests.gpu.steps import contraction, operands_of, placed
from tests.reference import DTYPES, promote
from tests.routes.test_cuda_routes import SMALL_H100, STEPS, ufuncs_of
from tests.routes.test_cuda_selection import PLANNER

pytest.importorskip("cupy")

# The kernels of each kind of call that CI builds.
SAMPLE = 3


@pytest.fixture(autouse=True)
def toolchain():
    try:
        return nvrtc.toolchain(90)
    except UnusableError:
        pytest.skip("NVRTC is not installed")


def calls_for(work, route=None, properties=H100, shift=0):
    """A `shift` is the bytes by which every array starts past an aligned address."""
    setting = Setting(properties, (shift or 16,) * 8)
    return [stage.call for stage in ranked(work, setting, route)[0].recipe().stages]


def shuffled(*choices):
    every = list(product(*choices))
    return random.Random(0).sample(every, len(every))


def of_the_benchmark():
    cases = select(LARGE_SUITES, "cuda")
    for case in cases + [case._replace(dtype=dtype.name) for case, dtype in shuffled(cases, DTYPES)]:
        for route in compiled_for(case).routes:
            yield from calls_of(route)


def of_the_routes_tests():
    bytes_first = [(STEPS["row sums"], np.dtype("int8"), H100, False)]
    every = shuffled(STEPS.values(), DTYPES, (H100, SMALL_H100), (False, True))
    for (name, spec, sizes), dtype, properties, is_shifted in bytes_first + every:
        work = contraction(spec, sizes, [dtype] * (spec.count(",") + 2))
        yield from calls_for(work, name, properties, dtype.itemsize * is_shifted)


def of_maps():
    every = [(op, dtype) for dtype in DTYPES for op in ufuncs_of(dtype)]
    for (op, dtype), length in [(("add", np.dtype("int8")), 2**15), *shuffled(every, (99, 2**15))]:
        dtypes = *[dtype] * ARITY[op], loop_of(op, [dtype] * ARITY[op])[-1]
        yield from calls_for(Map(op, (length,), ((1,),) * len(dtypes), dtypes))


def of_random_steps():
    rng = random.Random(0)
    for case in random_cases(600, 0):
        scale = rng.choice([1, 2, 4])
        lhs = rng.choice(DTYPES + DTYPES[9:])
        rhs = rng.choice([lhs, lhs, lhs, rng.choice(DTYPES)])
        result = promote(lhs, rhs)
        fields = {"precision": rng.choice(["highest", "high", "fast"])}
        fields["addend_dtype"] = result if rng.random() < 0.3 else None
        if result.kind == "f" and rng.random() < 0.2:
            fields["epilogue"] = Epilogue(2, 3, Activation(rng.choice(list(DEFINITIONS))))
        sizes = {label: extent * scale if extent > 8 else extent for label, extent in case.extents.items()}
        yield from calls_for(contraction(case.spec, sizes, [lhs, rhs, result], **fields))


def of_semirings():
    kinds = [(name, dtype) for name in PUBLIC for dtype in ("float32", "float64")]
    kinds += [
        ("min-plus", "int64"),
        ("max-times", "int64"),
        ("tagged", "complex64"),
        ("tagged", "complex128"),
    ]
    cases = select(["semirings"], "cuda")[:1] + random_cases(12, 0)
    for (semiring, dtype), case in shuffled(
        [*kinds, ("mended-log", "float32"), ("mended-log", "float64")], cases
    ):
        addend = np.dtype(dtype) if semiring == "mended-log" else None
        yield from calls_for(
            contraction(case.spec, case.extents, [dtype] * 3, addend_dtype=addend, semiring=semiring)
        )


def of_random_chains():
    for seed, name in product(range(200), ("chain", "weighted")):
        (spec, sizes, dtypes), options = random_call(name, seed)
        _, layout = options.pop("whole"), options.pop("layout")
        out = np.zeros([sizes[label] for label in spec.split("->")[1]], promote(*dtypes))
        *operands, out = [placed(x, layout) for x in (*operands_of(spec, sizes, dtypes), out)]
        (instruction,), _ = fused(PLANNER, name, spec, operands, out, **options)
        yield from calls_for(instruction.chain, name)


def source_for(call):
    return source_of(call.kernel, call.work, arguments.format_of(call))


def distinct_sources(calls):
    seen = set()
    for source in (source_for(call) for call in calls if isinstance(call, Call)):
        if source.text not in seen:
            seen.add(source.text)
            yield source


@pytest.mark.parametrize(
    "calls", [of_the_benchmark, of_the_routes_tests, of_maps, of_random_steps, of_semirings, of_random_chains]
)
def test_no_selected_kernel_spills(calls, full, toolchain):
    """Logs are kept on disk, so that a sweep which is cut short can go on."""
    spilling, built = [], 0
    for source in islice(distinct_sources(calls()), None if full else SAMPLE):
        key = key_of("log", toolchain, source.text, *source.headers.values())
        if (log := STORE.read(key)) is None:
            STORE.write(key, log := nvrtc.compile_source(source, 90).log.encode())
        built += 1
        if b" 0 bytes spill stores, 0 bytes spill loads" not in log:
            spilling.append(source.text)
    assert built >= SAMPLE
    assert not spilling


def test_a_kernel_that_spills_is_built_again_with_more_registers():
    (call,) = calls_for(contraction("ik,kj->ij", dict.fromkeys("ijk", 4096), ["float16"] * 3), "tiled")
    source = source_for(call._replace(kernel=replace(call.kernel, resident=call.kernel.resident + 1)))
    assert nvrtc.compile_once(source, 90).spills
    assert " 0 bytes spill stores" in nvrtc.compile_source(source, 90).log
