"""NVRTC builds every family for every architecture, and the machine code is what a fast kernel's is."""

import re
import subprocess
from functools import cache
from importlib import metadata
from shutil import which

import numpy as np
import pytest

from dotgen.backends.cuda import arguments, nvrtc
from dotgen.backends.cuda.backend import PlanningBackend
from dotgen.backends.cuda.device import H100, Source, UnusableError
from dotgen.backends.cuda.sources import source_of
from dotgen.core.activations import Activation
from dotgen.core.epilogue import Epilogue
from dotgen.lowering.contraction import Map
from tests.gpu.chains import fused
from tests.gpu.steps import contraction, operands_of, placed, route_of
from tests.reference import BFLOAT16, FLOAT8S

pytest.importorskip("cupy")

# The most shared memory that a block may have, from the CUDA programming guide.
SHARED_KIB = {75: 64, 80: 163, 90: 227, 120: 99}
LARGE = {"i": 2048, "j": 1024, "k": 1024}
FUSED = {"addend_dtype": np.dtype("float32"), "epilogue": Epilogue(2, 3, Activation("swish"))}


def product(dtype, spec="ik,kj->ij", **fields):
    return "tiled", contraction(spec, LARGE, [dtype] * 3, **fields)


def chain(name, spec, sizes, dtype):
    out = np.zeros([sizes[label] for label in spec.split("->")[1]], dtype)
    operands = list(map(placed, operands_of(spec, sizes, dtype)))
    (instruction,), _ = fused(PlanningBackend(H100), name, spec, operands, placed(out))
    return name, instruction.chain


STEPS = {
    "general": ("general", contraction("ik,kj->ij", {"i": 3, "j": 4, "k": 5}, ["float64"] * 3)),
    "float32": product("float32"),
    "float16": product("float16"),
    "float16 in runs": ("tiled", contraction("ik,kj->ij", LARGE, ["float16", "float16", "float32"])),
    "bfloat16": product(BFLOAT16, "ki,jk->ij"),
    "float8": ("tiled", contraction("ik,jk->ij", LARGE, [*FLOAT8S, "float32"])),
    "float64": product("float64"),
    "complex128": product("complex128"),
    "int8": product("int8"),
    "int32": product("int32"),
    "max-plus": product("float32", semiring="max-plus"),
    "tf32": product("float32", precision="fast"),
    "3 x tf32": product("float32", precision="high"),
    "skinny": ("skinny", contraction("ki,kj->ji", {"i": 2**20, "j": 8, "k": 64}, ["float32"] * 3, **FUSED)),
    "tiny": ("tiny", contraction("nik,nkj->nij", {"n": 2**20, "i": 3, "j": 3, "k": 3}, ["float64"] * 3)),
    "reduction": ("reduction", contraction("ik,k->i", {"i": 2**14, "k": 2**12}, ["float16"] * 3)),
    "wide": ("reduction", contraction("ki->i", {"i": 2**22, "k": 2**10}, ["complex64"] * 2)),
    "outer": ("outer", contraction("i,j->ij", {"i": 2**12, "j": 2**12}, ["float32"] * 3, **FUSED)),
    "permute": ("permute", contraction("ij->ji", {"i": 2**12, "j": 2**12}, ["float16"] * 2)),
    "chain": chain("chain", "eij,ai,bj->eab", {"e": 2000, "i": 6, "j": 6, "a": 8, "b": 8}, "float64"),
    "summing chain": chain("chain", "ni,n,nj->ij", {"n": 9000, "i": 16, "j": 16}, "float32"),
    "weighted": chain("weighted", "bi,oij,bj->bo", {"b": 512, "i": 64, "o": 8, "j": 64}, "float16"),
    "map": ("map", Map("astype", (2**20,), ((1,), (1,)), (np.dtype("float32"), BFLOAT16))),
}
# What the main loop multiplies with from sm_80 on, and before.
MULTIPLIES = {
    "float32": ("FFMA", "FFMA"),
    "float16": ("HMMA.16816.F32", "FFMA"),
    "float16 in runs": ("HMMA.16816.F32", "FFMA"),
    "bfloat16": ("HMMA.16816.F32.BF16", "FFMA"),
    "float8": ("HMMA.16816.F32", "FFMA"),
    "float64": ("DMMA", "DFMA"),
    "complex128": ("DMMA", "DFMA"),
    "int8": ("IMMA.16832.S8.S8", "IMAD"),
    "int32": ("IMAD", "IMAD"),
    "tf32": ("HMMA.1688.F32.TF32", "FFMA"),
    "3 x tf32": ("HMMA.1688.F32.TF32", "FFMA"),
}
# Builds that would show nothing beyond those of float16 or float32.
REPEATS = {75: ("float16 in runs", "bfloat16", "tf32", "3 x tf32"), 80: ("int32",), 120: ("int32",)}
BUILDS = [
    pytest.param(step, arch, marks=() if arch == 90 else pytest.mark.sampled(3))
    for arch in SHARED_KIB
    for step in STEPS
    if step not in REPEATS.get(arch, ())
]


