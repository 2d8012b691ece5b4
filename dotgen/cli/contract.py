"""`dotgen run` and `dotgen explain`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from dotgen.cli import array_files, operands
from dotgen.cli.devices import CommandDevice, open_device
from dotgen.cli.operands import GivenOperand
from dotgen.cli.progress import progress_bar
from dotgen.cli.sizes import describe_rate, parse_bytes
from dotgen.core.dtype_tables import is_added
from dotgen.core.dtypes import Array
from dotgen.core.errors import ArgumentError, OptionError, ShapeError, brief
from dotgen.core.files import check_writable, write_atomically
from dotgen.core.memory import free_host_bytes, out_of_memory
from dotgen.frontend.spec import parse_text
from dotgen.plans import Plan, plan
from dotgen.report.units import duration
from dotgen.runtime.executors import Workers

# A first call that is quicker than this is repeated, to time it warm. On a GPU it includes compiling.
_REPEAT_UNDER_SECONDS = {"cpu": 0.5, "cuda": 10.0}
_WARM_SECONDS = 0.1
_MOST_LISTED = 8


def run(options: Namespace) -> None:
    described, planned = _plan(options)
    device = open_device(options.device)
    output = None if options.output is None else Path(options.output)
    if output is not None:
        check_writable(output)
    _require_room(described, planned, device)
    arrays = [device.put(operands.make(operand, n)) for n, operand in enumerate(described)]
    with _showing_progress(planned) as workers:
        result, first, warm = _timed(planned, arrays, device, workers)
    saved = None if output is None else _save(output, device.get(result))  # before a closed pipe can stop us

    for position, (shape, dtype, stored) in enumerate(described[:_MOST_LISTED]):
        print(f"operand {position}  {shape} {dtype}, {stored.name if stored else 'random'}")
    if len(described) > _MOST_LISTED:
        print(f"           and {len(described) - _MOST_LISTED:,} more")
    print(f"result     {result.shape} {result.dtype}" + ("" if result.shape else f" = {device.get(result)}"))
    is_view = len(arrays) == 1 and np.may_share_memory(result, arrays[0])
    seconds = first if warm is None else warm
    moved = sum(operand.nbytes for operand in described) + prod(result.shape) * result.dtype.itemsize
    rate = f"{describe_rate(planned.flops / seconds, 'FLOP')}, {describe_rate(moved / seconds, 'B')}"
    cold = "" if warm is None else f" (first call {duration(first)})"
    print(f"route      {'view' if is_view else _routes(planned)} on {device.name}")
    print(f"time       {duration(seconds)}{cold}")
    print(f"rate       {'none, since a view moves no data' if is_view else rate}")
    if saved:
        print(f"saved      {saved}")


def explain(options: Namespace) -> None:
    plot = None if options.plot is None else Path(options.plot)
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"--plot takes a .png, .svg or .pdf file, not {brief(options.plot)}")
    _, planned = _plan(options)
    if plot is not None:
        figure = planned.plot()
        write_atomically(plot, lambda file: figure.savefig(file, format=plot.suffix.lower()[1:]))
    print(planned.explain())
    if plot is not None:
        print(f"The plot is in {plot}")


def _plan(options: Namespace) -> tuple[list[GivenOperand], Plan]:
    terms = len(parse_text(options.spec).terms)
    max_bytes = None if options.max_bytes is None else parse_bytes(options.max_bytes)
    if not options.operands:
        raise ArgumentError("the spec must be followed by its operands, such as 8x64 or a.npy")
    described = operands.describe(options.operands, options.dtype)
    if len(described) != terms and any(x.stored and x.stored.member for x in described):
        raise ShapeError(
            f"the spec has {terms} terms, but there are {len(described)} operands; "
            "FILE.npz stands for all of its arrays, and FILE.npz:NAME for one"
        )
    stand_ins = map(operands.stand_in, described)
    return described, plan(options.spec, *stand_ins, device=options.device, max_bytes=max_bytes)


def _require_room(described: Sequence[GivenOperand], planned: Plan, device: CommandDevice) -> None:
    if device.name == "cpu":
        resident = sum(operand.host_bytes for operand in described)
    else:
        resident = sum(operand.nbytes for operand in described)
        if (staged := max(operand.host_bytes for operand in described)) > (free := free_host_bytes()):
            raise out_of_memory("making an operand on the host", staged, free)
    if (needed := resident + planned.peak_bytes) > (free := device.free_bytes()):
        raise out_of_memory("this contraction, with its operands,", needed, free)


@contextmanager
def _showing_progress(planned: Plan) -> Iterator[Workers]:
    with progress_bar(sum(step.seconds for step in planned.steps)) as bar:

        def advance(more: int, total: int) -> None:
            bar.share = min(1, bar.share + more / total)

        yield Workers(on_slices=advance)


def _timed(
    planned: Plan, arrays: Sequence[Any], device: CommandDevice, workers: Workers
) -> tuple[Any, float, float | None]:
    """Return the result, the first call's time, and the best warm time if the call is a short one."""
    times: list[float] = []
    while not times or (times[0] < _REPEAT_UNDER_SECONDS[device.name] and _wants_more(times)):
        result = None  # the last result's memory is free for the next
        device.wait()
        start = perf_counter()
        result = planned(*arrays) if times else planned._run_on(workers, arrays)
        device.wait()
        times.append(perf_counter() - start)
    return result, times[0], min(times[1:], default=None)


def _wants_more(times: Sequence[float]) -> bool:
    return len(times) <= 100 and sum(times[1:]) < _WARM_SECONDS


def _routes(planned: Plan) -> str:
    counts = Counter(step.route for step in planned.steps)
    names = [name if len(planned.steps) == 1 else f"{name} x{count}" for name, count in counts.items()]
    return ", ".join(names) or "none"


def _save(path: Path, result: Array) -> str:
    widened = is_added(result.dtype)
    array_files.save(path, result.astype(np.float32) if widened else result)
    return f"{path}, as float32, since .npy has no {result.dtype}" if widened else str(path)
