"""Run a check in a process of its own, where it may cap memory, take signals or crash."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets RLIMIT_AS")


def run_isolated(function, *arguments, timeout=600, **environment):
    """Call a module's function with literal arguments in a new interpreter, and fail if it does."""
    call = f"from {function.__module__} import {function.__name__} as f; f(*{arguments!r})"
    child = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", call],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    print(child.stdout, end="")
    assert child.returncode == 0, f"exit status {child.returncode}\n{child.stderr[-4000:]}"


def mapped_and_resident_bytes():
    return [int(pages) * resource.getpagesize() for pages in Path("/proc/self/statm").read_text().split()[:2]]


@contextmanager
def memory_capped(room):
    """Let the process map only `room` more bytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident_bytes()[0] + room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
