"""Routes that first copy an operand into a better layout or type, or permute the result afterwards.

A copy costs two passes over one array, so it pays only where the product is compute-bound or the
array is the small one.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from math import prod
from typing import NamedTuple, TypeAlias

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.loops import (
    ADDEND,
    LHS,
    OUT,
    RHS,
    VECTOR_BYTES,
    Loop,
    Loops,
    count,
    itemsizes_of,
    least_pace,
    loops_of,
    modes_of,
    ordered,
    round_up,
)
from dotgen.backends.cuda.recipes import NOTHING, SCRATCH, Candidate, Setting, fastest, in_turn, joined
from dotgen.backends.cuda.routes import cublas, route_table, tiled
from dotgen.backends.cuda.routes.rewrites import finishing, with_alignment, without_epilogue
from dotgen.backends.cuda.routes.tile_math import common_half, math_for
from dotgen.core import dtypes
from dotgen.core.dtypes import DType
from dotgen.core.epilogue import PLAIN
from dotgen.core.semirings import MENDED_LOG
from dotgen.lowering.contraction import Contraction, Mode, merged

_BATCH, _M, _N, _K = range(4)
_GROUPS = {LHS: (_M, _K), RHS: (_N, _K), OUT: (_M, _N)}
# Scratch memory beyond this share of the GPU's is likelier to fail than to pay.
_MOST_MEMORY = 0.25

Offers: TypeAlias = Callable[[Contraction, Setting], list[Candidate]]


class Packed(NamedTuple):
    product: Contraction
    copies: dict[int, Contraction]  # for each packed array, the step that fills or empties its scratch
    scratch: tuple[int, ...]


def candidates(work: Contraction, setting: Setting, to_beat: float, preferred: str | None) -> list[Candidate]:
    """Return the candidates that could be faster than `to_beat`, and all those of the preferred route."""
    if work.rhs_dtype is None or not (work.m and work.n and work.k) or work.semiring == MENDED_LOG:
        return []
    properties = setting.properties
    math = math_for(work, properties)
    stored = (work.lhs_dtype, work.rhs_dtype)
    # Integers stay as they are, since converting them on the way costs the kernel nothing.
    items = [item if item.kind not in "biu" else own for item, own in zip(math.items, stored, strict=True)]
    routes: list[tuple[str, Offers, list[DType], float]] = [
        ("permute-tiled", tiled.candidates, items, math.rate)
    ]
    if cublas.takes_sum(work):
        half = common_half(work) if work.accumulator == dtypes.FLOAT32 else None
        in_library = partial(cublas.candidates, whole=work)
        routes.insert(0, ("permute-cublas", in_library, [half or work.accumulator] * 2, 2 * math.rate))
    found = []
    for name, offers, types, rate in routes:
        least = max(
            work.bytes_moved / properties.bandwidth,
            roofline.cycles_to_seconds(properties, work.multiply_adds / rate),
        )
        for arrays, seconds in _subsets(work, setting):
            if name == preferred or roofline.LAUNCH_SECONDS + 1.15 * least + seconds < to_beat:
                packed = _packed(work, arrays, types, pads_k=name == "permute-tiled")
                if sum(packed.scratch) <= _MOST_MEMORY * properties.memory_bytes:
                    found += _chained(name, packed, setting, offers)
                    to_beat = min([to_beat, *[candidate.seconds for candidate in found[-1:]]])
    return found


def _subsets(work: Contraction, setting: Setting) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield each choice of arrays to pack, with the least time that their copies take."""
    extents, sizes = work.sizes, itemsizes_of(work)
    seconds = {
        array: roofline.LAUNCH_SECONDS
        + 2 * sizes[array] * prod([extents[n] for n in (_BATCH, *groups)]) / setting.properties.bandwidth
        for array, groups in _GROUPS.items()
    }
    for number in (1, 2, 3):
        for arrays in combinations(_GROUPS, number):
            yield arrays, sum([seconds[array] for array in arrays])


