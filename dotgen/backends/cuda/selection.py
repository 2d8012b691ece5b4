"""Which route takes a step."""

from dotgen.backends.cuda.loops import dtypes_of
from dotgen.backends.cuda.recipes import Candidate, Setting
from dotgen.backends.cuda.roofline import LAUNCH_SECONDS
from dotgen.backends.cuda.routes import general, packing, stream, unpacked
from dotgen.lowering.contraction import Contraction, Map, Work

ROUTE_NAMES = (
    "general",
    "tiled",
    "skinny",
    "tiny",
    "reduction",
    "outer",
    "permute",
    "permute-tiled",
    "cublas",
    "permute-cublas",
    "map",
)

# No kernel can save much on so little work, and the general one is the likeliest to be compiled already.
_TRIVIAL_MULTIPLY_ADDS = 1024
_TRIVIAL_SECONDS = 2 * LAUNCH_SECONDS


def choose(work: Work, setting: Setting, forced: str | None) -> Candidate:
    if forced is None and isinstance(work, Contraction) and work.multiply_adds <= _TRIVIAL_MULTIPLY_ADDS:
        plain = general.candidate(work, setting)
        if plain.seconds < _TRIVIAL_SECONDS:
            return plain
    return ranked(work, setting, forced)[0]


def ranked(work: Work, setting: Setting, preferred: str | None = None) -> list[Candidate]:
    """Return every candidate: the preferred route's, then the rest by speed, and the general one last."""
    # A complex array may be aligned only as its parts are, which only the coded kernels allow for.
    whole = all(
        dtype is None or alignment >= dtype.itemsize
        for dtype, alignment in zip(dtypes_of(work), setting.alignment, strict=True)
    )
    if isinstance(work, Map):
        return stream.map_candidates(work, setting, whole)
    candidates = [general.candidate(work, setting)]
    if whole:
        candidates += unpacked.candidates(work, setting)
        to_beat = min([candidate.seconds for candidate in candidates])
        candidates += packing.candidates(work, setting, to_beat, preferred)
    return sorted(candidates, key=lambda one: (one.name != preferred, one.name == "general", one.seconds))
