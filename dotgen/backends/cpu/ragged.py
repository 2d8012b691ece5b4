"""Ragged products on NumPy, one group after another, for where no extension is built."""

from dotgen.backends.cpu import fallback
from dotgen.backends.cpu.host_memory import array_at
from dotgen.backends.interface import Launch
from dotgen.lowering.ragged import Ragged, spans


def bind(ragged: Ragged) -> Launch:
    work = ragged.work
    (batch,), (along,) = work.batch, getattr(work, ragged.axis)
    kept = [mode for mode in work.batch + work.m + work.n if mode.out]
    types = work.lhs_dtype, work.rhs_dtype or work.lhs_dtype, work.out_dtype

    def launch(lhs: int, rhs: int, sizes: int, out: int) -> None:
        array_at(out, [mode.extent for mode in kept], [mode.out for mode in kept], work.out_dtype)[...] = 0
        given = array_at(sizes, [batch.extent], [batch.addend], ragged.sizes_dtype).tolist()
        for group, (begin, end) in enumerate(spans(given, ragged.extent)):
            if begin < end:
                left, right, result = (
                    first + (group * across + begin * down) * dtype.itemsize
                    for first, across, down, dtype in zip(
                        (lhs, rhs, out), batch[1:4], along[1:4], types, strict=True
                    )
                )
                fallback.bind(ragged.group(end - begin))(left, right, 0, result)

    return launch
