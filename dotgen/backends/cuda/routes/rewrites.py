"""Steps that compute the same as a given one, in a form that suits a route."""

from collections.abc import Iterable
from typing import NamedTuple

from dotgen.backends.cuda.loops import ADDEND, OUT, VECTOR_BYTES, round_up
from dotgen.backends.cuda.recipes import Setting
from dotgen.core import dtypes
from dotgen.core.epilogue import PLAIN
from dotgen.core.semirings import ORDINARY
from dotgen.core.strides import dense_strides
from dotgen.lowering import contraction
from dotgen.lowering.contraction import Contraction, Mode, merged
from dotgen.lowering.fused import Chain, ChainLoop

_RAW = {dtype.itemsize: dtype for dtype in (dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64)}


def with_alignment(setting: Setting, *arrays: int) -> Setting:
    """Return the setting of a stage that has scratch memory, or nothing, in these arrays' places."""
    alignment = [VECTOR_BYTES if n in arrays else own for n, own in enumerate(setting.alignment)]
    return setting._replace(alignment=tuple(alignment))


def swapped(work: Contraction, setting: Setting) -> tuple[Contraction, Setting]:
    """Return the product with lhs and rhs in each other's places."""
    lhs, rhs, *rest = setting.alignment
    return contraction.swapped(work), setting._replace(alignment=(rhs, lhs, *rest))


def swapped_chain(chain: Chain, setting: Setting) -> tuple[Chain, Setting]:
    """Return the same for a chain's first step."""
    first, setting = swapped(chain.steps[0], setting)
    loops = []
    for extent, (group, *groups), ((lhs, rhs, *rest), *strides) in chain.loops:
        turned = {"m": "n", "n": "m"}.get(group, group)
        loops.append(ChainLoop(extent, (turned, *groups), ((rhs, lhs, *rest), *strides)))
    return Chain((first, *chain.steps[1:]), tuple(loops)), setting


def as_raw_copy(work: Contraction) -> Contraction:
    """Return a plain permutation as one of unsigned integers, so that dtypes of one size share a kernel."""
    # A bool is not copied as it is: any byte but 0 becomes 1.
    raw = None if work.out_dtype == dtypes.BOOL else _RAW.get(work.out_dtype.itemsize)
    moves_only = not (work.k or work.rhs_dtype or work.addend_dtype or work.conjugate_lhs or work.semiring)
    if raw is None or not moves_only or work.epilogue != PLAIN or work.lhs_dtype != work.out_dtype:
        return work
    return work._replace(lhs_dtype=raw, accumulator=raw, out_dtype=raw)


def finishing(work: Contraction, modes: Iterable[Mode], k: tuple[Mode, ...] = ()) -> Contraction:
    """Return the step that takes the work's sums from scratch memory, as its lhs, through the epilogue."""
    in_order = merged(sorted(modes, key=lambda mode: abs(mode.out)))
    return Contraction(
        (),
        in_order,
        (),
        k,
        work.accumulator,
        None,
        work.accumulator,
        work.out_dtype,
        work.addend_dtype,
        work.epilogue,
        semiring=work.semiring if k or work.addend_dtype is not None else ORDINARY,
    )


def without_epilogue(work: Contraction) -> Contraction:
    return work._replace(out_dtype=work.accumulator, addend_dtype=None, epilogue=PLAIN)


class SplitSum(NamedTuple):
    """A sum in two passes: each split's sums go densely to scratch memory, and are then added up."""

    work: Contraction
    partial: Contraction  # writes one split
    kept: tuple[Mode, ...]  # with the strides in a split as lhs
    stride: int  # from one split to the next

    def final(self, splits: int) -> Contraction:
        return finishing(self.work, self.kept, (Mode(splits, self.stride, 0, 0),))


def split_of(work: Contraction) -> SplitSum:
    dense: dict[Mode, int] = {}
    step = 1
    for mode in sorted(work.batch + work.m + work.n, key=lambda mode: abs(mode.out)):
        dense[mode] = step
        step *= mode.extent
    batch, m, n = (
        tuple([mode._replace(out=dense[mode], addend=0) for mode in group])
        for group in (work.batch, work.m, work.n)
    )
    kept = tuple([mode._replace(lhs=own, rhs=0) for mode, own in dense.items()])
    return SplitSum(
        work, without_epilogue(work)._replace(batch=batch, m=m, n=n), kept, round_up(step, VECTOR_BYTES)
    )


def split_chain(chain: Chain) -> tuple[Chain, SplitSum]:
    """Return the chain that writes one split of its last step, and that step's two passes."""
    kept = sorted([(abs(x.strides[-1][OUT]), n) for n, x in enumerate(chain.loops) if x.is_kept(-1)])
    dense = dense_strides([loop.extent for loop in chain.loops], [n for _, n in kept])
    loops = [
        loop._replace(strides=(*loop.strides[:-1], (*loop.strides[-1][:ADDEND], 0, stride)))
        for loop, stride in zip(chain.loops, dense, strict=True)
    ]
    steps = (*chain.steps[:-1], without_epilogue(chain.steps[-1]))
    return Chain(steps, tuple(loops)), split_of(chain.work(len(steps) - 1))
