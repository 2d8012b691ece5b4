"""The tiled kernel's compile-time choices: its arithmetic, its tile shapes and its shared memory."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.device import Properties
from dotgen.backends.cuda.loops import Loop, Loops, ceil_div, count, loops_of, modes_of, round_up
from dotgen.backends.cuda.recipes import Call, Grid
from dotgen.backends.cuda.trial import laid_out
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.lowering.contraction import Contraction, Work

# Blocks go down this many tiles of m before they move along n, so that a wave shares operands in L2.
_TILES_IN_A_BAND = 8
# The products of this many bytes fit in the tensor cores' int32.
_LONGEST_BYTE_SUM = 2**15
_PARTS = {dtypes.COMPLEX64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.FLOAT64}


class Math(NamedTuple):
    items: tuple[DType, DType]  # each operand's type in shared memory
    products: int  # on the tensor cores, for each one that is asked for; 0 on the ordinary cores
    sum_bytes: int
    rate: float  # multiply-adds for each processor and cycle
    longest_sum: int | None = None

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
    plain = accumulator
    if accumulator.kind in "iu":
        plain = dtypes.UINT64 if accumulator.itemsize == 8 else dtypes.UINT32
    # A real operand of a complex product stays real, which halves the work.
    mixed = (lhs.kind == "c") != (rhs.kind == "c")
    left, right = (_PARTS[plain] if mixed and dtype.kind != "c" else plain for dtype in operands)
    sum_bytes = item_bytes(plain)

    def on_tensor_cores(a: DType, b: DType, products: int = 1, longest: int | None = None) -> Math:
        peak = roofline.tensor_rate(properties, max(a, b, key=item_bytes)) * (1 + mixed) / products
        share = 0.9 if a.itemsize >= 8 else roofline.units_of(properties).mma_share
        return Math((a, b), products, 4 if a.itemsize == 1 else sum_bytes, peak * share, longest)

    if properties.architecture >= 80:
        wide = {dtype for dtype in operands if dtype.itemsize > 1}
        if not wide and accumulator.kind in "biu":
            a, b = (dtypes.UINT8 if dtype.kind == "b" else dtype for dtype in operands)
            wraps = accumulator.kind != "b" and accumulator.itemsize <= 4
            return on_tensor_cores(a, b, longest=None if wraps else _LONGEST_BYTE_SUM)
        if accumulator in (dtypes.FLOAT64, dtypes.COMPLEX128):
            return on_tensor_cores(left, right)
        if accumulator == dtypes.FLOAT32 and (half := common_half(work)) is not None:
            return on_tensor_cores(half, half)
        if accumulator == dtypes.FLOAT32 and work.precision != "highest":
            return on_tensor_cores(left, right, 3 if work.precision == "high" else 1)
    return Math((left, right), 0, sum_bytes, roofline.plain_rate(properties, accumulator) * (1 + mixed))


def common_half(work: Contraction) -> DType | None:
    """Return the half type that holds both operands exactly, if one of them has it."""
    wide = {dtype for dtype in (work.lhs_dtype, work.rhs_dtype) if dtype is not None and dtype.itemsize > 1}
    return wide.pop() if len(wide) == 1 and wide <= set(dtypes.HALVES) else None


class Tile(NamedTuple):
    m: int
    n: int
    warps_m: int
    warps_n: int


# By the bytes of a sum. A thread's sums take at most 96 registers on the ordinary cores and 128 on
# the tensor cores. The host makes m the longer side.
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


def tiles_for(math: Math) -> list[Tile]:
    own = (_TENSOR_TILES if math.products else _PLAIN_TILES)[math.sum_bytes]
    return [Tile(*tile) for tile in own + _SQUARE_TILES[math.sum_bytes] + _NARROW_TILES[math.sum_bytes]]


@dataclass(frozen=True)
class Side:
    """One operand's tile. `Layout` in tiled/layout.cuh and `stored_at` in tiled/results.cuh explain most."""

    item: DType
    rows: int
    warps: int
    loads_along_k: bool  # in global memory
    k_major: bool  # in shared memory
    width: int  # the elements of one load
    lead: int
    asynchronous: bool  # whether cp.async can move it: no conversion, and 4 bytes or more
    ragged: bool  # whether the last load of a row may be partly past the end of k
    pitch: int
    granule: int

    def nbytes(self, depth: int) -> int:
        return round_up((self.rows if self.k_major else depth) * self.pitch, 128)


