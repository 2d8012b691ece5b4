"""The order in which a tile takes the rows of m or n, when the operand and the result disagree on it."""

from dotgen.backends.cuda.loops import OUT, Loops, count, ordered, take

_LINE_BYTES = 128
_BURST_BYTES = 512


def row_order(
    loops: Loops, array: int, rows: int, other_rows: int, k: int, sizes: tuple[int, ...]
) -> tuple[Loops, int]:
    """Return the loops in order, and the lead: how many of the first rows follow the operand.

    A tile then covers a patch, with runs of `lead` in the operand and of `rows / lead` in the result.
    """
    by_result, by_operand = ordered(loops, OUT), ordered(loops, array)
    if by_result == by_operand:
        return by_result, 1
    if by_result[0] == by_operand[0]:
        head, rest = (
            take(loops, OUT, rows, "even") if by_result[0].extent < 8 else (by_result[:1], by_result[1:])
        )
        return head + _near_both(rest, array, sizes[array] * count(head)), 1

    def cost(lead: int, padding: float) -> float:
        """Short runs slow the share of the traffic that they are in, and a narrow tile is all traffic."""
        reading = k * 16 / min(lead * sizes[array], _LINE_BYTES)
        writing = other_rows * 16 / min(rows // lead * sizes[OUT], _LINE_BYTES)
        weight = min(1, 32 / other_rows)
        return (1 + (padding - 1) * (1 - weight / 2)) * (1 + weight * (reading + writing) / (k + other_rows))

    options = [(cost(1, 1), 1, (), by_result), (cost(rows, 1), 1, by_operand, ())]
    for lead in (2, 4, 8, 16, 32):
        head, rest = take(loops, array, lead, "exact")
        if rows % lead == 0 and lead < rows and count(head) == lead:
            options.append((cost(lead, count(head + rest) / count(loops)), lead, head, rest))
    _, lead, head, rest = min(options, key=lambda option: option[0])
    run, rest = take(rest, OUT, 2 * rows // lead, "even")
    return head + run + _near_both(rest, array, sizes[array] * lead), lead


def _near_both(loops: Loops, array: int, run_bytes: int) -> Loops:
    """Order the loops beyond a tile so that the next few blocks take the rest of the operand's bursts."""
    by_operand = ordered(loops, array)
    if by_operand and by_operand[0].guard:
        return by_operand[:1] + ordered(by_operand[1:], OUT)
    head, rest = take(loops, array, _BURST_BYTES // run_bytes, "even")
    return head + ordered(rest, OUT)
