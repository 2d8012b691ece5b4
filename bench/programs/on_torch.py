"""Programs on torch tensors."""

from itertools import count

import torch

from bench.programs import Einsum, Step


def _weights(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [(torch.randn(shape) / 12).requires_grad_() for shape in shapes]


def attention_training(einsum: Einsum) -> Step:
    """The gradients of an attention layer with talking heads, on 8 sequences of 96 tokens."""
    weights = project, talk, merge = _weights((3, 128, 4, 32), (4, 4), (4, 32, 128))
    x = torch.randn(8, 96, 128)

    def step() -> torch.Tensor:
        q, k, v = einsum("btd,cdhk->cbhtk", x, project)
        scores = einsum("bhqs,hg->bgqs", einsum("bhqk,bhsk->bhqs", q, k), talk).softmax(-1)
        y = einsum("bqhk,hkd->bqd", einsum("bhqs,bhsk->bqhk", scores, v), merge)
        return torch.autograd.grad((y - x).square().mean(), weights)[0]

    return step


def decoding_with_a_growing_cache(einsum: Einsum) -> Step:
    """One token through three layers of latent attention. The cache is longer on every step."""
    query, absorb, release = (w.detach() for w in _weights((384, 6, 32), (6, 32, 64), (6, 64, 384)))
    cache, token, steps = torch.randn(3, 2, 2200, 64), torch.randn(2, 384), count()

    def step() -> torch.Tensor:
        x = token
        for latents in cache[:, :, : 100 + next(steps) % 2000]:
            q = einsum("bhk,hkc->bhc", einsum("bd,dhk->bhk", x, query), absorb)
            scores = (einsum("bhc,bsc->bhs", q, latents) / 8).softmax(-1)
            x = x + einsum("bhc,hcd->bd", einsum("bhs,bsc->bhc", scores, latents), release)
        return x

    return step


def tensor_train_layer(einsum: Einsum) -> Step:
    """The gradients of a dense layer that is stored as three small cores."""
    cores = _weights((8, 8, 12), (12, 8, 8, 12), (12, 8, 8))
    x = torch.randn(128, 8, 8, 8)

    def step() -> torch.Tensor:
        y = einsum("nijk,iar,rjbs,skc->nabc", x, *cores).tanh()
        return torch.autograd.grad(y.square().mean(), cores)[1]

    return step