@cache
def built(step, architecture):
    properties = H100._replace(architecture=architecture, shared_bytes=SHARED_KIB[architecture] * 2**10)
    name, work = STEPS[step]
    call = route_of(PlanningBackend(properties), work, name).config.recipe.stages[0].call
    try:
        nvrtc.toolchain(architecture)
    except UnusableError:
        pytest.skip("NVRTC is not installed")
    source = source_of(call.kernel, call.work, arguments.format_of(call))
    return call, nvrtc.compile_source(source, architecture)


def disassembly(binary, folder):
    try:
        program = metadata.distribution("nvidia-cuda-nvdisasm").locate_file("nvidia/cu13/bin/nvdisasm")
    except metadata.PackageNotFoundError:
        program = which("nvdisasm") or pytest.skip("nvdisasm is not installed")
    (folder / "kernel.cubin").write_bytes(binary)
    return subprocess.check_output(
        [program, "--print-code", "--no-dataflow", folder / "kernel.cubin"], text=True
    )


def opcodes(text):
    return re.findall(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)", text, re.M)


def main_loop(text):
    """Return the longest stretch from a label to a branch back to it."""
    labels = {found[1]: found.end() for found in re.finditer(r"^(\.L_x_\d+):", text, re.M)}
    loops = [text[labels[found[1]] : found.start()] for found in re.finditer(r"BRA.*?(\.L_x_\d+)", text)]
    return opcodes(max((loop for loop in loops if "BAR.SYNC" in loop and "STG" not in loop), key=len))


@pytest.mark.parametrize(("step", "architecture"), BUILDS)
def test_builds_without_spills_into_the_expected_instructions(step, architecture, tmp_path):
    call, (binary, log) = built(step, architecture)
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log
    assert "warning" not in log
    assert "smem" not in log  # it has only what the launch asks for
    assert call.grid.shared_bytes <= SHARED_KIB[architecture] * 2**10
    if step in MULTIPLIES:
        check_main_loop(disassembly(binary, tmp_path), MULTIPLIES[step][architecture < 80], architecture)


def check_main_loop(text, multiply, architecture):
    assert not [op for op in opcodes(text) if op.startswith(("MUFU", "I2F"))], "a division"
    assert not [op for op in opcodes(text) if op.startswith(("FFMA.FTZ", "FMUL.FTZ"))], "subnormals are lost"
    loop = main_loop(text)
    products = sum(op.startswith(multiply) for op in loop)
    assert products >= 8
    if architecture >= 80:
        assert any(re.match(r"LDGSTS.*\.128", op) for op in loop)
    if architecture == 90 and multiply in ("FFMA", "IMAD"):
        assert products > 0.75 * len(loop)


def test_three_tf32_products_take_few_registers_and_instructions(tmp_path):
    """A warp can issue four instructions in the time of one of these, and six at the rate of mma.sync."""
    _, (binary, log) = built("3 x tf32", 90)
    loop = main_loop(disassembly(binary, tmp_path))
    assert int(re.search(r"Used (\d+) registers", log)[1]) <= 168
    assert len(loop) < 6 * sum(op.startswith("HMMA") for op in loop)


@pytest.mark.parametrize(
    "step", ["chain", "summing chain", "skinny", "tiny", "reduction", "wide", "outer", "permute", "map"]
)
def test_memory_bound_kernels_load_16_bytes_at_a_time(step, tmp_path):
    _, (binary, _) = built(step, 90)
    assert any(re.match(r"LDG.*\.128", op) for op in opcodes(disassembly(binary, tmp_path)))


def test_a_compile_error_gives_the_compilers_message():
    built("map", 90)
    with pytest.raises(UnusableError, match=r"does not compile for sm_90.*undeclared_name"):
        nvrtc.compile_source(Source("broken", "int f() { return undeclared_name; }", {}), 90)


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    built("map", 90)
    binary = nvrtc.compile_source(Source("empty", 'extern "C" __global__ void empty() {}', {}), 990).binary
    assert b".entry empty" in binary
    assert binary.endswith(b"\0")
