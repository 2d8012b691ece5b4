"""Arithmetic on strides, in whichever unit they come."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, product
from math import prod


def dense_strides(shape: Sequence[int], fastest_first: Iterable[int]) -> tuple[int, ...]:
    """Return the strides of a gapless array whose axes nest in the given order."""
    strides, step = [0] * len(shape), 1
    for axis in fastest_first:
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return dense_strides(shape, range(len(shape) - 1, -1, -1))


def f_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return dense_strides(shape, range(len(shape)))


def in_bytes(strides: Iterable[int], itemsize: int) -> tuple[int, ...]:
    return tuple([stride * itemsize for stride in strides])


def same_layout(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Return whether two sets of strides address every element alike."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second, strict=True))


def reshaped_strides(
    shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...] | None:
    """Return the strides that read an array in C order as `new_shape`, or None if that takes a copy."""
    if 0 in shape:
        return c_strides(new_shape)
    axes = [(extent, stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    result, left, step = [], 1, 1  # `left` is what remains of the run of axes that is being split
    for extent in reversed(new_shape):
        if left == 1 and extent > 1:
            left, step = axes.pop()
        while left % extent:
            outer, stride = axes.pop()
            if stride != left * step:
                return None
            left *= outer
        result.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(result))


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """Return the lowest and highest offset of an element from the first one, in a non-empty array."""
    low = high = 0
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Return whether two elements share an offset. A large array with interleaved axes counts as so."""
    loops = sorted((abs(stride), extent) for extent, stride in zip(shape, strides, strict=True) if extent > 1)
    covered = accumulate(((extent - 1) * stride for stride, extent in loops), initial=0)
    if 0 in shape or all(stride > faster for (stride, _), faster in zip(loops, covered, strict=False)):
        return False
    if prod(shape) > 2**16:
        return True
    return len(
        set(map(sum, product(*([n * stride for n in range(extent)] for stride, extent in loops))))
    ) < prod(shape)


def diagonal_steps(targets: Sequence[int]) -> tuple[list[tuple[int, int]], list[int]]:
    """Return the pairs of axes to take diagonals of, then the permutation, that send axis i to `targets[i]`.

    Each diagonal goes last, as in NumPy and torch.
    """
    axes, pairs = list(targets), []
    for target in targets:
        while axes.count(target) > 1:
            first = axes.index(target)
            second = axes.index(target, first + 1)
            pairs.append((first, second))
            axes = [*axes[:first], *axes[first + 1 : second], *axes[second + 1 :], target]
    return pairs, sorted(range(len(axes)), key=axes.__getitem__)
