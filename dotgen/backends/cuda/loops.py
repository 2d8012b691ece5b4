"""Loops as the kernels walk them, and the ways to cut and order them so that accesses coalesce."""

from collections.abc import Iterable, Sequence
from math import gcd, inf
from typing import NamedTuple, TypeAlias

from dotgen.core.dtypes import DType
from dotgen.core.semirings import LOGS
from dotgen.lowering.contraction import Contraction, Map, Mode
from dotgen.lowering.fused import AnyWork, Chain

# The arrays of a launch. A map's operands take the first three places, and a chain may have more.
LHS, RHS, ADDEND, OUT = ARRAYS = range(4)
VECTOR_BYTES = 16

StridesByArray: TypeAlias = tuple[int, ...]


class Loop(NamedTuple):
    """A mode, or the fine or coarse part of one. `Mode` in arguments.cuh explains the last fields."""

    extent: int
    strides: StridesByArray
    remainder: int = 0  # of a fine part: how many steps exist in the last piece, if not all do
    position: int = 0
    edge: int = 0
    guard: int = 0


Loops: TypeAlias = tuple[Loop, ...]
NO_LOOP = Loop(1, (0, 0, 0, 0))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def ceil_power_of_two(a: int) -> int:
    return 1 << (a - 1).bit_length()


def count(loops: Iterable[Loop]) -> int:
    total = 1
    for loop in loops:
        total *= loop.extent
    return total


def loops_of(modes: Iterable[Mode]) -> Loops:
    return tuple([Loop(extent, (lhs, rhs, addend, out)) for extent, lhs, rhs, out, addend in modes])


def modes_of(loops: Iterable[Loop]) -> tuple[Mode, ...]:
    return tuple([Mode(extent, lhs, rhs, out, addend) for extent, (lhs, rhs, addend, out), *_ in loops])


def chain_loops(chain: Chain) -> Loops:
    """Return a chain's loops in its own order, with a stride for each of its arrays."""
    arrays = chain.arrays
    return tuple([Loop(x.extent, tuple([x.strides[n][slot] for n, slot in arrays])) for x in chain.loops])


def kept_loops(work: AnyWork) -> Loops:
    """Return the loops of the result, fastest first."""
    if isinstance(work, Chain):
        return ordered([loop for loop in chain_loops(work) if loop.strides[OUT]], OUT)
    if isinstance(work, Contraction):
        return ordered(loops_of(work.batch + work.m + work.n), OUT)
    *operands, out = work.strides
    lacking = [(0,) * len(out)] * (OUT - len(operands))
    return tuple(map(Loop, work.extents, zip(*operands, *lacking, out, strict=True)))


def summed_loops(work: AnyWork) -> Loops:
    if isinstance(work, Chain):
        return tuple([loop for loop in chain_loops(work) if not loop.strides[OUT]])
    return loops_of(work.k) if isinstance(work, Contraction) else ()


def dtypes_of(work: AnyWork) -> tuple[DType | None, ...]:
    if isinstance(work, Chain):
        return work.dtypes
    if isinstance(work, Map):
        *operands, out = work.dtypes
        return (*operands, *[None] * (OUT - len(operands)), out)
    return work.lhs_dtype, work.rhs_dtype, work.addend_dtype, work.out_dtype


def sum_bytes_of(work: Contraction) -> int:
    """A sum fills whole registers, and a log sum is two numbers."""
    return max(4, work.accumulator.itemsize) * (2 if work.semiring in LOGS else 1)


def itemsizes_of(work: AnyWork) -> tuple[int, ...]:
    return tuple([0 if dtype is None else dtype.itemsize for dtype in dtypes_of(work)])


def footprint(loops: Iterable[Loop], array: int) -> int:
    """Return how many of the array's elements the loops visit."""
    return count([loop for loop in loops if loop.strides[array]])


