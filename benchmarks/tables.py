"""What a suite returns: races against peers, readings against ceilings, and their Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.answers import agree
from benchmarks.contestants import OURS
from benchmarks.worker import Record


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"### {title}", "", *lines, ""])


def status(record: Record) -> str:
    return f"skipped (over {record['limit']:g} s)" if record["status"] == "skipped" else record["status"]


@dataclass(frozen=True)
class Race:
    """bayesglm against its peers on one field of their records: per effective draw, where they have an ESS."""

    name: str
    ours: Record
    peers: dict[str, Record]
    target: float
    tolerance: float
    field: str = "seconds"

    @property
    def finishers(self) -> dict[str, Record]:
        return {name: record for name, record in {OURS: self.ours, **self.peers}.items() if record["status"] == "ok"}

    @property
    def ratio(self) -> float | None:
        costs = {name: record[self.field] / record.get("ess", 1) for name, record in self.finishers.items()}
        ours = costs.pop(OURS, None)
        return min(costs.values()) / ours if ours and costs else None

    @property
    def dissenters(self) -> list[str]:
        """Those whose answer differs from bayesglm's or, if it has none, from the first peer's."""
        records = list(self.finishers.items())
        return [name for name, record in records[1:] if not agree(records[0][1], record, self.tolerance)]

    @property
    def sound(self) -> bool:
        return self.ours["status"] == "ok" and not self.dissenters

    @property
    def verdict(self) -> str:
        if self.sound and self.ratio is None:
            return "no peer"
        return "met" if self.sound and self.ratio >= self.target else "**missed**"

    def figure(self, record: Record | None) -> str:
        if record is None or record["status"] != "ok":
            return status(record) if record else ""
        seconds = record[self.field]
        return f"{number(seconds)} s" + (f", {number(record['ess'] / seconds)}/s" if "ess" in record else "")

    def cells(self, peers: Sequence[str]) -> list[str]:
        figures = [self.figure(record) for record in (self.ours, *map(self.peers.get, peers))]
        agreement = f"**no**: {', '.join(self.dissenters)}" if self.dissenters else "yes" * (len(self.finishers) > 1)
        ratio = f"{number(self.ratio)}×" if self.ratio else ""
        return [self.name, *figures, agreement, ratio, f"{self.target:g}×", self.verdict]


@dataclass(frozen=True)
class Races:
    title: str
    rows: list[Race]
    mean_target: float | None = None

    def __str__(self) -> str:
        peers = list(dict.fromkeys(peer for race in self.rows for peer in race.peers))
        rows = [race.cells(peers) for race in self.rows]
        ratios = [race.ratio for race in self.rows if race.ratio]
        if len(ratios) > 1:
            mean, goal = geometric_mean(ratios), ["", ""]
            if self.mean_target:
                met = mean >= self.mean_target and all(race.sound for race in self.rows)
                goal = [f"{self.mean_target:g}×", "met" if met else "**missed**"]
            rows.append([f"Geometric mean of {len(ratios)}", *[""] * (len(peers) + 2), f"{number(mean)}×", *goal])
        return markdown(self.title, ["Case", OURS, *peers, "Agree", "Ratio", "Target", "Result"], rows)


@dataclass(frozen=True)
class Reading:
    """One field of a record, divided by the same field of `base` if there is one."""

    name: str
    record: Record
    field: str
    unit: str
    ceiling: float | None = None
    base: Record | None = None

    @property
    def faults(self) -> list[str]:
        return [status(record) for record in (self.record, self.base) if record and record["status"] != "ok"]

    @property
    def sound(self) -> bool:
        return not self.faults

    def cells(self) -> list[str]:
        ceiling = "" if self.ceiling is None else f"at most {number(self.ceiling)}{self.unit}"
        if self.faults:
            return [self.name, self.faults[0], ceiling, "**missed**"]
        value = self.record[self.field] / (self.base[self.field] if self.base else 1)
        verdict = "" if self.ceiling is None else "met" if value <= self.ceiling else "**missed**"
        return [self.name, number(value) + self.unit, ceiling, verdict]


@dataclass(frozen=True)
class Readings:
    title: str
    rows: list[Reading]

    def __str__(self) -> str:
        return markdown(self.title, ["Case", "Measured", "Target", "Result"], [row.cells() for row in self.rows])


Table = Races | Readings
