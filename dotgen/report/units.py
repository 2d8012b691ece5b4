"""Quantities as short text, however large they are."""

from math import inf, log10


def number(value: float) -> str:
    if value < 10**6:
        return f"{round(value):,}"
    if value > 10**300:
        return f"1e{log10(value):.0f}"
    return f"{value:.2e}".replace("e+0", "e").replace("e+", "e")


def counted(count: int, noun: str) -> str:
    return f"{number(count)} {noun}{'s' * (count != 1)}"


def size(nbytes: int) -> str:
    power = max(0, nbytes.bit_length() - 1) // 10
    if not 0 < power <= 6:
        return f"{number(nbytes)} B"
    return f"{_short(nbytes / 1024**power)} {'KMGTPE'[power - 1]}iB"


def duration(seconds: float) -> str:
    if seconds == inf:
        return "forever"
    for unit, length in ("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{_short(seconds / length)} {unit}"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{_short(seconds * scale)} {unit}"


def _short(value: float) -> str:
    return f"{value:.1f}" if value < 10 else number(value)
