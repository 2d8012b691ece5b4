"""From times to ratios and to shares of the roofline."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from bench.cases import Case
from bench.records import Record
from dotgen.core.dtypes import BY_NAME, NARROW

Row: TypeAlias = Mapping[str, Record]  # one case, by engine

# The GEMM whose rate bounds a dtype; for any narrow float it is float16's.
# Integers and bool have none: no library offers one at the peak.
_GEMM_OF = {"complex64": "float32", "complex128": "float64"}


class Race(NamedTuple):
    rows: Mapping[Case, Row]
    engines: tuple[str, ...]
    rounds: int

    def suites(self) -> dict[str, dict[Case, Row]]:
        grouped: dict[str, dict[Case, Row]] = {}
        for case, row in self.rows.items():
            grouped.setdefault(case.suite, {})[case] = row
        return grouped

    def peers(self) -> list[str]:
        """Return the peers that could be loaded."""
        return [name for name in self.engines if name != "dotgen" and self.version(name) is not None]

    def version(self, engine: str) -> str | None:
        infos = (row[engine].info for row in self.rows.values())
        return next((info["version"] for info in infos if "version" in info), None)


class Roofline(NamedTuple):
    flops: Mapping[str, float]  # per second, by dtype
    bytes: float | None  # per second, read plus written

    def floor(self, case: Case) -> float | None:
        """Return the time of the case's arithmetic or of its traffic at the ceiling, whichever is longer."""
        flops = self.flops.get(
            "float16" if BY_NAME[case.dtype] in NARROW else _GEMM_OF.get(case.dtype, case.dtype)
        )
        if flops is None or self.bytes is None:
            return None
        return max(case.flops / flops, case.bytes / self.bytes)


def roofline(ceilings: Sequence[Record]) -> Roofline:
    """Take the highest rate that was reached for each: a busy spell only lowers them."""
    rates: dict[str, float] = {}
    for record in ceilings:
        if record.seconds:
            name = record.info["ceiling"]
            rates[name] = max(rates.get(name, 0), record.info["rate"])
    copy = rates.pop("copy", None)
    return Roofline({name.removeprefix("gemm[").removesuffix("]"): x for name, x in rates.items()}, copy)


def best_peer(row: Row) -> tuple[str, float] | None:
    times = [(name, record.seconds) for name, record in row.items() if name != "dotgen" and record.seconds]
    return min(times, key=lambda pair: pair[1], default=None)


def ratio(row: Row, peer: str | None = None) -> float | None:
    """Return a peer's time, by default the best one's, over dotgen's; None unless both have a time."""
    best = best_peer(row if peer is None else {peer: row[peer]})
    own = row["dotgen"].seconds
    return best[1] / own if best and own else None


def ratios(rows: Mapping[Case, Row], peer: str | None = None) -> dict[Case, float]:
    return {case: found for case, row in rows.items() if (found := ratio(row, peer)) is not None}


def has_fault(record: Record) -> bool:
    return record.outcome in ("failed", "crashed", "hung")
