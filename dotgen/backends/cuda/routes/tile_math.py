"""The arithmetic that the tiled kernel uses for each dtype, and the tile shapes that go with it."""

from typing import NamedTuple

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.device import Properties
from dotgen.backends.cuda.loops import sum_bytes_of
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.semirings import LOG, MENDED_LOG, TAGGED
from dotgen.lowering.contraction import Contraction

# The products of this many bytes fit in the tensor cores' int32.
_LONGEST_BYTE_SUM = 2**15
# Tensor cores truncate a float sum, by up to some 1e-8 of it for each term. These are the terms that
# keep this bias under 1e-5 in a float32 result, and under half of a narrower one's own rounding.
_LONGEST_TRUNCATED_SUM = {dtypes.FLOAT32: 2**9, dtypes.FLOAT16: 2**14}
_LONGEST_COARSE_SUM = 2**15
# Of the float64 tensor cores' peak: a guess for a loop that loads no fragment across its barrier.
_DOUBLE_SHARE = 0.8
# The instructions of a term, counted in the source, over those of a multiply-add in the same type.
_SEMIRING_SLOWDOWNS = {LOG: 24, MENDED_LOG: 24, TAGGED: 3}
_PARTS = {dtypes.COMPLEX64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.FLOAT64}


class Math(NamedTuple):
    items: tuple[DType, DType]  # each operand's type in shared memory
    products: int  # on the tensor cores, for each one that is asked for; 0 on the ordinary cores
    sum_bytes: int
    rate: float  # multiply-adds for each processor and cycle
    longest_sum: int | None = None
    in_runs: bool = False  # whether the ordinary cores add up short runs of the tensor cores' sums
    widening: float = 0  # the instructions that turn a register of float8 into two of float16

    @property
    def item_bytes(self) -> int:
        return max(map(item_bytes, self.items))


def item_bytes(item: DType) -> int:
    """A bool is a word in shared memory."""
    return 4 if item.kind == "b" else item.itemsize


def math_for(work: Contraction, properties: Properties) -> Math:
    accumulator = work.accumulator
    assert work.rhs_dtype is not None
    operands = lhs, rhs = work.lhs_dtype, work.rhs_dtype
    if work.semiring:
        slowdown = _SEMIRING_SLOWDOWNS.get(work.semiring, 2.5)
        rate = roofline.plain_rate(properties, accumulator) / slowdown
        return Math((accumulator, accumulator), 0, sum_bytes_of(work), rate)
    plain = accumulator
    if accumulator.kind in "iu":
        plain = dtypes.UINT64 if accumulator.itemsize == 8 else dtypes.UINT32
    # A real operand of a complex product stays real, which halves the work.
    mixed = (lhs.kind == "c") != (rhs.kind == "c")
    left, right = (_PARTS[plain] if mixed and dtype.kind != "c" else plain for dtype in operands)
    sum_bytes = item_bytes(plain)

    def on_tensor_cores(a: DType, b: DType, products: int = 1, longest: int | None = None) -> Math:
        peak = roofline.tensor_rate(properties, max(a, b, key=item_bytes)) * (1 + mixed) / products
        share = _DOUBLE_SHARE if a.itemsize >= 8 else roofline.units_of(properties).mma_share
        in_runs = accumulator == dtypes.FLOAT32 and (
            products == 3 or work.sizes[3] > longest_truncated_sum(work)
        )
        widening = (_widening(a, properties) + _widening(b, properties)) / 2
        own_bytes = 4 if a.itemsize == 1 else sum_bytes
        return Math((a, b), products, own_bytes, peak * share, longest, in_runs, widening)

    if properties.architecture >= 80:
        wide = {dtype for dtype in operands if dtype.itemsize > 1}
        if not wide and accumulator.kind in "biu":
            a, b = (dtypes.UINT8 if dtype.kind == "b" else dtype for dtype in operands)
            wraps = accumulator.kind != "b" and accumulator.itemsize <= 4
            return on_tensor_cores(a, b, longest=None if wraps else _LONGEST_BYTE_SUM)
        if accumulator in (dtypes.FLOAT64, dtypes.COMPLEX128):
            return on_tensor_cores(left, right)
        if accumulator == dtypes.FLOAT32 and lhs in dtypes.FLOAT8S and rhs in dtypes.FLOAT8S:
            return on_tensor_cores(lhs, rhs)
        if accumulator == dtypes.FLOAT32 and (half := common_half(work)) is not None:
            return on_tensor_cores(half, half)
        if accumulator == dtypes.FLOAT32 and work.precision != "highest":
            return on_tensor_cores(left, right, 3 if work.precision == "high" else 1)
    return Math((left, right), 0, sum_bytes, roofline.plain_rate(properties, accumulator) * (1 + mixed))


