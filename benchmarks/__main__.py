"""Run bayesglm beside its peers, check that the answers agree, and print the ratios as Markdown.

The exit status is 1 if answers differ or bayesglm gives none. A missed speed target only shows in the tables.
"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.contestants import PEERS
from benchmarks.suites import SUITES
from benchmarks.tables import Races


def arguments() -> argparse.Namespace:
    workloads = {workload.name: workload for suite in SUITES.values() for workload in suite.WORKLOADS}
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--workloads", nargs="+", choices=workloads, metavar="NAME", help="any of %(choices)s")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, metavar="NAME", help="any of %(choices)s")
    add("--long", action="store_true", help="also sample the workloads that peers need many minutes for")
    add("--held-out", action="store_true", help="add the workloads that are kept out of tuning")
    add("--limit", type=float, default=300, metavar="SECONDS", help="for each process, set-up included (default: 300)")
    add("--output", type=Path, default=Path(__file__).with_name("measurements.jsonl"), help="to append to and resume")
    add("--only-bayesglm", action="store_true", help="measure bayesglm again, against the stored peers")
    add("--chart", type=Path, metavar="FILE.png", help="draw the ratios")
    args = parser.parse_args()
    if unknown := [name for name in args.suites if name not in SUITES]:
        parser.error(f"unknown suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    if not args.held_out and (held := [name for name in args.workloads or () if workloads[name].held_out]):
        parser.error(f"{held[0]!r} is held out; add --held-out")
    return args


def main() -> int:
    args = arguments()
    # A measurement has its own process group, and would outlive this process if a signal ended it without unwinding.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    bench = Bench(args.output, args.limit, args.workloads, args.peers, args.long, args.held_out, args.only_bayesglm)
    tables = []
    for name in args.suites or SUITES:
        for table in SUITES[name].run(bench):
            if table.rows:
                print(table, flush=True)
                tables.append(table)
    if not tables:
        sys.exit("these suites have none of these workloads")
    if args.chart:
        from benchmarks.chart import draw

        if not (races := [table for table in tables if isinstance(table, Races)]):
            sys.exit("there are no ratios to draw")
        draw(races, args.chart)
    return int(not all(row.sound for table in tables for row in table.rows))


if __name__ == "__main__":
    sys.exit(main())
