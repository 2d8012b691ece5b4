"""All the fast routes that read and write a step's arrays where they lie."""

from dotgen.backends.cuda.recipes import Candidate, Setting
from dotgen.backends.cuda.routes import boxed, cublas, reduction, stream, tiled
from dotgen.backends.cuda.routes.rewrites import as_raw_copy
from dotgen.lowering.contraction import Contraction


def candidates(work: Contraction, setting: Setting) -> list[Candidate]:
    work = as_raw_copy(work)
    routes = (stream, boxed, reduction, tiled, cublas)
    return [candidate for route in routes for candidate in route.candidates(work, setting)]
