"""`dotgen selftest` passes a sound machine and catches a planted fault; `dotgen info` describes it."""

import math
import os

import numpy as np
import pytest

from dotgen.backends.cpu import backend, fallback
from dotgen.backends.cuda.backend import ROUTE_NAMES
from dotgen.backends.cuda.device import H100, UnusableError
from dotgen.cli import machine, probes, selftest
from dotgen.cli.devices import open_device
from dotgen.cli.main import main
from dotgen.cli.probes import Arithmetic
from dotgen.core.dtypes import BOOL, FLOAT16, FLOAT32
from tests import emulator
from tests.reference import DTYPES, product_type
from tests.unit.commands import emulated_device


def verdicts(device, routes, dtype, precision="highest", deadline=math.inf):
    grid = selftest.examine(device, routes, [Arithmetic(dtype, precision)], deadline)
    return [cell.verdict for cell in grid.values()]


def test_every_cpu_route_runs_in_the_dtypes_that_it_takes(capsys, monkeypatch):
    monkeypatch.setenv("DOTGEN_ROUTE", "stream")
    assert main(["selftest", "--device", "cpu"]) == 0
    assert os.environ["DOTGEN_ROUTE"] == "stream"
    lines = capsys.readouterr().out.splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line)
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert len(columns["cpu"]) == len(DTYPES)
    assert set(columns["numpy"]) == set(columns["einsum"]) == {"ok"}
    assert columns["blas"] == ("-",) * (len(DTYPES) - 4) + ("ok",) * 4
    assert columns["permute-blas"] == (columns["blas"] if backend.HAS_EXTENSION else ("-",) * len(DTYPES))
    assert {*columns["packed"], *columns["small"], *columns["stream"]} == {
        "ok" if backend.HAS_EXTENSION else "-"
    }


def test_a_route_that_writes_nothing_fails_the_selftest(capsys, monkeypatch):
    monkeypatch.setattr(fallback, "bind", lambda work: lambda *addresses: None)
    monkeypatch.setattr(selftest, "routes_of", lambda device: ["numpy"])
    assert main(["selftest", "--device", "cpu"]) == 1
    text = capsys.readouterr().out
    assert text.count("| WRONG |") == len(DTYPES)
    assert f"FAILED: 0 right, {len(DTYPES)} failed" in text


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_wrong_element_is_found(dtype):
    arithmetic = Arithmetic(dtype)
    result = probes.sample(probes.TENSOR, arithmetic).expected.astype(product_type(dtype))
    assert probes.fault(probes.TENSOR, arithmetic, result) is None
    result[5, 6, 7] = ~result[5, 6, 7] if dtype.kind in "biu" else result[5, 6, 7] + 0.25
    assert "(5, 6, 7)" in probes.fault(probes.TENSOR, arithmetic, result)


def test_tf32_products_pass_only_as_fast():
    operands = probes.sample(probes.GEMM, Arithmetic(FLOAT32)).operands
    a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in operands)
    assert probes.fault(probes.GEMM, Arithmetic(FLOAT32), a @ b)
    assert probes.fault(probes.GEMM, Arithmetic(FLOAT32, "high"), a @ b)
    assert probes.fault(probes.GEMM, Arithmetic(FLOAT32, "fast"), a @ b) is None
    assert probes.fault(probes.GEMM, Arithmetic(FLOAT32, "fast"), a[..., 1:] @ b[:, 1:])


@pytest.mark.parametrize("precision", ["high", "fast"])
def test_a_gpu_is_also_checked_on_its_tf32_kernels(precision):
    device, results = emulated_device(), []
    assert Arithmetic(FLOAT32, precision) in selftest.rows_of(device)
    keeping = device._replace(get=lambda array: results.append(array.host) or array.host)
    assert verdicts(keeping, ["tiled"], FLOAT32, precision) == verdicts(keeping, ["tiled"], FLOAT32) == ["ok"]
    assert not np.array_equal(*results)


def test_what_time_leaves_out_is_not_called_right():
    assert verdicts(open_device("cpu"), ["numpy"], BOOL, deadline=0) == ["later"]


def test_every_cuda_route_runs_on_the_emulator():
    device = emulated_device()
    routes = selftest.routes_of(device)
    assert routes == (*ROUTE_NAMES, "einsum")
    assert verdicts(device, routes, FLOAT16) == ["ok"] * len(routes)
    assert verdicts(device, ["cublas"], BOOL) == ["-"]


def test_a_kernel_that_is_dropped_is_never_called_ok(monkeypatch):
    gpu = emulator.EmulatedDevice(H100)

    def broken(gemm):
        raise UnusableError("is broken")

    monkeypatch.setattr(gpu, "gemm", broken)
    device = emulated_device(emulator.EmulatedSpace(gpu))
    assert verdicts(device, ["cublas", "permute-cublas"], FLOAT16) in (["DROPPED", "ok?"], ["DROPPED"] * 2)


def test_info_names_the_cache_and_a_missing_extension(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("DOTGEN_CACHE_DIR", str(tmp_path))
    (tmp_path / "dotgen-0").write_bytes(bytes(2048))
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert f"{tmp_path}, 1 file, 2.0 KiB" in text
    assert ("Instruction set" in text) == ("Threads" in text) == backend.HAS_EXTENSION
    monkeypatch.setattr(machine, "HAS_EXTENSION", False)
    assert main(["info"]) == 0
    assert "C++17 compiler" in capsys.readouterr().out


def test_a_fault_that_leaves_the_device_unusable_is_printed_and_ends_the_run(capsys):
    def lost(*arguments):
        raise RuntimeError("an illegal memory access was encountered")

    device = open_device("cpu")._replace(get=lost, wait=lost)
    assert verdicts(device, ["numpy", "einsum"], FLOAT32) == ["ERROR", "later"]
    assert "illegal memory access" in capsys.readouterr().out
