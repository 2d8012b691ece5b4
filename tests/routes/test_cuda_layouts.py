"""The emulator's mma.sync and ldmatrix layouts against those in the headers of NVIDIA's CuTe.

A wrong layout that the emulator and the kernels shared would pass every product.
"""

import ast
import re
import subprocess
from functools import cache
from importlib import metadata
from math import prod

import pytest

from dotgen.backends.cuda.sources import kernel_folder
from tests.emulator.building import FOLDER

# CuTe's atoms, with the items in one of their registers.
ATOMS = {
    "SM80_16x8x16_F32F16F16F32_TN": 2,
    "SM80_16x8x16_F32BF16BF16F32_TN": 2,
    "SM80_16x8x8_F32TF32TF32F32_TN": 1,
    "SM90_16x8x8_F64F64F64F64_TN": 1,
    **{f"SM80_16x8x32_S32{a}8{b}8S32_TN": 4 for a in "SU" for b in "SU"},
}

PRINTER = r"""
#include "layouts.h"
extern "C" int printf(const char*, ...);
void show(const char* name, int variant, int lane, int item, Cell cell) {
  printf("%s %d %d %d %d %d\n", name, variant, lane, item, cell.row, cell.column);
}
int main() {
  for (int lane = 0; lane < 32; ++lane) {
    for (int item = 0; item < 16; ++item) {
      for (int packed = 1; packed <= 4; packed *= 2) {
        show("A", packed, lane, item, cell_of_a(lane, item, packed));
        show("B", packed, lane, item, cell_of_b(lane, item, packed));
        show("C", packed, lane, item, cell_of_c(lane, item));
      }
      show("matrices", 0, lane, item, cell_of_matrices(lane, item, false));
      show("matrices", 1, lane, item, cell_of_matrices(lane, item, true));
    }
  }
}
"""


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """The emulator's (row, column), by the operand, its variant, the lane and the item."""
    program = tmp_path_factory.mktemp("layouts") / "print"
    subprocess.run(["g++", "-xc++", "-", f"-I{FOLDER}", "-o", program], input=PRINTER, text=True, check=True)
    rows = map(str.split, subprocess.check_output(program, text=True).splitlines())
    return {(name, *map(int, numbers[:3])): tuple(map(int, numbers[3:])) for name, *numbers in rows}


@cache
def cute():
    try:
        root = metadata.distribution("nvidia-cutlass").locate_file("cutlass_library/source/include/cute")
    except metadata.PackageNotFoundError:
        pytest.skip("CuTe is not installed: pip install --no-deps nvidia-cutlass")
    names = (
        "atom/mma_traits_sm80",
        "atom/mma_traits_sm90",
        "atom/copy_traits_sm75",
        "arch/mma_sm80",
        "arch/mma_sm90",
    )
    return "".join((root / f"{name}.hpp").read_text(encoding="utf-8") for name in names)


def leaves(nested):
    return [nested] if isinstance(nested, int) else [leaf for part in nested for leaf in leaves(part)]


def layout(atom, member):
    """Return CuTe's map from (thread, value) to an index, as a dictionary."""
    base, body = re.search(
        rf"struct \w+_Traits<{atom}>\s*(?::\s*\w+<(\w+)>\s*)?\{{(.*?)\}};", cute(), re.S
    ).groups()
    found = re.search(rf"using {member}\s*=\s*([^;]+);", body)
    if found is None:
        return layout(base, member)
    text = found[1] if "<" in found[1] else re.search(rf"using {found[1]}\s*=\s*([^;]+);", cute())[1]
    shapes, strides = ast.literal_eval(re.sub(r"[A-Za-z_]", "", text).replace("<", "[").replace(">", "]"))

    def indices(shape, stride):
        extents = leaves(shape)
        places = [prod(extents[:n]) for n in range(len(extents))]
        digits = list(zip(places, extents, leaves(stride), strict=True))
        return [
            sum(n // place % extent * step for place, extent, step in digits) for n in range(prod(extents))
        ]

    threads, items = map(indices, shapes, strides)
    return {(thread, item): a + b for thread, a in enumerate(threads) for item, b in enumerate(items)}


def cute_cells(atom, operand, rows):
    return {key: (index % rows, index // rows) for key, index in layout(atom, f"{operand}Layout").items()}


@pytest.mark.parametrize(("operand", "rows"), [("A", 16), ("B", 8), ("C", 16)])
@pytest.mark.parametrize("atom", ATOMS)
def test_mma_fragments(cells, atom, operand, rows):
    wanted = cute_cells(atom, operand, rows)
    assert len(wanted) == {"A": 128 * ATOMS[atom], "B": 64 * ATOMS[atom], "C": 128}[operand]
    assert {key: cells[(operand, ATOMS[atom], *key)] for key in wanted} == wanted


def test_four_small_double_products_make_the_large_one(cells):
    """Before sm_90, product i takes a[i] and b[i / 2], and adds to c[i % 2 * 2] and the next."""
    a, b, c = (cute_cells("SM80_8x8x4_F64F64F64F64_TN", operand, 8) for operand in "ABC")
    for lane in range(32):
        for i in range(4):
            down, along = i % 2 * 8, i // 2 * 4
            assert cells["A", 1, lane, i] == (a[lane, 0][0] + down, a[lane, 0][1] + along)
            assert cells["B", 1, lane, i // 2] == (b[lane, 0][0], b[lane, 0][1] + along)
            for item in range(2):
                assert cells["C", 1, lane, i % 2 * 2 + item] == (c[lane, item][0] + down, c[lane, item][1])


@pytest.mark.parametrize(
    ("atom", "transposed"),
    [("SM75_U32x2_LDSM_N", 0), ("SM75_U32x4_LDSM_N", 0), ("SM75_U16x4_LDSM_T", 1), ("SM75_U16x8_LDSM_T", 1)],
)
def test_ldmatrix(cells, atom, transposed):
    """CuTe counts bits. Where several lanes give one row, the first does."""
    sources = {index: (lane, bit // 16) for (lane, bit), index in reversed(layout(atom, "SrcLayout").items())}
    wanted = {(lane, bit // 16): sources[index] for (lane, bit), index in layout(atom, "DstLayout").items()}
    assert len(wanted) >= 128
    assert {key: cells[("matrices", transposed, *key)] for key in wanted} == wanted


def test_the_kernels_use_the_instructions_of_those_atoms():
    ours = set(
        re.findall(r"m\d+n8k\d+\.row\.col[.\w]+", (kernel_folder() / "ptx.cuh").read_text(encoding="utf-8"))
    )
    structs = [atom.replace("SM90_", "MMA_") for atom in (*ATOMS, "SM80_8x8x4_F64F64F64F64_TN")]
    assert ours == {
        re.search(rf"struct {name}\s.*?mma\.sync\.aligned\.([.\w]+)", cute(), re.S)[1] for name in structs
    }
