"""Time one program with one einsum: `python -m bench.programs LIBRARY NAME ENGINE FILE.npz`."""

import sys
from functools import partial
from importlib import import_module

import numpy as np

from bench.timing import time_once

_SECONDS = 0.6


def main(library: str, name: str, engine: str, path: str) -> None:
    module = import_module(engine)
    einsum = module.contract if engine == "opt_einsum" else module.einsum
    if engine in ("numpy", "pytblis"):
        einsum = partial(einsum, optimize=True)
    step = getattr(import_module(f"bench.programs.on_{library}"), name)(einsum)
    first, times = np.asarray(step()), []
    while sum(times) < _SECONDS or len(times) < 3:
        times.append(time_once(step)[1])
    np.savez(path, first=first, seconds=np.median(times))


main(*sys.argv[1:])
