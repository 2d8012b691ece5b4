"""A plan as text."""

from collections.abc import Sequence

from dotgen.backends.cpu.backend import HAS_EXTENSION
from dotgen.core.memory import describe_bytes
from dotgen.report.steps import Step


def explain(steps: Sequence[Step], device: str, flops: int, peak_bytes: int) -> str:
    lines = [f"{device}: {flops:,} flops, peak {describe_bytes(peak_bytes)}"]
    for number, step in enumerate(steps):
        numbers = tuple(step.dimension_numbers) if step.dimension_numbers else "one operand"
        lines.append(f"{number:4}  {step.route:8}  {numbers} -> {step.shape}  {step.flops:,} flops")
    if device == "cpu" and not HAS_EXTENSION:
        lines.append(
            "The compiled extension is missing, so NumPy runs every step. Reinstall with a C++17 compiler."
        )
    return "\n".join(lines)
