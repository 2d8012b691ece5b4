"""The routes, by the names that `DOTGEN_ROUTE` takes."""

from dotgen.backends.cuda.recipes import Candidate, Setting
from dotgen.backends.cuda.routes import boxed, cublas, reduction, stream, tiled
from dotgen.backends.cuda.routes.rewrites import as_raw_copy
from dotgen.core.semirings import MENDED_LOG
from dotgen.lowering.contraction import Contraction

# The fast routes that read and write a step's arrays where they lie. The first of two equal offers wins.
_IN_PLACE = {
    stream: ("outer", "permute"),
    boxed: ("tiny", "outer", "permute"),
    reduction: ("reduction",),
    tiled: ("tiled", "skinny"),
    cublas: ("cublas",),
}
CHAIN_ROUTES = ("chain", "weighted")
_OTHERS = ("permute-tiled", "permute-cublas", "map", *CHAIN_ROUTES)
ROUTE_NAMES = ("general", *dict.fromkeys([name for names in _IN_PLACE.values() for name in names]), *_OTHERS)


def in_place(work: Contraction, setting: Setting) -> list[Candidate]:
    # Only the tiled and general kernels leave out the sums that are not needed.
    if work.semiring == MENDED_LOG:
        return tiled.candidates(work, setting)
    work = as_raw_copy(work)
    return [candidate for route in _IN_PLACE for candidate in route.candidates(work, setting)]
