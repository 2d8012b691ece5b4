import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import dotgen

ROOT = Path(__file__).parents[2]

# torch's own stubs are slow to check, so these two classes stand in for its Tensor and Parameter.
PROGRAM = """
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import dotgen
from dotgen.graph.value import Value

class Tensor:
    shape: tuple[int, ...]
    def __neg__(self) -> "Tensor": return self
    def __array__(self) -> NDArray[Any]: return np.ones(1)

class Parameter(Tensor): ...

def use(a: NDArray[np.float64], i: NDArray[np.int8], t: Tensor, p: Parameter, other: object) -> None:
    assert_type(dotgen.einsum("ij,jk,k", a, i, [1, 2], precision="fast"), NDArray[Any])
    assert_type(dotgen.einsum(a, [0, 1], [1]), NDArray[Any])
    assert_type(dotgen.einsum("ij,jk", i, i, out=a, beta=1), NDArray[np.float64])
    assert_type(dotgen.einsum("ij,jk", t, p), Tensor)
    assert_type(dotgen.einsum("ij,jk", a, p), Tensor)
    assert_type(dotgen.einsum(t, [0, 1], [1]), Tensor)
    assert_type(dotgen.einsum("ij,jk", a, other), Any)
    assert_type(dotgen.dot_general(t, t, (((1,), (0,)), ((), ()))), Tensor)
    assert_type(dotgen.dot_general(i, i, dotgen.DotDimensionNumbers(((1,), (0,))), None, "i4"), NDArray[Any])
    assert_type(dotgen.batch_dot(p, p, transpose_y=True), Tensor)
    assert_type(dotgen.matmul(i, i, a), NDArray[np.float64])
    assert_type(dotgen.dot(2, t), Tensor)
    assert_type(dotgen.tensordot(a, a, ([0], [1])), NDArray[Any])
    assert_type(dotgen.transpose(p), Tensor)
    assert_type(dotgen.conv(t, p, p, padding="same", activation=("relu", 0.1)), Tensor)
    assert_type(dotgen.einsum("ij,jk", dotgen.graph.constant(a), a), Value)
    assert_type(dotgen.einsum(t, "(a b) -> a", sizes={"a": 2}), Tensor)
    assert_type(dotgen.einsum("ij,jk", a, a, strip_exponent=True), tuple[Any, Any])
    assert_type(dotgen.einsum_path("ij,jk", a, a)[1], str)
    assert_type(dotgen.plan("ij,jk", a, a), dotgen.Plan)
    dotgen.einsum("ii", a, precision="low")  # type: ignore[call-overload]
    dotgen.einsum("ii", a, optimise=True)  # type: ignore[call-overload]
    dotgen.einsun("ii", a)  # type: ignore[attr-defined]
"""


def test_mypy_infers_the_kind_of_a_result_and_finds_mistakes(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(program)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_stub_has_the_names_and_parameters_of_the_package():
    body = ast.parse((ROOT / "dotgen" / "__init__.pyi").read_text()).body
    classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}

    def keys(name):
        inherited = [key for base in classes[name].bases if base.id in classes for key in keys(base.id)]
        return inherited + [field.target.id for field in classes[name].body]

    (exported,) = (n.value for n in body if isinstance(n, ast.Assign) and n.targets[0].id == "__all__")
    assert ast.literal_eval(exported) == dotgen.__all__
    for function in (node for node in body if isinstance(node, ast.FunctionDef)):
        given = function.args
        names = [x.arg for x in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs) if x]
        names += keys(given.kwarg.annotation.slice.id) if given.kwarg else []
        assert sorted(names) == sorted(inspect.signature(getattr(dotgen, function.name)).parameters)
