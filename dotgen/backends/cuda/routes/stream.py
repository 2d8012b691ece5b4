"""Steps with no sum, in one pass through registers: maps, outer products and permutations."""

from dataclasses import dataclass, replace
from math import gcd
from typing import ClassVar

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import (
    ARRAYS,
    OUT,
    VECTOR_BYTES,
    Loop,
    Loops,
    ceil_div,
    count,
    footprint,
    interleaved,
    itemsizes_of,
    kept_loops,
    leading,
    ordered,
    scaled,
    vector_width,
)
from dotgen.backends.cuda.recipes import Call, Candidate, Grid, Setting, single
from dotgen.backends.cuda.trial import laid_out, with_loops
from dotgen.lowering.contraction import Contraction, Map, Work

# Access in access.cuh, and kTransposed in stream.cuh.
GATHERED, CONTIGUOUS, BROADCAST, TRANSPOSED = range(4)
NO_LOOP = Loop(1, (0, 0, 0, 0))

# A map of fewer elements takes no longer than its launch, and shares a kernel with others.
_FEW_ELEMENTS = 2**15
# A warp that transposes covers 8 patches of the result's fastest mode, and 4 of the operand's.
_PATCHES_ACROSS, _PATCHES_DOWN = 8, 32
_LONG_RUN_BYTES = 256


@dataclass(frozen=True)
class Outer:
    family: ClassVar[str] = "outer"
    width: int = 1
    height: int = 1
    patches: int = 1
    lhs_access: int = GATHERED
    rhs_access: int = GATHERED
    addend_access: int = GATHERED
    coded: bool = False
    threads: int = 256
    resident: int = 2

    def call(self, work: Work, across: Loop, down: Loop, patches: Loops) -> Call:
        blocks = ceil_div(count(patches), self.threads * self.patches)
        return Call(self, work, Grid(blocks, 0, (patches,), across.strides + down.strides))

    def probe(self, work: Work) -> Call:
        orders = {GATHERED: "-xyz", CONTIGUOUS: "xzy", BROADCAST: "zy", TRANSPOSED: "yxz"}
        accesses = (self.lhs_access, self.rhs_access, self.addend_access)
        present = [
            orders[access] if size else "" for access, size in zip(accesses, itemsizes_of(work), strict=False)
        ]
        loops = laid_out({"x": 19 * self.width, "y": 11 * self.height, "z": 5}, [*present, "xyz"])
        across, down, rest = loops.values()
        patches = (scaled(across, self.width), scaled(down, self.height), rest)
        return self.call(with_loops(work, [across, down, rest]), across, down, patches)


@dataclass(frozen=True)
class Elementwise(Outer):
    family: ClassVar[str] = "map"


def access_of(along: Loop, others: Loops, array: int, width: int, widest: int) -> int:
    """Return how an array holds runs of `width` elements along a loop."""
    if width == 1:
        return GATHERED
    if not along.strides[array]:
        return BROADCAST
    return CONTIGUOUS if vector_width([along], others, array, widest) >= width else GATHERED


def map_candidates(work: Map, setting: Setting, whole: bool) -> list[Candidate]:
    """`whole` says that every array is aligned to its element."""
    loops = kept_loops(work)
    seconds = roofline.overlapped(4 * work.bytes_moved / setting.properties.bandwidth)
    coded = Candidate(
        "map", seconds, lambda: single(Elementwise(coded=True).call(work, NO_LOOP, NO_LOOP, loops))
    )
    if not whole or count(loops) < _FEW_ELEMENTS or work.op == "shifted":  # a shift breaks up vectors
        return [coded]
    return [_candidate("map", Elementwise(), work, setting), coded]


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    if work.k:
        return []
    return [_candidate("permute" if work.rhs_dtype is None else "outer", Outer(), work, setting)]


def _candidate(name: str, kernel: Outer, work: Work, setting: Setting) -> Candidate:
    sizes = itemsizes_of(work)
    loops = kept_loops(work) or (NO_LOOP,)
    operands = [array for array in range(OUT) if sizes[array]]
    main = max(operands, key=lambda array: footprint(loops, array) * sizes[array])
    widest = [min(setting.widest(n, sizes[n] or 1), VECTOR_BYTES // max(sizes)) for n in ARRAYS]

    across, *rest = loops
    width = vector_width([across], rest, OUT, widest[OUT])
    down, height = NO_LOOP, 1
    if rest and abs(across.strides[main]) > 1:
        fastest, *others = ordered(rest, main)
        # Registers hold a patch of every operand.
        most = 8 if len(operands) == 1 else 4
        height = vector_width([fastest], [across, *others], main, gcd(widest[main], most))
        if height > 1:
            down, rest, width = fastest, others, min(width, most)

    accesses = [GATHERED] * OUT
    for array in operands:
        turns = height > 1 and vector_width([down], [across, *rest], array, widest[array]) >= height
        accesses[array] = (
            TRANSPOSED if turns else access_of(across, (down, *rest), array, width, widest[array])
        )
    patch_bytes = width * height * max(sizes)
    patches = (
        1 if height > 1 and patch_bytes > 16 else (4 if len(operands) < 3 else 2) * (1 + (patch_bytes <= 4))
    )
    lhs, rhs, addend = accesses
    kernel = replace(
        kernel,
        width=width,
        height=height,
        patches=patches,
        lhs_access=lhs,
        rhs_access=rhs,
        addend_access=addend,
    )
    order = _order(
        (scaled(across, width), *([scaled(down, height)] if height > 1 else []), *rest),
        main,
        width * sizes[main],
        across.strides[main] == 1,
    )

    patch = (Loop(width, across.strides), Loop(height, down.strides))
    warp, block = patch + leading(order, 32), patch + leading(order, kernel.threads)
    elements = count(loops)
    traffic = [
        roofline.traffic(block if n < OUT else warp, n, sizes[n], footprint(loops, n))
        for n in (*operands, OUT)
    ]
    loads = sum([1 if accesses[n] == GATHERED else 1 / max(width, height) for n in operands])
    instructions = 4 + 4 * loads + (12 + 10 * len(order)) / (width * height)
    seconds = roofline.overlapped(
        # Short loads leave too few bytes in flight.
        roofline.memory_seconds(setting.properties, traffic) * max(1, 16 / (patches * patch_bytes)),
        roofline.cycles_to_seconds(setting.properties, elements * instructions / roofline.INSTRUCTIONS),
    )
    return Candidate(name, seconds, lambda: single(kernel.call(work, across, down, order)))


def _order(patches: Loops, main: int, step_bytes: int, shared_axis: bool) -> Loops:
    """Return an order in which a block covers runs of both the result and the largest operand."""
    by_result = ordered(patches, OUT)
    visited = [loop for loop in by_result if loop.strides[main]]
    if tuple(visited) == ordered(visited, main) or (
        shared_axis and patches[0].extent * step_bytes >= _LONG_RUN_BYTES
    ):
        return by_result
    across = max(_PATCHES_ACROSS, patches[0].extent if shared_axis else 0)
    return interleaved(by_result, (OUT, across), (main, _PATCHES_DOWN))
