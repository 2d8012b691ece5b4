"""Which cases a run takes."""

from collections.abc import Sequence
from pathlib import Path

from bench.cases import OTHER_PRODUCTS, TABLES, Case, read_jsonl, read_table
from bench.random_cases import random_cases

SUITES = (*TABLES, "random", *OTHER_PRODUCTS)
_RANDOM_COUNT = 20


def select(suites: Sequence[str], device: str, seed: int = 0, dtype: str | None = None) -> list[Case]:
    """Return the cases of suites, which are named or are .jsonl files."""
    cases = []
    for suite in suites:
        if suite in (*TABLES, *OTHER_PRODUCTS):
            cases += read_table(suite, device)
        elif suite == "random":
            cases += random_cases(_RANDOM_COUNT, seed)
        elif suite.endswith(".jsonl"):
            cases += read_jsonl(Path(suite))
        else:
            raise ValueError(f"{suite!r} is neither a suite nor a .jsonl file")
    if len({case.key for case in cases}) < len(cases):
        raise ValueError("two cases have the same suite and name")
    return [case._replace(dtype=dtype or case.dtype) for case in cases]
