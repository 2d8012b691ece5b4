"""What the planner is asked, and what it answers."""

from typing import NamedTuple, TypeAlias

Pairs: TypeAlias = tuple[tuple[int, int], ...]


class Network(NamedTuple):
    """Terms over the labels 0 to len(sizes) - 1. No label repeats within a term or in the output."""

    terms: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    sizes: tuple[int, ...]


class Order(NamedTuple):
    """Which pairs are contracted, and when. Pair i makes term number len(terms) + i.

    A label that only one term has, and the output lacks, is summed before any pair.
    """

    pairs: Pairs
