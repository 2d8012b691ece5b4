"""Pack a launch's one argument, as `Arguments` in kernels/cuda/arguments.cuh lays it out."""

import struct
from typing import NamedTuple

import numpy as np

from dotgen.backends.cuda.device import UnusableError
from dotgen.backends.cuda.loops import ARRAYS, NO_LOOP, OUT, Loop, Loops, count, dtypes_of
from dotgen.backends.cuda.recipes import Call, Grid
from dotgen.core import activations, dtypes
from dotgen.core.dtypes import DType
from dotgen.lowering.contraction import Map, Work

# The four addresses come first, and change with every launch. The rest is packed once.
ADDRESSES = struct.Struct("<4Q")

_VALUES = 8
_GROUPS = 5
_MODE_WORDS = 9
_SCALAR_BYTES = 16
_FEW_MODES = 12
# With these the argument stays within the 4,096 bytes that a kernel may take.
_MANY_MODES = {32: 96, 64: 45}
_NO_DTYPE = len(dtypes.CODES)


class Format(NamedTuple):
    index_bits: int
    mode_capacity: int


def format_of(call: Call) -> Format:
    """Return the smallest format that holds the call."""
    groups = call.grid.groups
    spans = [sum([(x.extent - 1) * abs(x.strides[n]) for group in groups for x in group]) for n in ARRAYS]
    # Indices may overshoot a group by a few blocks, and must still leave the top bit clear.
    narrow = max(*spans, spans[OUT] + call.grid.reach) < 2**31 and max(map(count, groups)) < 2**31 - 2**26
    bits = 32 if narrow else 64
    pooled = sum([len(group) - 1 for group in groups if group])
    if pooled > _MANY_MODES[bits]:
        raise UnusableError(f"the step has more than {_MANY_MODES[bits]} modes that cannot be merged")
    return Format(bits, _FEW_MODES if pooled <= _FEW_MODES else _MANY_MODES[bits])


def pack(call: Call, form: Format) -> bytes:
    """Return all of the argument that follows the addresses."""
    scalars, flags = _epilogue(call.work)
    codes = [_NO_DTYPE if dtype is None else dtypes.CODES[dtype] for dtype in dtypes_of(call.work)]
    words = [*flags, *codes, *_grid_words(call.grid, form)]
    mask = 2**form.index_bits - 1
    packed = struct.pack(f"<{len(words)}{'I' if form.index_bits == 32 else 'Q'}", *[w & mask for w in words])
    return scalars + packed + bytes(-len(packed) % 8)


def _grid_words(grid: Grid, form: Format) -> list[int]:
    words = [*grid.values, *[0] * (_VALUES - len(grid.values))]
    pool: list[Loop] = []
    groups: list[Loops] = [*grid.groups, *[()] * (_GROUPS - len(grid.groups))]
    for group in groups:
        *inner, slowest = group or (NO_LOOP,)
        guard = 0
        for loop in group:
            guard |= loop.guard
        words += [count(group), guard, len(pool), len(pool) + len(inner), *_mode_words(slowest, form)]
        pool += inner
    for loop in pool:
        words += _mode_words(loop, form)
    return words + [0] * (_MODE_WORDS * (form.mode_capacity - len(pool)))


def _mode_words(loop: Loop, form: Format) -> tuple[int, ...]:
    """The division by a multiplication is Granlund and Montgomery's (1994, figure 4.1)."""
    shift = (loop.extent - 1).bit_length()
    magic = ((2**shift - loop.extent) << form.index_bits) // loop.extent + 1
    return loop.extent, magic, shift, *loop.strides, loop.position, loop.edge


def _epilogue(work: Work) -> tuple[bytes, tuple[int, ...]]:
    if isinstance(work, Map):
        parameters = b"".join([_scalar(value, dtypes.INT64) for value in work.parameters])
        return parameters.ljust(4 * _SCALAR_BYTES, b"\0"), (0, 0, 0, 0)
    alpha, beta, activation = work.epilogue
    values = (alpha, beta, *((0, 0) if activation is None else activation[1:]))
    code = 0 if activation is None else activations.CODES[activation.name]
    flags = (alpha != 1, beta != 1, code, work.conjugate_lhs + 2 * work.conjugate_rhs)
    return b"".join([_scalar(value, work.accumulator) for value in values]), flags


def _scalar(value: complex, accumulator: DType) -> bytes:
    if accumulator.kind in "biu":
        return (int(value.real) % 2**64).to_bytes(_SCALAR_BYTES, "little")
    with np.errstate(over="ignore"):
        number = np.array(value if accumulator.kind == "c" else value.real, accumulator)
    return number.tobytes().ljust(_SCALAR_BYTES, b"\0")
