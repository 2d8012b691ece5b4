import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import ml_dtypes, numpy
before = set(sys.modules)
import dotgen
dotgen.einsum("ij,jk,k", [[1.0]], numpy.ones((1, 1)), numpy.ones(1))
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


def test_importing_and_calling_load_no_optional_library():
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True, check=True
    )
    assert set(done.stdout.split()) - {"numpy", "opt_einsum"} == {"dotgen"}
