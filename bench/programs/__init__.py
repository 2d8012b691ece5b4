"""Whole programs. Each takes an einsum, and returns a function that makes one step and returns an array."""

from collections.abc import Callable
from typing import Any, TypeAlias

Einsum: TypeAlias = Callable[..., Any]
Step: TypeAlias = Callable[[], Any]
