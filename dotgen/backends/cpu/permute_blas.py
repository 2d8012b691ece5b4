"""The route that copies some of a step's arrays into matrices, so that BLAS can take it."""

from itertools import accumulate, combinations
from typing import NamedTuple

from dotgen.backends.cpu import blas, host_memory, native
from dotgen.backends.interface import Launch, Route
from dotgen.lowering.contraction import Contraction, Mode, merged, size

_GROUPS_OF = {"lhs": ("m", "k"), "rhs": ("n", "k"), "out": ("m", "n")}
# A larger buffer is kept for reuse only within a loop, so a lone call would pay for its page faults.
_MOST_BYTES = 255 * 2**20


class _Copy(NamedTuple):
    array: str
    route: Route
    nbytes: int


class _Stages(NamedTuple):
    product: Contraction
    copies: tuple[_Copy, ...]


def select(work: Contraction) -> Route | None:
    """Return the route that copies the fewest bytes, if there is one."""
    if not blas.accepts_numbers(work):
        return None
    nbytes = {array: _dense_bytes(work, array) for array in _GROUPS_OF}
    choices = [copied for count in (1, 2, 3) for copied in combinations(_GROUPS_OF, count)]
    for total, copied in sorted((sum(map(nbytes.__getitem__, copied)), copied) for copied in choices):
        if total > _MOST_BYTES:
            break
        product, moves = _with_copies(work, copied)
        if blas.accepts(product):
            copies = tuple(_Copy(array, native.select(move, None), nbytes[array]) for array, move in moves)
            seconds = blas.seconds(product, native.rates(work.accumulator))
            seconds += sum(copy.route.seconds for copy in copies)
            scratch = total + max(copy.route.scratch_bytes for copy in copies)
            return Route("permute-blas", work, seconds, scratch, _Stages(product, copies))
    return None


def bind(route: Route) -> Launch:
    assert isinstance(route.config, _Stages)
    product, copies = route.config
    multiply = blas.bind(product)
    *offsets, total = accumulate([copy.nbytes for copy in copies], initial=0)
    moves = {}
    for (array, move, _), offset in zip(copies, offsets, strict=True):
        assert isinstance(move.work, Contraction)
        moves[array] = native.bind(move.work, move.config), offset

    def launch(lhs: int, rhs: int, addend: int, out: int) -> None:
        scratch = host_memory.allocate(total)
        at = {"lhs": lhs, "rhs": rhs, "out": out}
        for array, (move, offset) in moves.items():
            if array != "out":
                move(at[array], 0, 0, scratch.address + offset)
            at[array] = scratch.address + offset
        multiply(at["lhs"], at["rhs"], 0, at["out"])
        if "out" in moves:
            moves["out"][0](at["out"], 0, 0, out)

    return launch


def _dense_bytes(work: Contraction, array: str) -> int:
    rows, columns = (size(getattr(work, group)) for group in _GROUPS_OF[array])
    nbytes = size(work.batch) * rows * columns * work.accumulator.itemsize
    return nbytes + -nbytes % host_memory.ALIGNMENT


def _with_copies(
    work: Contraction, copied: tuple[str, ...]
) -> tuple[Contraction, list[tuple[str, Contraction]]]:
    """Return the work with dense copies in these arrays' places, and the step that moves each."""
    groups = {"batch": list(work.batch)}
    for group in "mnk":
        # An array that stays where it is sets the order of the group's modes.
        leader = min((array for array in _GROUPS_OF if group in _GROUPS_OF[array]), key=copied.__contains__)
        groups[group] = sorted(getattr(work, group), key=lambda mode: abs(getattr(mode, leader)))

    moves = []
    for array in copied:
        stride, loops = 1, []
        for group in (*_fastest_first(work, array), "batch"):
            for position, mode in enumerate(groups[group]):
                given = getattr(mode, array)
                source, target = (stride, given) if array == "out" else (given, stride)
                loops.append(Mode(mode.extent, source, 0, target))
                groups[group][position] = mode._replace(**{array: stride})
                stride *= mode.extent
        modes = merged(sorted(loops, key=lambda mode: abs(mode.out)))
        moves.append((array, work._replace(batch=(), m=modes, n=(), k=(), rhs_dtype=None)))
    batch, m, n, k = map(merged, groups.values())
    return work._replace(batch=batch, m=m, n=n, k=k), moves


def _fastest_first(work: Contraction, array: str) -> list[str]:
    """Return the array's two groups. BLAS takes either order, so a copy need not transpose them."""

    def least_stride(group: str) -> int:
        return min((abs(getattr(mode, array)) for mode in getattr(work, group)), default=0)

    return sorted(_GROUPS_OF[array], key=least_stride)
