"""Networks whose labels join many operands, as specs and shapes."""

from collections.abc import Sequence
from itertools import product
from random import Random

from opt_einsum import get_symbol

Problem = tuple[str, list[tuple[int, ...]]]


def _summed(factors: Sequence[Sequence[int]], sizes: Sequence[int]) -> Problem:
    spec = ",".join("".join(map(get_symbol, factor)) for factor in factors) + "->"
    return spec, [tuple(sizes[variable] for variable in factor) for factor in factors]


def boltzmann_machine(visible: int, hidden: int) -> Problem:
    """Return the partition function of a restricted machine, with a factor for each of its weights."""
    return _summed(list(product(range(visible), range(visible, visible + hidden))), [2] * (visible + hidden))


def bayesian_network(variables: int, reach: int) -> Problem:
    """Return a table for each variable of two to four states, given three of the `reach` before it."""
    random = Random(0)
    sizes = [random.randint(2, 4) for _ in range(variables)]
    factors = [(*random.sample(range(max(0, n - reach), n), min(n, 3)), n) for n in range(variables)]
    random.shuffle(factors)
    return _summed(factors, sizes)


MODELS = {"bayesian_300": bayesian_network(300, 20), "boltzmann_18x30": boltzmann_machine(18, 30)}
