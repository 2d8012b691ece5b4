import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import numpy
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


def test_bfloat16_can_be_named_before_ml_dtypes_is_imported():
    script = "import dotgen; print(dotgen.einsum('i,i', [True], [True], dtype='bfloat16').dtype)"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).strip() == "bfloat16"
