"""The shape of the boxes that the boxed kernel works in, and their layout in shared memory."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, product

from dotgen.backends.cuda.loops import LHS, OUT, RHS, Loop, Loops, ceil_div, count, cut, round_up

_BANKS, _BANK_BYTES = 32, 4
_MOST_PADDING = 1.5


def _order(loops: Loops, array: int) -> list[int]:
    """Return the positions of the loops that the array has, fastest first."""
    own = [n for n, loop in enumerate(loops) if loop.strides[array]]
    return sorted(own, key=lambda n: abs(loops[n].strides[array]))


def box_of(
    kept: Loops, summed: Loops, sizes: Sequence[int], results: int, nbytes: int
) -> tuple[Loops, Loops]:
    """Cut the kept loops into a box and the loops over boxes, with at most so many results and bytes.

    The box grows by doubling the mode that lengthens the shortest run among the three arrays.
    """
    loops = kept + summed
    lengths = [1] * len(kept) + [loop.extent for loop in summed]
    orders = {array: _order(loops, array) for array in (OUT, LHS, RHS) if sizes[array]}

    def elements(array: int) -> int:
        total = 1
        for n in orders.get(array, ()):
            total *= lengths[n]
        return total

    def shortest_runs() -> list[tuple[int, int]]:
        found = []
        for array, order in orders.items():
            run = sizes[array]
            for n in order:
                run *= lengths[n]
                if lengths[n] < loops[n].extent:
                    found.append((run, n))
                    break
        return sorted(found)

    def grow(n: int) -> bool:
        before, lengths[n] = lengths[n], min(2 * lengths[n], loops[n].extent)
        if elements(OUT) <= results and elements(LHS) * sizes[LHS] + elements(RHS) * sizes[RHS] <= nbytes:
            return True
        lengths[n] = before
        return False

    while any(grow(n) for _, n in shortest_runs()):
        pass

    box: list[Loop] = []
    boxes: list[Loop] = []
    for loop, length in zip(kept, lengths, strict=False):
        if length == 1:
            boxes.append(loop)
        elif length == loop.extent:
            box.append(loop)
        else:
            # As many boxes, but more alike, and still whole sectors.
            even = round_up(
                ceil_div(loop.extent, ceil_div(loop.extent, length)), 32 // min(filter(None, sizes))
            )
            fine, coarse = cut(loop, min(length, even), boxes)
            box.append(fine)
            boxes.append(coarse)
    return tuple(box), tuple(boxes)


def shared_strides(box: Loops, kept: int, array: int, itemsize: int, width: int) -> tuple[list[int], int]:
    """Return the bytes that each loop of the box steps in the array's copy, and the copy's size.

    The copy is in the array's order. It is padded between modes where that spreads a warp's reads,
    which follow the first `kept` loops, over more banks.
    """
    order = _order(box, array)
    padding = max(width * itemsize, _BANK_BYTES)
    lanes = [steps[::-1] for steps in islice(product(*[range(x.extent) for x in box[:kept][::-1]]), 32)]

    def layout(padded: set[int]) -> tuple[list[int], int]:
        strides, step = [0] * len(box), itemsize
        for n in order:
            strides[n] = step = step + padding * (n in padded)
            step *= box[n].extent
        return strides, step

    def passes(strides: list[int]) -> int:
        words = {
            sum([i * stride for i, stride in zip(lane, strides, strict=False)]) // _BANK_BYTES
            for lane in lanes
        }
        return max(Counter([word % _BANKS for word in words]).values())

    padded: set[int] = set()
    best = layout(padded)
    least = passes(best[0])
    for n in order[1:]:
        other = layout(padded | {n})
        small = other[1] <= _MOST_PADDING * count([box[n] for n in order]) * itemsize
        if small and best[0][n] % padding == 0 and (found := passes(other[0])) < least:
            padded, best, least = padded | {n}, other, found
    return best