def pitch_and_granule(math: Math, item: DType, rows: int, depth: int, k_major: bool) -> tuple[int, int]:
    """Return the layout with which the math's loads meet no bank conflict."""
    size = item_bytes(item)
    if k_major:
        return depth * size, 4 * size if math.products and size >= 8 else 16
    # ldmatrix reads 16 bytes of 8 lines in a pass, and the turning loader writes as many. The tensor
    # cores' other loads read 32 bytes of 4 lines.
    piece = 32 if math.products and size > 2 else 16
    return (ceil_div(rows * size, piece) | 1) * piece, 16


class Walk(NamedTuple):
    """The loops of each group, in the order in which the kernel numbers them."""

    batch: Loops
    m: Loops
    n: Loops
    k: Loops


@dataclass(frozen=True)
class Tiled:
    family: ClassVar[str] = "tiled"
    m: Side
    n: Side
    depth: int
    stages: int
    window: int
    products: int
    along_m: bool
    out_width: int
    out_pitch: int
    threads: int
    resident: int

    def shared_bytes(self, length: int, index_bytes: int = 4) -> int:
        """A short sum leaves some stages unused."""
        tables = round_up(3 * (self.m.rows + self.n.rows) * index_bytes, 128) + 4 * self.window * index_bytes
        stage = self.m.nbytes(self.depth) + self.n.nbytes(self.depth)
        results = (self.n if self.along_m else self.m).rows * self.out_pitch
        return tables + max(min(self.stages, ceil_div(length, self.depth)) * stage, results)

    def call(self, work: Work, walk: Walk, length: int, split_stride: int = 0) -> Call:
        """Each split takes `length` of k, a multiple of the depth unless there is only one."""
        down, across = ceil_div(count(walk.m), self.m.rows), ceil_div(count(walk.n), self.n.rows)
        band = ceil_div(down, ceil_div(down, _TILES_IN_A_BAND)) if across > 1 else down
        blocks: Loops = (
            Loop(band, (self.m.rows, 0, 0, 0)),
            Loop(across, (0, self.n.rows, 0, 0)),
            Loop(ceil_div(down, band), (band * self.m.rows, 0, 0, 0)),
            Loop(count(walk.batch), (0, 0, 1, 0)),
            Loop(ceil_div(count(walk.k), length), (0, 0, 0, 1)),
        )
        blocks = tuple([loop for loop in blocks if loop.extent > 1])
        narrow, wide = (self.shared_bytes(length, index_bytes) for index_bytes in (4, 8))
        reach = split_stride * ceil_div(count(walk.k), length)
        return Call(
            self,
            work,
            Grid(count(blocks), narrow, (*walk, blocks), (length, split_stride), wide - narrow, reach),
        )

    def probe(self, work: Work) -> Call:
        """Each group has two modes, and the first of m and of n is as long as the side's lead."""
        assert isinstance(work, Contraction)
        extents, orders = {"b": 2}, []
        for side, fine, coarse in ((self.m, "m", "M"), (self.n, "n", "N")):
            extents[fine] = side.lead if side.lead > 1 else max(side.width, self.out_width)
            extents[coarse] = side.rows // extents[fine] + self.out_width
            orders.append(f"kK{fine}{coarse}b" if side.loads_along_k else f"{fine}kK{coarse}b")
        ragged = self.m.ragged or self.n.ragged
        length = (self.stages + 1) * self.depth
        vector = max(self.m.width, self.n.width)
        extents |= {"k": length + 3, "K": 1} if ragged else {"k": vector, "K": length // vector + 1}
        m, n = ("Mm" if self.m.lead > 1 else "mM"), ("Nn" if self.n.lead > 1 else "nN")
        out = m + n + "b" if self.along_m else n + m + "b"
        loops = laid_out(extents, [*orders, out, out])
        batch, *groups = (
            modes_of([loops[x] for x in labels if extents[x] > 1]) for labels in ("b", "mM", "nN", "kK")
        )
        small = work._replace(batch=batch, m=groups[0], n=groups[1], k=groups[2])
        walk = Walk(*map(loops_of, (batch, *groups)))
        return self.call(small, walk, count(walk.k))
