"""From the raw figures to ratios, verdicts and Markdown."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.answers import CHAINS, Record, difference
from benchmarks.workloads import OURS, SUITES, TARGETS, Target, Workload


class Race(NamedTuple):
    workload: Workload
    records: dict[str, Record]
    ratio: float | None  # against the fastest peer that counts
    bound: float | None  # what the ratio at least is, if the only peers to go by passed their limit
    loss: bool
    notes: list[str]


Races = dict[Target, list[Race]]


def judge(target: Target, workload: Workload, ours: Record, peers: dict[str, Record], others: Iterable[Record]) -> Race:
    records, ratios, bounds, notes = {OURS: ours, **peers}, [], [], []
    for name, record in records.items():
        notes += [f"{name}: {record['note']}"] if "note" in record else []
        notes += [f"{name} could not warm up"] if "cold" in record else []
    if "seconds" not in ours:
        return Race(workload, records, None, None, True, notes)
    disagrees = False
    for name, peer in peers.items():
        if peer["status"] == "ok" and (gap := difference(ours, peer, target.tolerance)):
            disagrees = True
            notes.append(f"{name} disagrees: {gap}")
        elif peer["status"] == "ok":
            ratios.append(peer["seconds"] / ours["seconds"] * (ours["ess"] / peer["ess"] if "ess" in peer else 1))
        elif "limit" in peer and not target.cost:
            # A sampler is granted that all its draws would have been effective.
            share = ours["ess"] / (CHAINS * workload.draws) if "ess" in ours and not target.least_ess else 1
            bounds.append(peer["limit"] / ours["seconds"] * share)
    if too_few := ours.get("ess", 0) < target.least_ess:
        notes.append(f"the ESS is only {ours['ess']:.0f}")
    # A disagreement is held against bayesglm unless another peer takes its side.
    is_backed = any(other["status"] == "ok" and not difference(ours, other, target.tolerance) for other in others)
    loss = ours["status"] != "ok" or too_few or (disagrees and not is_backed)
    ratio = min(ratios) ** (-1 if target.cost else 1) if ratios else None
    return Race(workload, records, ratio, min(bounds) if bounds and not ratios else None, loss, notes)


def races(results: Record) -> Races:
    found: Races = {}
    for target in TARGETS:
        for workload in SUITES[target.suite]:
            records = results["suites"].get(target.suite, {}).get(workload.name, {})
            if peers := {name: records[name] for name in target.peers if name in records}:
                others = [record for name, record in records.items() if name != OURS]
                found.setdefault(target, []).append(judge(target, workload, records[OURS], peers, others))
    return found


def misses(target: Target, race: Race) -> bool:
    if race.loss or race.ratio is None:
        return race.loss
    return race.ratio > target.each if target.cost else race.ratio < target.each


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(record: Record) -> str:
    if "seconds" not in record:
        return f"over {record['limit']:g} s" if "limit" in record else record["status"]
    rate = f", {number(record['ess'] / record['seconds'])}/s" if "ess" in record else ""
    return f"{number(record['seconds'])} s{rate}" + ("" if record["status"] == "ok" else f", {record['status']}")


def verdict(target: Target, field: Sequence[Race]) -> list[str]:
    """How many workloads have a ratio, the worst ratio, the geometric mean, and whether the target is met."""
    ratios = [race.ratio for race in field if race.ratio and not race.loss]
    losses = sum(race.loss for race in field)
    counted, lost = f"{len(ratios)} of {len(field)}", f", {losses} lost" if losses else ""
    if not ratios:
        return [counted, "", "", f"**no**{lost}" if losses else ""]
    worst, mean = max(ratios) if target.cost else min(ratios), geometric_mean(ratios)
    missed = any(misses(target, race) for race in field) or mean < (target.mean or 0)
    unknown = any(race.ratio is None and (race.bound or 0) < target.each for race in field)
    met = f"**no**{lost}" if missed else "where counted" if unknown else "yes"
    return [counted, f"{number(worst)}×", f"{number(mean)}×", met]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def summary(found: Races) -> str:
    rows = []
    for target, field in found.items():
        goal = f"{'at most ' * target.cost}{target.each}×" + (f", mean {target.mean}×" if target.mean else "")
        rows.append([target.title, goal, *verdict(target, field)])
        if held_out := [race for race in field if race.workload.held_out]:
            rows.append(["† held out", "", *verdict(target, held_out)])
    return markdown(["What", "Target", "Counted", "Worst", "Geometric mean", "Met"], rows)


def table(target: Target, field: Sequence[Race]) -> str:
    names = [name for name in (OURS, *target.peers) if any(name in race.records for race in field)]
    rows, notes = [], []
    for race in field:
        ratio = f"{number(race.ratio)}×" if race.ratio else f"over {number(race.bound)}×" if race.bound else ""
        ratio = f"loss {ratio}".strip() if race.loss else ratio
        figures = [figure(race.records[name]) if name in race.records else "" for name in names]
        title, size = race.workload.name + " †" * race.workload.held_out, f"{race.records[OURS]['rows']:,}"
        rows.append([title, size, *figures, f"**{ratio}**" if misses(target, race) else ratio])
        notes += [f"- {race.workload.name}, {' '.join(note.split())}" for note in race.notes]
    parts = [f"## {target.title}", markdown(["Workload", "Rows", *names, "Ratio"], rows), "\n".join(notes)]
    return "\n\n".join(filter(None, parts))


def page(machine: str, found: Races) -> str:
    heading = f"# Benchmark results\n\nWritten by `python -m benchmarks` on {machine}."
    method = Path(__file__).with_name("method.md").read_text()
    return "\n\n".join([heading, summary(found), *(table(*entry) for entry in found.items()), method])
