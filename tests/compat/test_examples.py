import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PYSCF = EXAMPLES / "pyscf_ccsd.py"


@pytest.mark.parametrize("path", sorted(set(EXAMPLES.glob("*.py")) - {PYSCF}), ids=lambda path: path.stem)
def test_an_example_checks_its_answer_and_prints_both_times(path, capsys):
    if "import torch" in path.read_text():
        pytest.importorskip("torch")
    runpy.run_path(str(path))
    assert re.fullmatch(r"dotgen +[\d.]+ ms\nNumPy +[\d.]+ ms\n", capsys.readouterr().out)


@pytest.mark.skipif(not find_spec("pyscf"), reason="needs pyscf")
def test_pyscf_ccsd_gives_the_same_energy_with_dotgen():
    """The example compares the energies, to 1e-9. A process of its own keeps OpenMP to one thread."""
    environment = {**os.environ, "PYTHONPATH": str(EXAMPLES.parent), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, PYSCF, "1"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"dotgen .* in (\d+) calls", done.stdout)[1]) > 100
