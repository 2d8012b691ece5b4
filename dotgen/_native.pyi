from typing import Any, final

ISA: str  # the instruction set in use, by the name that DOTGEN_ISA takes
VECTOR_BYTES: int
THREADS: int

# A `contraction` is what `dotgen.backends.cpu.native.encode` returns. A `route` is a position in
# that module's ROUTES, or -1 for the fastest, which also stands in for one that refuses the step.

@final
class Step:
    def __new__(cls, contraction: tuple[Any, ...], route: int, /) -> Step: ...
    def __call__(self, lhs: int, rhs: int, addend: int, out: int, /) -> None: ...

def estimate(contraction: tuple[Any, ...], route: int, /) -> tuple[int, float, int]:
    """Return the route, its seconds and its scratch bytes."""
