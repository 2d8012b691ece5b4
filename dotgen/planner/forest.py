"""A network part of the way through its contraction."""

from collections.abc import Iterable, Sequence
from math import prod

from dotgen.planner.network import Network, Pairs

# The inner loops read sizes as doubles, and merged labels could pass that range.
MAX_MERGED_SIZE = 2**1000


class Forest:
    """Terms by number, with those that are still to be joined in `live`.

    Labels that no order depends on are left out: those of size 0 or 1, and those that one term
    sums alone. Sizes are Python integers, so they never overflow.
    """

    def __init__(self, network: Network) -> None:
        self.sizes = sizes = network.sizes
        self.output = frozenset(network.output)
        # For each label, the live terms that have it, oldest first.
        self.holders: list[dict[int, None]] = [{} for _ in sizes]
        for number, term in enumerate(network.terms):
            for label in term:
                self.holders[label][number] = None
        idle = {
            label
            for label, holders in enumerate(self.holders)
            if sizes[label] < 2 or (len(holders) < 2 and label not in self.output)
        }
        self.terms = [frozenset(term) - idle for term in network.terms]
        self.elements = [prod([sizes[label] for label in term]) for term in self.terms]
        self.live = dict.fromkeys(range(len(self.terms)))
        self.pairs: list[tuple[int, int]] = []

    def measure(self, first: int, second: int) -> tuple[int, int]:
        """Return the multiply-adds and the result's elements, were these terms joined."""
        shared = summed = 1
        for label in self.terms[first] & self.terms[second]:
            shared *= self.sizes[label]
            if len(self.holders[label]) == 2 and label not in self.output:
                summed *= self.sizes[label]
        multiply_adds = self.elements[first] * self.elements[second] // shared
        return multiply_adds, multiply_adds // summed

    def join(self, first: int, second: int) -> int:
        """Contract two live terms, and return the number of their product."""
        number = len(self.terms)
        kept = []
        elements = 1
        for label in self.terms[first] | self.terms[second]:
            holders = self.holders[label]
            holders.pop(first, None)
            holders.pop(second, None)
            if holders or label in self.output:
                holders[number] = None
                kept.append(label)
                elements *= self.sizes[label]
        del self.live[first], self.live[second]
        self.live[number] = None
        self.terms.append(frozenset(kept))
        self.elements.append(elements)
        self.pairs.append((first, second))
        return number

    def part(self, members: Sequence[int]) -> Network:
        """Return the network of some live terms. Labels with the same holders become one."""
        inside: dict[int, list[int]] = {}
        for position, member in enumerate(members):
            for label in sorted(self.terms[member]):
                inside.setdefault(label, []).append(position)
        groups: dict[tuple[bool, tuple[int, ...]], int] = {}
        for label, positions in inside.items():
            key = label in self.output or len(self.holders[label]) > len(positions), tuple(positions)
            groups[key] = min(groups.get(key, 1) * self.sizes[label], MAX_MERGED_SIZE)
        terms: list[list[int]] = [[] for _ in members]
        for label, (_, holders) in enumerate(groups):
            for position in holders:
                terms[position].append(label)
        output = tuple(label for label, (kept, _) in enumerate(groups) if kept)
        return Network(tuple(map(tuple, terms)), output, tuple(groups.values()))

    def graft(self, members: Iterable[int], pairs: Pairs) -> int:
        """Join `members` by an order of their `part`, and return the number of the product."""
        numbers = list(members)
        for first, second in pairs:
            numbers.append(self.join(numbers[first], numbers[second]))
        return numbers[-1]

    def completed(self, pairs: Pairs) -> Pairs:
        """Return the joins so far, and then an order of the `part` of all the live terms."""
        numbers = [*self.live, *range(len(self.terms), len(self.terms) + len(pairs))]
        return (*self.pairs, *[(numbers[first], numbers[second]) for first, second in pairs])
