"""Hand an einsum on the CPU to the native runner, where that beats XLA's own products."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import jax
import numpy as np

from dotgen.backends.cpu.backend import CPU, HAS_EXTENSION
from dotgen.compiler.executable import compile_steps
from dotgen.core import dtypes
from dotgen.core.strides import c_strides
from dotgen.frameworks.computation_text import einsum_text
from dotgen.frameworks.described import TypedEinsum
from dotgen.frameworks.jax.lax_steps import steps_of
from dotgen.lowering.contraction import Contraction
from dotgen.runtime.program import Program

_TARGET = "dotgen"
# Tuned on jitted products with both lowerings, on Zen 5: under this, the call costs what the kernel gains.
_LEAST_MULTIPLY_ADDS = 512

_published: set[int] = set()
if HAS_EXTENSION:
    from dotgen._native import publish, xla_handler

    jax.ffi.register_ffi_target(_TARGET, xla_handler(), platform="cpu")


def is_local(context: Any) -> bool:
    """A program is known to this process only, and XLA cannot cut it up among devices."""
    module = context.module_context
    return getattr(module.axis_context, "num_devices", 0) == 1 and not module.lowering_parameters.for_export


def by_ffi(structure: TypedEinsum, operands: Sequence[Any]) -> Any:
    """Return None where XLA is to do the work."""
    result = jax.ShapeDtypeStruct(structure.einsum.shape, structure.einsum.dtype)
    return call_program(einsum_text(structure.computation), lambda: _program(structure), operands, result)


def call_program(text: str, make: Callable[[], Any], operands: Sequence[Any], result: Any) -> Any:
    """Run the native program that `make` returns for the computation with this text, or return None."""
    if not HAS_EXTENSION:
        return None
    # The key follows from the call, so an executable from JAX's cache on disk finds its program.
    call = text, [(x.shape, x.dtype.name) for x in operands]
    key = int.from_bytes(blake2b(repr(call).encode(), digest_size=8).digest(), "little", signed=True)
    if key not in _published:
        program = make()
        if not program or not publish(key, program):
            return None
        _published.add(key)
    return jax.ffi.ffi_call(_TARGET, result)(*operands, key=np.int64(key))


def _program(structure: TypedEinsum) -> Any:
    """Return None unless one of its steps beats XLA's."""
    einsum = structure.einsum
    strides = [c_strides(x.shape) for x in einsum.inputs]
    schedule, routes = compile_steps(
        einsum.inputs, strides, [steps_of(structure, CPU)], [c_strides(einsum.shape)], CPU.frugal()
    )
    steps = [x.work for instruction in schedule.instructions for x in instruction.members or [instruction]]
    if not any(isinstance(step, Contraction) and _beats_xla(step) for step in steps):
        return None
    return Program(schedule, routes, CPU).native


def _beats_xla(step: Contraction) -> bool:
    """XLA fuses an elementwise product or a sum with what lies around it, and has a fast real GEMM."""
    _, m, n, k = step.sizes
    if step.semiring and k > 1:
        return step.multiply_adds >= _LEAST_MULTIPLY_ADDS
    if step.rhs_dtype is None or min(k, m * n) == 1 or step.multiply_adds < _LEAST_MULTIPLY_ADDS:
        return False
    is_gemm = not step.batch and max(len(step.m), len(step.n), len(step.k)) == 1
    return not (is_gemm and step.lhs_dtype == step.rhs_dtype in (dtypes.FLOAT32, dtypes.FLOAT64))