def _widening(item: DType, properties: Properties) -> int:
    """See `widened_pair` in float8.cuh."""
    if item not in dtypes.FLOAT8S:
        return 0
    return 14 if dtypes.NAMES[item] == "float8_e4m3fn" and properties.architecture < 89 else 2


def longest_truncated_sum(work: Contraction) -> int:
    """Return the most terms of a float32 sum that the tensor cores may add up alone."""
    return _LONGEST_TRUNCATED_SUM.get(work.out_dtype, _LONGEST_COARSE_SUM)


def common_half(work: Contraction) -> DType | None:
    """Return the half type that holds both operands exactly, if one of them is a narrow float."""
    operands = [dtype for dtype in (work.lhs_dtype, work.rhs_dtype) if dtype is not None]
    wide = {dtype for dtype in operands if dtype.itemsize > 1}
    if not wide and any(dtype in dtypes.FLOAT8S for dtype in operands):
        return dtypes.FLOAT16
    return wide.pop() if len(wide) == 1 and wide <= set(dtypes.HALVES) else None


class Tile(NamedTuple):
    m: int
    n: int
    warps_m: int
    warps_n: int


# By the bytes of a sum. A thread's sums take at most 96 registers on the ordinary cores and 128 on
# the tensor cores. A short side is n.
_SQUARE_TILES = {
    4: [(128, 96, 2, 2), (128, 64, 2, 2), (64, 64, 2, 2), (32, 32, 1, 2)],
    8: [(64, 64, 2, 2), (32, 32, 1, 2), (32, 24, 2, 1), (16, 16, 1, 1)],
    16: [(64, 32, 2, 2), (32, 32, 2, 2), (16, 16, 1, 1)],
}
_NARROW_TILES = {
    4: [(256, 32, 4, 1), (256, 24, 4, 1), (256, 16, 4, 1), (256, 8, 4, 1), (64, 16, 2, 1)],
    8: [(128, 32, 4, 1), (128, 24, 4, 1), (128, 16, 4, 1), (128, 8, 4, 1)],
    16: [(64, 16, 4, 1), (64, 8, 4, 1)],
}
_PLAIN_TILES = {4: [(128, 128, 2, 4), (128, 4, 4, 1)], 8: [(128, 64, 2, 4), (128, 4, 4, 1)], 16: []}
_TENSOR_TILES = {
    4: [(256, 128, 4, 2), (128, 128, 2, 2)],
    8: [(128, 128, 2, 4), (128, 96, 4, 2), (128, 64, 2, 2)],
    16: [(128, 64, 4, 2), (64, 64, 2, 2)],
}


# For a weighted sum along n, which a wider tile may finish in one pass.
_WIDE_PLAIN_TILES = {4: [(64, 128, 1, 4)], 8: [], 16: []}
_WIDE_TENSOR_TILES = {4: [(64, 128, 1, 4)], 8: [(64, 128, 2, 2)], 16: []}
# Three products hold two parts of each operand, which leaves a thread room for this many sums.
_MOST_SUMS_OF_THREE_PRODUCTS = 64


def tiles_for(math: Math) -> list[Tile]:
    own = (_TENSOR_TILES if math.products else _PLAIN_TILES)[math.sum_bytes]
    tiles = [Tile(*tile) for tile in own + _SQUARE_TILES[math.sum_bytes] + _NARROW_TILES[math.sum_bytes]]
    if math.products == 3:
        return [x for x in tiles if x.m * x.n <= _MOST_SUMS_OF_THREE_PRODUCTS * 32 * x.warps_m * x.warps_n]
    return tiles


def wide_tiles_for(math: Math) -> list[Tile]:
    return [
        Tile(*tile) for tile in (_WIDE_TENSOR_TILES if math.products else _WIDE_PLAIN_TILES)[math.sum_bytes]
    ]
