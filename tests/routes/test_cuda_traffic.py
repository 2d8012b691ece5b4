"""Bank conflicts and sectors, as the emulator counts them for each request of a warp."""

import numpy as np
import pytest

from tests import emulator
from tests.gpu.steps import contraction, kernels_of, launch, operands_of, placed, route_of
from tests.routes.test_cuda_routes import SMALL_H100, TRANSPOSES


def counts_of(name, spec, sizes, dtype, where=lambda recipe: True, **fields):
    space = emulator.space_for(SMALL_H100)
    operands = [placed(x) for x in operands_of(spec, sizes, dtype)]
    out = placed(np.zeros([sizes[label] for label in spec.split("->")[1]], dtype))
    work = contraction(spec, sizes, [dtype] * (len(operands) + 1), **fields)
    route = route_of(space.backend, work, name, where)
    space.backend.bind(route)  # the first-use check is not counted
    # An array that is a small part of the step, such as a matrix's vector, is reread from the caches.
    nbytes = [x.array.nbytes for x in (*operands, out)]
    with space.device.counting(least_bytes=max(nbytes) // 8) as counts:
        counts.needed_bytes = sum(n for n in nbytes if n >= max(nbytes) // 8)
        launch(space.backend, route, *[*operands, None][:2], None, out)
    return counts, kernels_of(route.config.recipe)[0]


@pytest.mark.parametrize("spec", TRANSPOSES)
@pytest.mark.parametrize(
    ("dtype", "precision"),
    [
        *[(dtype, "highest") for dtype in ("int8", "float16", "float32", "float64", "complex128")],
        ("float32", "fast"),
    ],
)
def test_tiled_main_loop_has_no_bank_conflicts(spec, dtype, precision):
    """What a longer sum adds to the counts is the main loop alone."""

    def square(recipe):
        kernel, *more = kernels_of(recipe)
        return not more and kernel.m.rows >= kernel.n.rows >= (128 if dtype == "int8" else 64)

    sizes = {"i": 128, "j": 128, "k": 256}
    short, kernel = counts_of("tiled", spec, sizes, dtype, square, precision=precision)

    def same(recipe):
        return kernels_of(recipe) == [kernel]

    long, _ = counts_of("tiled", spec, sizes | {"k": 384}, dtype, same, precision=precision)
    assert long.passes - short.passes == long.least_passes - short.least_passes > 0


MEMORY_BOUND = [
    ("tiny", "nik,nkj->nij", {"n": 2048, "i": 3, "j": 3, "k": 3}, "float64"),
    ("tiny", "nik,nk->ni", {"n": 4096, "i": 4, "k": 4}, "float32"),
    ("tiny", "nk,jk->nj", {"n": 16384, "j": 3, "k": 3}, "float32"),
    ("skinny", "ik,jk->ij", {"i": 1024, "j": 4, "k": 128}, "float32"),
    ("skinny", "ki,kj->ji", {"i": 1024, "j": 24, "k": 32}, "float32"),
    ("skinny", "akbe,kj->ejba", {"a": 32, "b": 2, "e": 32, "j": 16, "k": 16}, "float32"),
    ("reduction", "ik,k->i", {"i": 64, "k": 1024}, "float16"),
    ("reduction", "ik,ik->i", {"i": 1024, "k": 32}, "float64"),
    ("reduction", "ki->i", {"i": 256, "k": 256}, "float32"),
    ("reduction", "ij,ji->", {"i": 128, "j": 256}, "float32"),
    ("outer", "ni,n->ni", {"n": 2048, "i": 24}, "float64"),
    ("outer", "ij,ji->ij", {"i": 128, "j": 256}, "float32"),
    ("permute", "ij->ji", {"i": 256, "j": 256}, "int8"),
    ("permute", "ijk->kji", {"i": 64, "j": 5, "k": 96}, "float32"),
    ("permute", "ic->ci", {"i": 16384, "c": 3}, "float32"),
]


@pytest.mark.parametrize(("name", "spec", "sizes", "dtype"), MEMORY_BOUND)
def test_memory_bound_kernels_touch_few_sectors_beyond_their_bytes(name, spec, sizes, dtype):
    counts, _ = counts_of(name, spec, sizes, dtype)
    assert 1 <= 32 * (counts.load_sectors + counts.store_sectors) / counts.needed_bytes <= 1.1


def test_the_counts_show_a_kernel_that_does_not_coalesce():
    counts, _ = counts_of("general", "ij->ji", {"i": 64, "j": 64}, "float32")
    assert (32 * counts.load_sectors, 32 * counts.store_sectors) == (
        8 * counts.load_bytes,
        counts.store_bytes,
    )
