"""Time bayesglm beside its peers, check that the answers agree, and judge each target.

The figures go to a JSON file after every workload, and from there to the tables and the chart.
"""

import argparse
import json
import os
import platform
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from benchmarks import chart, tables
from benchmarks.answers import Record
from benchmarks.contestants import MODULES
from benchmarks.data import frame
from benchmarks.worker import Worker
from benchmarks.workloads import OURS, OWN_TENTH, SUITES, Workload

HERE = Path(__file__).parent
PUBLISHED = HERE / "results.json", HERE / "RESULTS.md", HERE.parent / "docs" / "images" / "speed.png"
PACKAGES = ("bayesglm", "bambi", "pymc", "nutpie", "arviz", "statsmodels", "scikit-learn", "gpboost")
OWN_LIMIT = 150


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--workloads", nargs="+", metavar="NAME", help="only these, as the tables name them")
    add("--tuning", action="store_true", help="leave out the held-out workloads")
    add("--peers-from", type=Path, metavar="JSON", help="measure only bayesglm, against this earlier run's peers")
    add("--output", type=Path, metavar="JSON", help="write here, with the tables and the chart beside it")
    add("--update", action="store_true", help="keep the output's figures for the workloads that are not run")
    add("--redraw", action="store_true", help="measure nothing, and write the output's tables and chart again")
    add("--limit", type=float, default=60, metavar="SECONDS", help="for a peer's call (default: 60)")
    add("--minutes", type=float, default=20, help="start no peer after this long (default: 20)")
    add("--draws", type=int, help="in each chain, for a quick trial")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    args.chosen = [
        (suite, replace(workload, draws=args.draws or workload.draws))
        for suite in args.suites or SUITES
        for workload in SUITES[suite]
        if workload.name in (args.workloads or [workload.name]) and not (args.tuning and workload.held_out)
    ]
    if unknown := set(args.workloads or ()) - {workload.name for _, workload in args.chosen}:
        parser.error(f"{unknown.pop()!r} is in none of these suites, or is held out")
    partial = args.suites or args.workloads or args.tuning or args.peers_from
    if not args.output and (args.draws or (partial and not args.update)):
        parser.error("a partial run would replace the published figures; add --output or --update")
    return args


def measure(args: argparse.Namespace, results: Record, path: Path) -> None:
    earlier = json.loads(args.peers_from.read_text())["suites"] if args.peers_from else None
    start = monotonic()

    def record(contestant: str, suite: str, workload: Workload) -> Record:
        worker, own = workers[MODULES[contestant]], MODULES[contestant] == OURS
        if not own and earlier is not None:
            return earlier.get(suite, {}).get(workload.name, {}).get(contestant, {"status": "not run"})
        if not own and monotonic() - start > 60 * args.minutes:
            return {"status": "not run"}
        rows = frame(replace(workload, rows=workload.rows // 10)) if contestant == OWN_TENTH else data
        return worker.measure(contestant, workload, rows, OWN_LIMIT if own else args.limit) | {"rows": len(rows)}

    with TemporaryDirectory() as folder, ExitStack() as stack:
        workers = {module: Worker(module, folder) for module in MODULES.values()}
        for worker in workers.values():
            stack.callback(worker.stop)
        for suite, workload in args.chosen:
            data = frame(workload)
            records = {contestant: record(contestant, suite, workload) for contestant in (OURS, *workload.peers)}
            results["suites"].setdefault(suite, {})[workload.name] = records
            path.write_text(json.dumps(results, indent=1) + "\n")
            figures = "; ".join(f"{name} {tables.figure(record)}" for name, record in records.items())
            print(f"[{monotonic() - start:4.0f} s] {suite} {workload.name}: {figures}", file=sys.stderr)


def main() -> None:
    args = arguments()
    # Workers have their own process groups, and would outlive this process if a signal ended it without unwinding.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    raw, text, image = [args.output.with_suffix(end) for end in (".json", ".md", ".png")] if args.output else PUBLISHED
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    machine = f"{os.cpu_count()} {platform.machine()} cores, with Python {platform.python_version()}, {versions}"
    results = json.loads(raw.read_text()) if args.update or args.redraw else {"machine": machine, "suites": {}}
    if not args.redraw:
        measure(args, results, raw)
    races = tables.races(results)
    text.write_text(tables.page(results["machine"], races))
    chart.draw(races, image)
    print(tables.summary(races))


if __name__ == "__main__":
    main()
