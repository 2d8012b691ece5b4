"""Run one step on a CUDA backend, real or emulated, by a route that the test names."""

from typing import NamedTuple

import numpy as np

from dotgen.backends.cuda.backend import Choice
from dotgen.backends.cuda.recipes import Call, Setting
from dotgen.backends.cuda.selection import ranked
from dotgen.core.epilogue import PLAIN
from dotgen.core.strides import c_strides
from dotgen.lowering.contraction import Contraction, Mode, merged
from tests import reference
from tests.arrays import place, random_strides, values

LAYOUTS = ("dense", "shifted", "scattered")


class Placed(NamedTuple):
    array: np.ndarray
    store: np.ndarray
    shift: int = 0  # bytes between an aligned address and the store

    @property
    def strides(self):
        return [stride // self.array.itemsize for stride in self.array.strides]


def placed(array, layout="dense", rng=0):
    """A "shifted" array starts one element past an aligned address, and a "scattered" one has any strides."""
    scattered = layout == "scattered"
    strides = random_strides(np.random.default_rng(rng), array.shape) if scattered else c_strides(array.shape)
    return Placed(*place(array, strides), array.itemsize * (layout == "shifted"))


def contraction(spec, sizes, dtypes, strides=None, accumulator=None, **fields):
    """Return the step of a spec with one or two operands. `dtypes` and `strides` end with the result's."""
    inputs, output = spec.split("->")
    terms = [*inputs.split(","), output]
    strides = strides or [c_strides([sizes[label] for label in term]) for term in terms]
    if len(terms) == 2:
        terms.insert(1, "")
        strides, dtypes = [strides[0], (), strides[1]], [dtypes[0], None, dtypes[1]]
    groups = {(True, True): [], (True, False): [], (False, True): [], "k": []}
    for label, extent in sizes.items():
        steps = [
            dict(zip(term, own, strict=True)).get(label, 0) for term, own in zip(terms, strides, strict=True)
        ]
        addend = steps[2] if fields.get("addend_dtype") else 0
        if extent > 1:
            key = (label in terms[0], label in terms[1]) if label in output else "k"
            groups[key].append(Mode(extent, *steps, addend))
    modes = [merged(sorted(group, key=lambda x: (abs(x.out), abs(x.lhs)))) for group in groups.values()]
    lhs, rhs, out = (dtype and np.dtype(dtype) for dtype in dtypes)
    accumulator = np.dtype(accumulator or ("float32" if out in reference.NARROW else out))
    return Contraction(*modes, lhs, rhs, accumulator, out, **fields)


def kernels_of(recipe):
    return [stage.call.kernel for stage in recipe.stages if isinstance(stage.call, Call)]


def route_of(backend, work, name, where=lambda recipe: True):
    """Return the fastest route of this name whose recipe passes the test. There must be one."""
    for candidate in ranked(work, Setting(backend.properties), name):
        if candidate.name == name and where(recipe := candidate.recipe()):
            return backend.select(work, name)._replace(config=Choice(backend.properties, recipe))
    raise AssertionError(f"no such {name} route takes {work}")


def launch(backend, route, *arrays):
    """Run a route on placed arrays or None, the result fourth or else last.

    Fails if a byte between the result's elements changes.
    """
    device, out = backend.device, arrays[:4][-1]
    memories = {id(x): device.upload(memoryview(bytes(x.shift) + x.store.tobytes())) for x in arrays if x}
    first = [
        x and memories[id(x)].address + x.shift + x.array.ctypes.data - x.store.ctypes.data for x in arrays
    ]
    backend.bind(route)(*[address or 0 for address in first])
    after = np.frombuffer(device.download(memories[id(out)].address + out.shift, out.store.nbytes), np.uint8)
    offset = out.array.ctypes.data - out.store.ctypes.data
    out.array[...] = np.ndarray(out.array.shape, out.array.dtype, after, offset, out.array.strides)
    assert out.store.tobytes() == after.tobytes(), "a store fell between the result's elements"
    return out.array


def run(backend, name, spec, operands, dtype, layout="dense", old=None, where=lambda recipe: True, **fields):
    """Return the step's result. `old` is the result's earlier contents, which are then the addend."""
    inputs, output = spec.split("->")
    pairs = zip(inputs.split(","), operands, strict=True)
    sizes = {label: n for term, x in pairs for label, n in zip(term, x.shape, strict=True)}
    start = values(9, [sizes[label] for label in output], dtype) if old is None else old
    *inputs, out = arrays = [placed(x, layout, seed) for seed, x in enumerate((*operands, start))]
    addend_dtype = None if old is None else old.dtype
    dtypes, strides = [x.array.dtype for x in arrays], [x.strides for x in arrays]
    work = contraction(spec, sizes, dtypes, strides, addend_dtype=addend_dtype, **fields)
    lhs, rhs = (*inputs, None)[:2]
    return launch(backend, route_of(backend, work, name, where), lhs, rhs, None if old is None else out, out)


def operands_of(spec, sizes, dtypes, whole=True):
    terms = spec.split("->")[0].split(",")
    dtypes = dtypes if isinstance(dtypes, tuple) else (dtypes,) * len(terms)
    rng = np.random.default_rng(0)
    operands = [
        values(rng, [sizes[x] for x in term], dtype, whole and np.dtype(dtype).kind not in "iu")
        for term, dtype in zip(terms, dtypes, strict=True)
    ]
    for x in operands:
        if x.dtype == bool:  # sparse enough that some sums are false, and with any byte for true
            terms_in_sum = np.prod([n for label, n in sizes.items() if label not in spec.split("->")[1]])
            chance = 0.7 / terms_in_sum ** (1 / len(operands))
            x.view(np.uint8)[...] = (rng.random(x.shape) < chance) * rng.integers(1, 256, x.shape)
    return operands


def check(backend, name, spec, sizes, dtypes, result=None, whole=True, precision="highest", **options):
    """Fail unless the route agrees with the reference: exactly, with `whole` numbers."""
    operands = operands_of(spec, sizes, dtypes, whole)
    common = reference.promote(*[x.dtype for x in operands])
    has_sum = set(sizes) > set(spec.split("->")[1])
    result = np.dtype(result or (reference.product_type(common) if has_sum else common))
    got = run(backend, name, spec, operands, result, precision=precision, epilogue=PLAIN, **options)
    regular = [x.view(np.uint8) != 0 if x.dtype == bool else x for x in operands]
    reference.expected(spec, *regular, preferred_element_type=result, precision=precision).check(got)
