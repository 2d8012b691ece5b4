"""The cuBLAS route, for steps whose strides already form a batch of matrix products."""

from dotgen.backends.cuda import roofline
from dotgen.backends.cuda.device import Gemm, Matrix, Properties
from dotgen.backends.cuda.estimates import Counts
from dotgen.backends.cuda.loops import LHS, OUT, RHS, VECTOR_BYTES, ceil_div, modes_of, round_up
from dotgen.backends.cuda.recipes import Candidate, LibraryCall, Setting, offer, single, with_operands_swapped
from dotgen.backends.cuda.routes.reduction import in_two_passes
from dotgen.backends.cuda.routes.rewrites import split_of, swapped, with_alignment
from dotgen.backends.cuda.routes.tile_math import common_half, longest_truncated_sum
from dotgen.backends.cuda.trial import laid_out
from dotgen.core import dtypes
from dotgen.core.epilogue import Epilogue
from dotgen.lowering.contraction import Contraction, Mode

_AS_IT_LIES, _TRANSPOSED, _CONJUGATED = range(3)
# cuBLAS does not promise to sum in blocks, so longer float32 sums stay with our kernels.
_LONGEST_FLOAT32_SUM = 2**18
# Tensor cores truncate their sums. Past this length, the bias could pass half of a factor's rounding.
_LONGEST_TF32_SUM = 2**13
# A longer sum is cut into equal runs, of which there may be this many times the fewest.
_SPARE_RUNS = 4
# With an alpha that rounds to 0 in float32, cuBLAS would skip the product and lose its nans.
_LEAST_ALPHA = 2.0**-126
# Its heuristics and CuPy's wrapper take longer than a launch of ours.
_CALL_SECONDS = 5e-6
# Tiles like its own, with the share of the peak that they reach. The first is from published H100
# figures for large products, and the others are guesses that only decide near-ties.
_TILES = ((128, 128, 0.85), (128, 64, 0.75), (64, 64, 0.6), (64, 32, 0.45))
_MISALIGNED_HALF_SHARE = 0.25
# Our kernels' estimates are counts and not timings, so they must win by a margin when compute-bound.
_BENEFIT_OF_THE_DOUBT = 0.9


def candidates(work: Contraction, setting: Setting, whole: Contraction | None = None) -> list[Candidate]:
    """`whole` is the step that rounds the work's sums to its own type in a later pass, if there is one."""
    if work.rhs_dtype is None or not (work.m and work.n and setting.has_cublas and takes_sum(work)):
        return []
    if abs(work.n[0].out) < abs(work.m[0].out):
        return list(map(with_operands_swapped, candidates(*swapped(work, setting), whole)))
    longest = _longest_truncated_sum(whole or work)
    return _in_runs(work, longest, setting) if longest and work.sizes[3] > longest else _whole(work, setting)


def _whole(work: Contraction, setting: Setting) -> list[Candidate]:
    gemm = as_gemm(work)
    if gemm is None:
        return []
    recipe = single(LibraryCall(gemm, work))
    aligned = min(setting.alignment) >= VECTOR_BYTES
    return [
        offer("cublas", _counts(gemm, work.bytes_moved, aligned, setting.properties), setting, lambda: recipe)
    ]


def _in_runs(work: Contraction, longest: int, setting: Setting) -> list[Candidate]:
    """The runs of the sum are cuBLAS's batch, and a second pass adds them on the ordinary cores."""
    (terms, lhs, rhs, *_), *others = work.k
    fewest = ceil_div(terms, longest)
    runs = next((n for n in range(fewest, _SPARE_RUNS * fewest) if terms % (8 * n) == 0), None)
    if others or runs is None:
        return []
    split, length = split_of(work), terms // runs
    partial = split.partial._replace(
        batch=(*split.partial.batch, Mode(runs, length * lhs, length * rhs, split.stride)),
        k=(Mode(length, lhs, rhs, 0),),
    )
    if runs * split.stride * work.accumulator.itemsize > work.bytes_moved:
        return []
    return [in_two_passes(one, split, runs, setting) for one in _whole(partial, with_alignment(setting, OUT))]


def takes_sum(work: Contraction) -> bool:
    """Return whether cuBLAS could take the sum, given operands that suit it."""
    if work.semiring:
        return False
    single = work.accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64)
    return work.accumulator.kind in "fc" and not (single and work.sizes[3] > _LONGEST_FLOAT32_SUM)


def _longest_truncated_sum(work: Contraction) -> int | None:
    """Return the most terms that cuBLAS may add up alone, if it does so on tensor cores that truncate."""
    if work.accumulator == dtypes.FLOAT32 and common_half(work) is not None:
        return longest_truncated_sum(work)
    if work.precision == "fast" and work.accumulator in (dtypes.FLOAT32, dtypes.COMPLEX64):
        return _LONGEST_TF32_SUM // (2 if work.accumulator.kind == "c" else 1)
    return None


