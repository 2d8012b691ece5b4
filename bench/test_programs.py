"""Whole programs with `dotgen.einsum` in place of their usual one, each engine in a process of its own."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from bench.runner import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
PEERS = {"numpy": ["numpy", "opt_einsum", "pytblis"], "torch": ["torch"], "jax": ["jax.numpy"]}
WHOLE = [
    "numpy-tucker",
    "numpy-kalman_filters",
    "numpy-spectral_elements",
    "numpy-density_matrix",
    "torch-attention_training",
    "torch-tensor_train_layer",
    "jax-mixer_training",
    "jax-mean_field_scan",
]
WITH_NEW_EXTENTS = [
    "numpy-overlaps_with_new_bonds",
    "numpy-molecules_of_new_sizes",
    "torch-decoding_with_a_growing_cache",
]


@pytest.fixture
def race(benchmark, tmp_path):
    def measured(program, engine):
        path = tmp_path / "step.npz"
        command = [sys.executable, "-m", "bench.programs", *program.split("-"), engine, path]
        subprocess.run(command, cwd=FOLDER.parent, check=True)
        with np.load(path) as saved:
            return saved["first"], float(saved["seconds"])

    def run(program):
        library = program.partition("-")[0]
        pytest.importorskip(library)
        peers = {peer: measured(program, peer) for peer in PEERS[library] if find_spec(peer)}
        best = min(peers, key=lambda peer: peers[peer][1])
        # The two take turns, and each keeps its better one.
        (got, own), (wanted, theirs) = measured(program, "dotgen"), peers[best]
        theirs, own = min(theirs, measured(program, best)[1]), min(own, measured(program, "dotgen")[1])
        assert abs(got - wanted).max() <= np.finfo(wanted.dtype).eps ** 0.5 * abs(wanted).max()
        benchmark.extra_info.update({"seconds": own, "best peer": best, "speed over it": theirs / own})

    return run


@pytest.mark.parametrize("program", WHOLE)
def test_whole_programs(race, program):
    race(program)


@pytest.mark.parametrize("program", WITH_NEW_EXTENTS)
def test_programs_with_new_extents(race, program):
    race(program)
