"""How fast a GPU can work, from its properties. These are counts, which `estimates.py` weighs."""

from collections.abc import Iterable
from typing import NamedTuple

from dotgen.backends.cuda.device import Properties
from dotgen.backends.cuda.loops import Loop, run_length
from dotgen.core import dtypes
from dotgen.core.dtypes import DType

# The least time of a launch, and the time from a load to its data.
LAUNCH_SECONDS = 3e-6
LATENCY_SECONDS = 5e-7
SECTOR_BYTES = 32
# For each processor and cycle: the threads' instructions, and the bytes from L1 or shared memory.
INSTRUCTIONS = 128
L1_BYTES = 128
_L2_OVER_MEMORY = 1.8
# The driver keeps this much of a processor's shared memory for each block.
_RESERVED_SHARED_BYTES = 1024


class Units(NamedTuple):
    """Multiply-adds for each processor and cycle, from the CUDA guide and NVIDIA's data sheets."""

    float32: int
    float64: int
    tensor_float64: int
    tensor_half: int  # TF32 has half as many, and 8-bit integers twice as many
    mma_share: float  # of the tensor cores' peak that mma.sync can reach


_UNITS = {
    75: Units(64, 2, 2, 256, 0.9),
    80: Units(64, 32, 64, 1024, 0.9),
    90: Units(128, 64, 128, 2048, 0.63),
    100: Units(128, 64, 64, 4096, 0.3),
}
_OTHER_UNITS = Units(128, 2, 2, 256, 0.9)


def units_of(properties: Properties) -> Units:
    return _UNITS.get(properties.architecture, _OTHER_UNITS)


def plain_rate(properties: Properties, accumulator: DType) -> float:
    """Return the multiply-adds for each processor and cycle without tensor cores."""
    units = units_of(properties)
    if accumulator.kind in "biu":
        return 16 if accumulator.itemsize == 8 else 64
    real = units.float32 if accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64) else units.float64
    return real / 4 if accumulator.kind == "c" else real


def tensor_rate(properties: Properties, item: DType) -> float:
    """Return the same for the tensor cores, where float32 means TF32, and a float8 is widened to float16."""
    units = units_of(properties)
    if item in dtypes.FLOAT8S:
        return units.tensor_half
    if item.itemsize >= 8:
        return units.tensor_float64 / 4 if item.kind == "c" else units.tensor_float64
    return 2 * units.tensor_half / item.itemsize


def cycles_to_seconds(properties: Properties, cycles: float) -> float:
    """Return the time of cycles that are spread over all the processors."""
    return cycles / (properties.processors * properties.clock)


def resident_blocks(properties: Properties, by_registers: int, threads: int, shared_bytes: int) -> int:
    by_shared = (properties.shared_bytes + _RESERVED_SHARED_BYTES) // (shared_bytes + _RESERVED_SHARED_BYTES)
    return min(by_registers, by_shared, max_threads(properties) // threads, 16)


def shared_bytes_of_a_block(properties: Properties, resident: int) -> int:
    """Return the most that a block may have, if a processor is to hold so many."""
    return (properties.shared_bytes + _RESERVED_SHARED_BYTES) // resident - _RESERVED_SHARED_BYTES


def max_threads(properties: Properties) -> int:
    """Return the threads that one processor holds."""
    return {75: 1024, 80: 2048, 90: 2048, 100: 2048}.get(properties.architecture, 1536)


def blocks_by_registers(properties: Properties, threads: int, registers: int) -> int:
    """Return the blocks that fit on a processor if a thread takes so many registers."""
    return max(1, min(2**16 // (threads * registers), max_threads(properties) // threads, 16))


class Traffic(NamedTuple):
    """What one array costs: the bytes that are needed, how often they are asked for, and in what runs."""

    nbytes: int
    repeats: float
    run_bytes: int


def traffic(box: Iterable[Loop], array: int, itemsize: int, elements: int, repeats: float = 1) -> Traffic:
    """Return the traffic of an array of which a block moves `box` at a time."""
    return Traffic(elements * itemsize, repeats, run_length(box, array) * max(1, itemsize))


def memory_seconds(properties: Properties, arrays: Iterable[Traffic]) -> float:
    """Return the time to move the arrays. Short runs waste sectors in L2 and bursts in memory."""
    from_memory = from_l2 = 0.0
    for nbytes, repeats, run in arrays:
        sectors = 1 if run % SECTOR_BYTES == 0 else max(SECTOR_BYTES, run + SECTOR_BYTES // 2) / run
        from_l2 += nbytes * repeats * sectors
        cached = nbytes < properties.l2_bytes // 4
        from_memory += nbytes if cached else nbytes * (1 + 12 / run)
    return max(from_memory, from_l2 / _L2_OVER_MEMORY) / properties.bandwidth