def as_gemm(work: Contraction) -> Gemm | None:
    """Return the work as one call, if it is one with the result's columns along m."""
    dtype, (alpha, _, activation) = work.lhs_dtype, work.epilogue
    typed = dtype == work.rhs_dtype and dtypes.accumulator_for(dtype) == work.accumulator
    typed = typed and dtype not in dtypes.FLOAT8S  # cublasGemmEx has no such type
    plain = work.addend_dtype is None and activation is None and abs(alpha) >= _LEAST_ALPHA
    if not (typed and plain and work.out_dtype in (dtype, work.accumulator)):
        return None
    # A second mode of m or n is a batch in which the other operand stays put.
    batches = work.batch + work.m[1:] + work.n[1:]
    if len(batches) > 1 or len(work.k) != 1:
        return None
    batch, m, n, k = (*batches, Mode(1, 0, 0, 0))[0], work.m[0], work.n[0], work.k[0]
    conjugates = [flag and dtype.kind == "c" for flag in (work.conjugate_lhs, work.conjugate_rhs)]
    a = _matrix((m.extent, m.lhs), (k.extent, k.lhs), batch.lhs, conjugates[LHS])
    b = _matrix((k.extent, k.rhs), (n.extent, n.rhs), batch.rhs, conjugates[RHS])
    c = _matrix((m.extent, m.out), (n.extent, n.out), batch.out, False)
    if a is None or b is None or c is None or c.operation != _AS_IT_LIES:
        return None
    if max(batch.extent, m.extent, n.extent, k.extent, a.pitch, b.pitch, c.pitch) >= 2**31:
        return None
    tf32 = work.precision == "fast" and dtype in (dtypes.FLOAT32, dtypes.COMPLEX64)
    return Gemm(m.extent, n.extent, k.extent, batch.extent, a, b, c, dtype, work.out_dtype, alpha, tf32)


def _matrix(
    rows: tuple[int, int], columns: tuple[int, int], batch_stride: int, conjugate: bool
) -> Matrix | None:
    """Each of `rows` and `columns` is an extent and a stride."""
    if batch_stride < 0:
        return None
    if rows[1] == 1 and columns[1] >= rows[0] and not conjugate:
        return Matrix(_AS_IT_LIES, columns[1], batch_stride)
    if columns[1] == 1 and rows[1] >= columns[0]:
        return Matrix(_CONJUGATED if conjugate else _TRANSPOSED, rows[1], batch_stride)
    return None


def probe(call: LibraryCall) -> LibraryCall:
    """Return a small ragged product with the call's types and operations."""
    gemm = call.gemm
    orders = ["kmb" if gemm.a.operation else "mkb", "nkb" if gemm.b.operation else "knb", "", "mnb"]
    batch, m, n, k = (
        modes_of([loop]) for loop in laid_out({"b": 2, "m": 37, "n": 21, "k": 19}, orders).values()
    )
    work = call.work._replace(batch=batch if gemm.batch > 1 else (), m=m, n=n, k=k, epilogue=Epilogue(2))
    small = as_gemm(work)
    assert small is not None
    return LibraryCall(small, work)


def _counts(gemm: Gemm, nbytes: int, aligned: bool, properties: Properties) -> Counts:
    dtype = gemm.dtype
    if dtype in (dtypes.FLOAT32, dtypes.COMPLEX64) and not (gemm.tf32 and properties.architecture >= 80):
        rate = roofline.plain_rate(properties, dtype)
    elif dtype == dtypes.COMPLEX64:
        rate = roofline.tensor_rate(properties, dtypes.FLOAT32) / 4
    elif dtypes.NAMES[dtype] == "bfloat16" and properties.architecture < 80:
        rate = roofline.plain_rate(properties, dtypes.FLOAT32)
    else:
        rate = roofline.tensor_rate(properties, dtype)
    strides = [stride for matrix in (gemm.a, gemm.b, gemm.c) for stride in matrix[1:]]
    if not aligned or any(stride * dtype.itemsize % VECTOR_BYTES for stride in strides):
        rate *= _MISALIGNED_HALF_SHARE if dtype.itemsize == 2 or gemm.tf32 else 0.9
    long, short = max(gemm.m, gemm.n), min(gemm.m, gemm.n)
    # A tile's prologue and epilogue cost about as much as 128 bytes of k.
    depth = round_up(gemm.k, 64 // dtype.itemsize) + 128 // dtype.itemsize
    cycles = []
    for rows, columns, share in _TILES:
        tiles = gemm.batch * ceil_div(long, rows) * ceil_div(short, columns)
        splits = max(1, min(properties.processors // tiles, gemm.k // 256)) if gemm.batch == 1 else 1
        turns = ceil_div(tiles * splits, properties.processors) / splits
        cycles.append(turns * rows * columns * depth / (rate * share))
    return Counts(
        f"cublas {dtype}{' TF32' * gemm.tf32}",
        1.25 * nbytes / properties.bandwidth,
        _BENEFIT_OF_THE_DOUBT * min(cycles) / properties.clock,
        launch=roofline.LAUNCH_SECONDS + _CALL_SECONDS,
    )
