"""Fit the weights to timings, above all so that they rank the blockings of one step rightly."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from bench.costs.model import CYCLES_PER_SECOND, OVERLAPS, Floats, cycles, parts
from bench.costs.steps import Timing, random_step
from dotgen import _native
from dotgen.backends.cpu import native

# The call from Python, and the start of a second thread.
_CALL_SECONDS, _THREAD_SECONDS = 4e-7, 2e-6
# Of an error that all blockings of a step share. Much of that is the machine's mood.
_SHARED_ERROR = 0.3
# How firmly the logarithm of a weight is held where it was, which matters only for a rare count.
_PULL = 0.15


class Sample(NamedTuple):
    """One step, with a row for each blocking."""

    counts: Floats
    cycles: Floats  # measured, over all threads


def sample_of(timing: Timing) -> Sample:
    encoded = native.encode(random_step(timing.seed))
    _, threads, counts = map(
        np.array, zip(*(_native.count_work(encoded, x) for x in timing.choices), strict=True)
    )
    seconds = np.array(timing.seconds)
    own = np.maximum(seconds - _CALL_SECONDS - _THREAD_SECONDS * (threads > 1), seconds / 2)
    return Sample(counts, own * threads * CYCLES_PER_SECOND)


def regret(samples: Sequence[Sample], weights: Floats) -> tuple[float, float]:
    """Return the time of the chosen blocking over the best time: the mean, and the 95th percentile."""
    ratios = [x.cycles[cycles(x.counts, weights).argmin()] / x.cycles.min() for x in samples]
    return geometric_mean(ratios), float(np.percentile(ratios, 95))


def fitted(samples: Sequence[Sample], start: Floats) -> Floats:
    """Gauss-Newton on the logarithms of the weights and of the times, with outliers played down."""
    weights = start
    for _ in range(25):
        rows, errors = zip(*(_linearised(sample, weights) for sample in samples), strict=True)
        slopes = np.vstack([*rows, _PULL * np.eye(len(start))])
        wanted = np.concatenate([*errors, _PULL * np.log(start / weights)])
        weights = weights * np.exp(np.clip(0.5 * np.linalg.lstsq(slopes, wanted)[0], -0.5, 0.5))
    return weights


def _linearised(sample: Sample, weights: Floats) -> tuple[Floats, Floats]:
    busy, overlapping = parts(sample.counts, weights)
    total = np.hypot(busy, overlapping)
    slopes = (
        sample.counts
        * weights
        * np.where(OVERLAPS, overlapping[:, None], busy[:, None])
        / total[:, None] ** 2
    )
    errors = np.log(sample.cycles / total)
    # A blocking matters if it is among the fastest, or would be taken for that.
    closeness = np.maximum(sample.cycles.min() / sample.cycles, total.min() / total) ** 3
    shares = closeness / closeness.sum()
    slopes = slopes - (1 - _SHARED_ERROR) * (shares @ slopes)
    errors = errors - (1 - _SHARED_ERROR) * (shares @ errors)
    scale = np.sqrt(shares / (1 + np.abs(errors) / 0.15))
    return slopes * scale[:, None], errors * scale
