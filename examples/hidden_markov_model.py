"""A hidden Markov model: the likelihood, the marginals and the best path, from one spec. It needs torch."""

from timeit import repeat

import numpy as np
import torch

import dotgen

SEQUENCES, STEPS, STATES = 64, 20, 96
rng = np.random.default_rng(0)
moves = np.log(rng.dirichlet([1] * STATES, STATES))  # from a state, to a state
emissions = rng.normal(-3, 2, (STEPS, SEQUENCES, STATES))  # each observation's log-probability in each state
terms = [f"sequence s{t}" for t in range(STEPS)] + [f"s{t} s{t + 1}" for t in range(STEPS - 1)]
SPEC = ", ".join(terms) + " -> sequence"


def with_dotgen():
    def contracted(semiring):
        seen = torch.tensor(emissions, requires_grad=True)
        total = dotgen.einsum(*seen, *[torch.tensor(moves)] * (STEPS - 1), SPEC, semiring=semiring)
        return total.detach().numpy(), torch.autograd.grad(total.sum(), seen)[0].numpy()

    likelihoods, marginals = contracted("log")
    _, marks = contracted("max-plus")
    return likelihoods, marginals, marks.argmax(2)


def with_numpy():
    def passes(total):
        forward, backward = [emissions[0]], [np.zeros((SEQUENCES, STATES))]
        for ahead, behind in zip(emissions[1:], emissions[:0:-1], strict=True):
            forward.append(total(forward[-1][:, :, None] + moves, 1) + ahead)
            backward.insert(0, total(moves + (behind + backward[0])[:, None], 2))
        return np.add(forward, backward)

    joint = passes(lambda x, axis: x.max(axis) + np.log(np.exp(x - x.max(axis, keepdims=True)).sum(axis)))
    likelihoods = np.logaddexp.reduce(joint[0], 1)
    return likelihoods, np.exp(joint - likelihoods[:, None]), passes(np.max).argmax(2)


for ours, theirs in zip(with_dotgen(), with_numpy(), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
for name, run in {"dotgen": with_dotgen, "NumPy": with_numpy}.items():
    print(f"{name:6} {1e3 * min(repeat(run, number=1, repeat=2)):7.1f} ms")