def _chained(name: str, packed: Packed, setting: Setting, offers: Offers) -> list[Candidate]:
    products = offers(packed.product, with_alignment(setting, *packed.copies))
    if not products:
        return []
    places = {array: SCRATCH + n for n, array in enumerate(packed.copies)}
    parts: list[tuple[Candidate, tuple[int, ...]]] = []
    for array, copy in packed.copies.items():
        if array == OUT:
            arrays, own = (places[OUT], NOTHING, ADDEND, OUT), with_alignment(setting, LHS, RHS)
        else:
            arrays = (array, NOTHING, NOTHING, places[array])
            own = setting._replace(alignment=(setting.alignment[array], *[VECTOR_BYTES] * 3))
        parts.append((fastest(route_table.in_place(copy, own)), arrays))
    taken = tuple([places.get(array, array) for array in (LHS, RHS, ADDEND, OUT)])
    parts.insert(len(parts) - (OUT in places), (fastest(products), taken))
    return [
        joined(
            name,
            [part for part, _ in parts],
            lambda: in_turn([(part.recipe(), arrays) for part, arrays in parts], packed.scratch),
        )
    ]


def _packed(work: Contraction, arrays: tuple[int, ...], types: list[DType], pads_k: bool) -> Packed:
    """Each group follows an array that stays where it is, so that it can merge into one mode."""

    def following(modes: tuple[Mode, ...], *choices: int) -> Loops:
        return ordered(loops_of(modes), next((array for array in choices if array not in arrays), choices[0]))

    groups = [
        following(work.batch, OUT, LHS, RHS),
        following(work.m, LHS, OUT),
        following(work.n, RHS, OUT),
        following(work.k, LHS, RHS),
    ]
    product, copies, scratch = work, {}, []
    for array in arrays:
        keeps_type = (
            work.epilogue == PLAIN
            and work.addend_dtype is None
            and work.out_dtype in (*types, work.accumulator)
        )
        dtype = types[array] if array != OUT else work.out_dtype if keeps_type else work.accumulator
        fast, slow = sorted(_GROUPS[array], key=lambda n: least_pace(groups[n], array))
        # The tiled kernel loads whole vectors of a padded k, but not of a padded m or n.
        if pads_k and slow == _K and count(groups[fast]) * dtype.itemsize % VECTOR_BYTES:
            fast, slow = slow, fast
        modes, step = [], 1
        for n in (fast, slow, _BATCH):
            loops = []
            for extent, strides, *_ in groups[n]:
                own = strides[array]
                modes.append(
                    Mode(extent, step, 0, own, strides[ADDEND])
                    if array == OUT
                    else Mode(extent, own, 0, step)
                )
                kept = (
                    (*strides[:ADDEND], 0, step)
                    if array == OUT
                    else (*strides[:array], step, *strides[array + 1 :])
                )
                loops.append(Loop(extent, kept))
                step *= extent
            groups[n] = tuple(loops)
            step = round_up(step, VECTOR_BYTES // dtype.itemsize)
        scratch.append(step * dtype.itemsize)
        product, copies[array] = _with_copy(product, array, dtype, modes)
    batch, m, n_modes = (merged(modes_of(ordered(group, OUT))) for group in groups[:_K])
    return Packed(
        product._replace(batch=batch, m=m, n=n_modes, k=merged(modes_of(groups[_K]))), copies, tuple(scratch)
    )


def _with_copy(
    work: Contraction, array: int, dtype: DType, modes: list[Mode]
) -> tuple[Contraction, Contraction]:
    """Return the work with scratch memory of this dtype for the array, and the copy."""
    if array == OUT:
        return without_epilogue(work)._replace(out_dtype=dtype), finishing(work, modes)._replace(
            lhs_dtype=dtype
        )
    source, conjugate = (
        (work.lhs_dtype, work.conjugate_lhs) if array == LHS else (work.rhs_dtype, work.conjugate_rhs)
    )
    assert source is not None
    copy = Contraction(
        (), merged(modes), (), (), source, None, dtypes.accumulator_for(dtype), dtype, conjugate_lhs=conjugate
    )
    if array == LHS:
        return work._replace(lhs_dtype=dtype, conjugate_lhs=False), copy
    return work._replace(rhs_dtype=dtype, conjugate_rhs=False), copy
