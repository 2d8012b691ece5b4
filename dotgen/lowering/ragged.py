"""A product whose rows, or whose terms, fall into groups. The groups' sizes are read when it runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dotgen.core.dtypes import DType
from dotgen.lowering.contraction import Contraction


class Ragged(NamedTuple):
    """`work` has one mode in each group, of any extent from 1, and no epilogue. Its result is in C order.

    The batch mode counts the groups, and step g of it takes only the next `sizes[g]` steps of the ragged
    mode. A size counts as at least 0, and at most what is left. Results that no term reaches are zero.
    A launch takes the sizes in the addend's place, and their stride is the batch mode's `addend`.
    """

    work: Contraction
    axis: str  # the ragged mode: "m" or "k", or "n" once a backend has swapped the operands
    sizes_dtype: DType

    @property
    def extent(self) -> int:
        return int(getattr(self.work, self.axis)[0].extent)

    def group(self, size: int) -> Contraction:
        """Return the ordinary product of a group with this many steps, 1 or more."""
        work = self.work
        modes = {"m": work.m[0], "n": work.n[0], "k": work.k[0]}
        modes[self.axis] = modes[self.axis]._replace(extent=size)
        m, n, k = ((mode,) * (mode.extent > 1) for mode in modes.values())
        return work._replace(batch=(), m=m, n=n, k=k)


def spans(sizes: Iterable[int], extent: int) -> Iterator[tuple[int, int]]:
    """Yield where each group begins and ends."""
    end = 0
    for size in sizes:
        begin, end = end, min(end + max(size, 0), extent)
        yield begin, end
