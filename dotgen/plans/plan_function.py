"""`dotgen.plan`: read its arguments."""

from collections.abc import Iterable, Mapping
from operator import index
from typing import Any

from numpy.typing import DTypeLike

from dotgen.arrays import host
from dotgen.arrays.space import layout_of
from dotgen.backends.cpu.backend import CPU
from dotgen.backends.interface import Backend
from dotgen.compiler.call_graph import aliases_of
from dotgen.core import dtypes
from dotgen.core.errors import ArgumentError, OptionError, brief
from dotgen.core.strides import c_strides
from dotgen.frameworks.entry import gather_values, library_name, placeholders, unpacked
from dotgen.frameworks.regrouping import split
from dotgen.frameworks.stripping.call import check_options
from dotgen.frontend.equation import labelled_equation, parse, read_shape, split_arguments
from dotgen.frontend.groups import has_groups, regrouping_of
from dotgen.frontend.options import Options, checked, read_semiring
from dotgen.frontend.spec import check_operand_count
from dotgen.ir.ops import Shape
from dotgen.lowering.schedule import Layout
from dotgen.plans.build import Problem, build
from dotgen.plans.folding import copies_of
from dotgen.plans.plan_type import Plan


def plan(
    *operands: Any,
    shapes: bool = False,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    constants: Iterable[int] = (),
    optimize: Any = True,
    search_seconds: float | None = None,
    max_bytes: int | None = None,
    tune: bool = False,
    precision: Any = "highest",
    preferred_element_type: DTypeLike | None = None,
    semiring: str | None = None,
    strip_exponent: bool = False,
    sizes: Mapping[str, int] | None = None,
) -> Plan:
    """Search for an order once, and return a `Plan` to inspect or to call many times.

    The operands are einsum's. With `shapes=True`, shapes stand for the arrays, which are float64 unless
    `dtype` is given. The operands at the positions in `constants` are copied and contracted now, and
    the plan is called with the others only. `search_seconds` sets the length of the search.
    `max_bytes` bounds the intermediates and the result, by default at most of the free memory.
    `semiring`, `strip_exponent` and `sizes` are einsum's.
    """
    subscripts, given = split_arguments(operands)
    if isinstance(subscripts, str):
        given = tuple(unpacked(given))
    check_operand_count(len(given))
    options = checked(
        Options(
            dtype=dtype,
            optimize=optimize,
            precision=precision,
            preferred_element_type=preferred_element_type,
            max_bytes=max_bytes,
            semiring=read_semiring(semiring),
            strip_exponent=strip_exponent,
        )
    )
    if options.strip_exponent:
        check_options(options)
    fixed = _read_positions(constants, len(given))
    held = [n for n, x in enumerate(given) if not shapes or (n in fixed and not isinstance(x, tuple))]
    unread = iter(placeholders([given[n] for n in held if n not in fixed]))
    space, found = gather_values([given[n] if n in fixed else next(unread) for n in held])
    if space is host.HOST:
        found = host.made_regular(found)
    arrays = dict(zip(held, found, strict=True))
    extents = [arrays[n].shape if n in arrays else read_shape(x, f"operand {n}") for n, x in enumerate(given)]
    regrouping = None
    if has_groups(subscripts, sizes):
        whole = regrouping_of(subscripts, tuple(extents), sizes)
        arrays = dict(zip(held, split(found, *whole.only(held)[:2]), strict=True))
        regrouping, extents = (
            whole.only([n for n in range(len(given)) if n not in fixed]),
            [*whole.split_shapes],
        )
        options = options._replace(order="C") if whole.merges else options
    element = dtypes.FLOAT64 if options.dtype is None else options.dtype
    if shapes and element in dtypes.FLOAT8S:  # it describes the operands, whose products are wider
        options = options._replace(dtype=None)
    layouts = [_layout(n, arrays.get(n), x, element, n in fixed) for n, x in enumerate(extents)]
    equation, names = labelled_equation(parse(subscripts), [layout.shape for layout in layouts])
    # A constant is copied, so it is never the same array as an operand that is not one.
    identities = [(id(arrays[n]), n in fixed) if n in arrays else n for n in range(len(given))]
    aliases = aliases_of(identities) if len(given) > 3 else None
    backend = space.backend if device is None else _backend(device)
    library = library_name([given[n] for n in fixed])
    problem = Problem(equation, names, layouts, aliases, options, backend, search_seconds, tune, library)
    built = build(problem, copies_of({n: arrays.get(n) for n in sorted(fixed)}))
    built._regrouping = regrouping
    return built


def _layout(position: int, array: Any, shape: Shape, element: dtypes.DType, is_copied: bool) -> Layout:
    if array is None:
        return Layout(shape, c_strides(shape), element)
    layout = layout_of((array.shape, array.strides, array.dtype), f"operand {position}")
    return layout._replace(strides=c_strides(layout.shape)) if is_copied else layout


def _read_positions(constants: Any, count: int) -> frozenset[int]:
    try:
        positions = [None if isinstance(position, bool) else index(position) for position in constants]
    except TypeError:
        positions = [None]
    found: set[int] = set()
    for position in positions:
        if position is None:
            raise ArgumentError(f"constants must list the positions of operands, not {brief(constants)}")
        if not -count <= position < count:
            raise OptionError(f"constants has position {position}, but there are {count} operands")
        if position % count in found:
            raise OptionError(f"constants lists operand {position % count} twice")
        found.add(position % count)
    return frozenset(found)


def _backend(device: str) -> Backend:
    if not isinstance(device, str) or device not in ("cpu", "cuda"):
        raise OptionError(f"device must be 'cpu' or 'cuda', not {brief(device)}")
    if device == "cpu":
        return CPU
    from dotgen.backends.cuda.backend import planning_backend

    return planning_backend()
