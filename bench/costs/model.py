"""The estimate of kernels/cpu/plan/cost.cpp, for many blockings at once, and its file of weights."""

import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]

CYCLES_PER_SECOND = 3.3e9
_HEADER = Path(__file__).parents[2] / "kernels/cpu/plan/weights.h"
_ENTRY = re.compile(r"^ +([\d.e+-]+), +// (k\w+)$", re.MULTILINE)
NAMES = [name for _, name in _ENTRY.findall(_HEADER.read_text())]
# These counts are of traffic that overlaps with the rest.
OVERLAPS = np.arange(len(NAMES)) >= NAMES.index("kStreamedLines")


def read_weights() -> Floats:
    return np.array([float(weight) for weight, _ in _ENTRY.findall(_HEADER.read_text())])


def write_weights(weights: Floats) -> None:
    texts = dict(zip(NAMES, (f"{float(f'{weight:.2g}'):g}," for weight in weights), strict=True))
    width = max(map(len, texts.values()))
    _HEADER.write_text(_ENTRY.sub(lambda m: f"    {texts[m[2]]:{width}}  // {m[2]}", _HEADER.read_text()))


def parts(counts: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the cycles of work, and those of the traffic that overlaps with it."""
    return counts @ (weights * ~OVERLAPS), counts @ (weights * OVERLAPS)


def cycles(counts: Floats, weights: Floats) -> Floats:
    total: Floats = np.hypot(*parts(counts, weights))
    return total
