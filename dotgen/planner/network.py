"""What the planner is asked, and what it answers."""

from collections import Counter
from itertools import chain
from math import prod
from typing import NamedTuple, TypeAlias

Pairs: TypeAlias = tuple[tuple[int, int], ...]


class Network(NamedTuple):
    """Terms over the labels 0 to len(sizes) - 1. No label repeats within a term or in the output."""

    terms: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    sizes: tuple[int, ...]

    def uses(self) -> Counter[int]:
        """Count the terms that have each label, with the output as one more."""
        return Counter(chain(self.output, *self.terms))

    def places(self) -> int:
        """Count the labels of all the terms."""
        return sum(map(len, self.terms))


def is_tree(pairs: Pairs, count: int) -> bool:
    """Return whether the pairs join `count` terms into one."""
    are_made = all(max(pair) < number for number, pair in enumerate(pairs, count))
    return are_made and sorted(chain(*pairs)) == list(range(2 * count - 2))


class Cut(NamedTuple):
    """A label that is taken `chunk` indices at a time. The last chunk may be shorter."""

    label: int
    size: int
    chunk: int

    @property
    def chunks(self) -> int:
        return -(-self.size // self.chunk)


class Order(NamedTuple):
    """Which pairs are contracted, and when. Pair i makes term number len(terms) + i.

    A label that only one term has, and the output lacks, is summed before any pair. A slice is the
    network with one chunk of each cut label.
    """

    pairs: Pairs
    cuts: tuple[Cut, ...] = ()

    @property
    def slices(self) -> int:
        return prod([cut.chunks for cut in self.cuts])