def pace(loop: Loop, array: int) -> float:
    return abs(loop.strides[array]) or inf


def least_pace(loops: Iterable[Loop], array: int) -> float:
    return min([pace(loop, array) for loop in loops], default=inf)


def ordered(loops: Iterable[Loop], array: int) -> Loops:
    """Return the loops in the array's order, with those that it lacks last."""
    return tuple(sorted(loops, key=lambda loop: abs(loop.strides[array]) or inf))


def scaled(loop: Loop, factor: int) -> Loop:
    """Return the loop with steps that are `factor` times as long."""
    return Loop(ceil_div(loop.extent, factor), tuple([stride * factor for stride in loop.strides]))


def cut(loop: Loop, length: int, others: Iterable[Loop]) -> tuple[Loop, Loop]:
    """Return a fine part of `length` steps and a coarse part, with a bit field clear of the others'."""
    fine, coarse = Loop(length, loop.strides), scaled(loop, length)
    remainder = loop.extent % length
    if not remainder:
        return fine, coarse
    position = 1 << max([other.guard.bit_length() for other in others], default=0)
    guard = position * ceil_power_of_two(length)
    return (
        fine._replace(remainder=remainder, position=position, guard=guard),
        coarse._replace(edge=guard - remainder * position, guard=guard),
    )


def take(loops: Sequence[Loop], array: int, wanted: int, fit: str = "near") -> tuple[Loops, Loops]:
    """Return the array's fastest loops, with about `wanted` steps in all, and then the rest.

    With a `fit` of "exact" there are just that many, a power of two, unless the array has too few.
    With "near" a loop is cut unevenly only if it is long and has no divisor that is close. With
    "even" no loop is.
    """
    head: list[Loop] = []
    rest = list(ordered(loops, array))
    while rest and rest[0].strides[array] and not rest[0].guard and wanted > 1:
        loop = rest[0]
        if fit == "exact":
            length = loop.extent if wanted % loop.extent == 0 else wanted
        elif loop.extent < 2 * wanted:
            length = loop.extent
        else:
            near = (*range(wanted, 2 * wanted), *range(wanted - 1, wanted // 2, -1))
            length = next((n for n in near if loop.extent % n == 0), wanted if fit == "near" else loop.extent)
        if length == loop.extent:
            head.append(rest.pop(0))
        else:
            fine, rest[0] = cut(loop, length, (*head, *rest))
            head.append(fine)
        wanted //= length
    return tuple(head), tuple(rest)


def interleaved(loops: Sequence[Loop], first: tuple[int, int], second: tuple[int, int]) -> Loops:
    """Return an order that starts with a run of one array and then of another: (array, length) each."""
    head, rest = take(loops, *first)
    more, rest = take(rest, *second)
    return head + more + ordered(rest, first[0])


def leading(loops: Iterable[Loop], length: int) -> Loops:
    """Return the box that the first `length` indices of the loops fill."""
    box = []
    for loop in loops:
        if length <= 1:
            break
        box.append(loop if loop.extent <= length else Loop(length, loop.strides))
        length = ceil_div(length, loop.extent)
    return tuple(box)


def run_length(box: Iterable[Loop], array: int) -> int:
    """Return how many consecutive elements of the array the box covers at a stretch."""
    length = 1
    for stride, extent in sorted([(abs(loop.strides[array]), loop.extent) for loop in box]):
        if stride <= length:
            length += stride * (extent - 1)
    return length


def vector_width(along: Sequence[Loop], others: Iterable[Loop], array: int, limit: int) -> int:
    """Return the longest aligned vector, a divisor of `limit`, in which the array can move `along`."""
    length = 1
    used = 0
    for loop in along:
        if loop.strides[array] != length or loop.edge:
            break
        limit = gcd(limit, length * loop.remainder)
        length *= loop.extent
        used += 1
    return gcd(limit, length, *[loop.strides[array] for loop in (*along[used:], *others)])
