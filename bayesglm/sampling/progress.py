"""A progress bar on standard error that appears only once a run has proved long."""

import sys
import time
from typing import Any

PATIENCE = 3.0  # seconds
BAR = 30


class ProgressBar:
    def __init__(self, total: int, started: float) -> None:
        self.total, self.started, self.shown = total, started, -1
        # A log file gets ten updates, not hundreds.
        self.steps = 100 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10

    def __enter__(self) -> "ProgressBar":
        return self

    def show(self, done: int) -> None:
        elapsed, share = time.monotonic() - self.started, done / self.total
        if elapsed >= PATIENCE and int(share * self.steps) != self.shown:
            self.shown = int(share * self.steps)
            left = f", {elapsed * (1 - share) / share:.0f} s left" if 0.02 < share < 1 else ""
            sys.stderr.write(f"\rSampling [{'#' * int(share * BAR):<{BAR}}] {share:4.0%}{left:<16}")
            sys.stderr.flush()

    def __exit__(self, error: Any, *details: Any) -> None:
        if self.shown >= 0:
            if error is None:
                self.show(self.total)
            sys.stderr.write("\n")
