"""The two kinds of work that a backend sees: `Contraction` and `Map`.

Both describe memory by extents and strides alone. Strides count elements and may be negative or
zero. Every address is aligned to its dtype, every byte order is native, and no extent is 0. The
result overlaps no operand and not itself, except that it may be exactly the addend.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple, TypeAlias

from dotgen.core.dtypes import DType
from dotgen.core.epilogue import Epilogue as Epilogue
from dotgen.core.semirings import ORDINARY
from dotgen.core.watch import UNWATCHED


class Mode(NamedTuple):
    """One loop of a contraction. A stride of 0 means that the array lacks this loop."""

    extent: int
    lhs: int
    rhs: int
    out: int
    addend: int = 0


class Contraction(NamedTuple):
    """`out[batch, m, n] = epilogue(sum over k of lhs[batch, m, k] * rhs[batch, n, k])`.

    An m mode has no rhs stride, an n mode no lhs stride, and a k mode no out or addend stride. Any
    group may be empty. Modes of extent 1 are dropped, and neighbours are merged where every array
    allows it. The k modes are sorted by their stride in the larger operand and the others by their
    out stride, fastest first. With no `rhs_dtype` there is no rhs and no n mode: the step is a sum,
    a permutation or a copy, and nothing is multiplied.

    Operands and addend are converted to `accumulator` as they are read (see `converts_on_load`), and
    the accumulator is never a half type. Integers wrap; bool is or-of-ands, and any non-zero byte is
    true. `out_dtype` is the accumulator, or a half type rounded once from float32.

    In a `semiring` of `core/semirings.py` the epilogue is plain, and the addend is one more term of the sum.
    """

    batch: tuple[Mode, ...]
    m: tuple[Mode, ...]
    n: tuple[Mode, ...]
    k: tuple[Mode, ...]
    lhs_dtype: DType
    rhs_dtype: DType | None
    accumulator: DType
    out_dtype: DType
    addend_dtype: DType | None = None
    epilogue: Epilogue = Epilogue()
    conjugate_lhs: bool = False
    conjugate_rhs: bool = False
    precision: str = "highest"  # or "high" or "fast": how far float32 products may be rounded
    is_serial: bool = False  # other workers are busy with other blocks of its chain
    watch: int = UNWATCHED  # see `core/watch.py`; only the CPU is ever asked to
    semiring: str = ORDINARY

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The number of elements in the batch, m, n and k groups."""
        return size(self.batch), size(self.m), size(self.n), size(self.k)

    @property
    def multiply_adds(self) -> int:
        return prod(self.sizes)

    @property
    def bytes_moved(self) -> int:
        """The traffic if each operand is read once and the result is written once."""
        batch, m, n, k = self.sizes
        rhs = 0 if self.rhs_dtype is None else n * k * self.rhs_dtype.itemsize
        return batch * (m * k * self.lhs_dtype.itemsize + rhs + m * n * self.out_dtype.itemsize)


class Map(NamedTuple):
    """An elementwise operation: one of `opset.ufuncs.ARITY`, with halves computed in float32, or

        "astype"   converts its one operand as NumPy's unsafe cast does;
        "advance"  is `offset + clip(start, 0, limit) * stride` in int64, for `parameters` (limit, stride);
        "shifted"  reads its first operand as many elements further on as its second, one int64, says.

    `strides` and `dtypes` have one entry for each operand, then one for the result. The loops are
    sorted by the result's stride, fastest first, and merged as a contraction's are.
    """

    op: str
    extents: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    dtypes: tuple[DType, ...]
    parameters: tuple[int, ...] = ()

    @property
    def bytes_moved(self) -> int:
        return prod(self.extents) * sum(dtype.itemsize for dtype in self.dtypes)


Work: TypeAlias = Contraction | Map


def size(modes: Iterable[Mode]) -> int:
    """Return the number of elements that a group of modes loops over."""
    total = 1
    for mode in modes:
        total *= mode.extent
    return total


def swapped(work: Contraction) -> Contraction:
    """Return the product with lhs and rhs, and so m and n, in each other's places."""

    def turned(modes: Iterable[Mode]) -> tuple[Mode, ...]:
        return tuple([Mode(extent, rhs, lhs, out, addend) for extent, lhs, rhs, out, addend in modes])

    assert work.rhs_dtype is not None
    return work._replace(
        batch=turned(work.batch),
        m=turned(work.n),
        n=turned(work.m),
        k=turned(work.k),
        lhs_dtype=work.rhs_dtype,
        rhs_dtype=work.lhs_dtype,
        conjugate_lhs=work.conjugate_rhs,
        conjugate_rhs=work.conjugate_lhs,
    )


def merged(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    """Return sorted modes with each run that every array steps through evenly made into one."""
    result: list[Mode] = []
    for mode in modes:
        if result:
            extent, lhs, rhs, out, addend = result[-1]
            if mode[1:] == (extent * lhs, extent * rhs, extent * out, extent * addend):
                result[-1] = Mode(extent * mode.extent, lhs, rhs, out, addend)
                continue
        result.append(mode)
    return tuple(result)
