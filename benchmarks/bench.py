"""What a suite works with: the user's selection, and measurements that are taken once and kept."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.contestants import OURS
from benchmarks.worker import Record, isolate
from benchmarks.workloads import Workload


@dataclass
class Bench:
    output: Path
    limit: float
    workloads: list[str] | None
    peers: list[str]
    long: bool
    held_out: bool
    only_ours: bool

    def __post_init__(self) -> None:
        self.output.parent.mkdir(parents=True, exist_ok=True)
        self.output.touch()
        # A run that was killed while writing leaves half a line.
        text = self.output.read_bytes()
        with self.output.open("r+b") as file:
            file.truncate(text.rfind(b"\n") + 1)
        records = map(json.loads, self.output.read_text().splitlines())
        self.records = {json.dumps(record["job"]): record for record in records}
        self.fresh: set[str] = set()

    def select(self, workloads: Iterable[Workload], *, long: bool = False) -> list[Workload]:
        allowed = [workload for workload in workloads if self.held_out or not workload.held_out]
        if self.workloads:
            return [workload for workload in allowed if workload.name in self.workloads]
        return [workload for workload in allowed if long or self.long or not workload.long]

    def measure(self, task: Callable[..., Record], contestant: str, workload: Workload, **options: object) -> Record:
        """The record of `task(contestant, workload, **options)`, from the file if it is there."""
        # The whole workload is in the key, so that editing one cannot pair new figures with old ones.
        job = {"task": f"{task.__module__}.{task.__name__}", "contestant": contestant, **asdict(workload), **options}
        key = json.dumps(job)
        if key not in self.fresh and self.is_due(contestant, self.records.get(key)):
            print(job["task"].partition("suites.")[2], workload.name, *options.values(), contestant, file=sys.stderr)
            outcome = isolate(partial(task, contestant, workload, **options), self.limit)
            self.records[key] = {"job": job, "date": datetime.now(UTC).isoformat(timespec="seconds"), **outcome}
            self.fresh.add(key)
            with self.output.open("a") as file:
                print(json.dumps(self.records[key]), file=file)
            if outcome["status"] != "ok":
                print(f"  {outcome['status']}", outcome.get("error", ""), file=sys.stderr)
        return self.records.get(key, {"status": "not measured"})

    def measure_peers(
        self, task: Callable[..., Record], peers: Iterable[str], workload: Workload, **options: object
    ) -> dict[str, Record]:
        return {peer: self.measure(task, peer, workload, **options) for peer in peers if peer in self.peers}

    def is_due(self, contestant: str, stored: Record | None) -> bool:
        if self.only_ours:
            return contestant == OURS
        return stored is None or stored["status"] == "failed" or stored.get("limit", self.limit) < self.limit
