"""A progress bar on standard error that appears only once a run has proved long."""

import sys
import time
from contextlib import suppress

PATIENCE = 3.0  # seconds
BAR = 30  # characters
UNWRITABLE = (AttributeError, OSError, ValueError)  # standard error is None, broken or closed


class ProgressBar:
    def __init__(self, total: int) -> None:
        self.total, self.started, self.shown = total, time.monotonic(), -1

    def __enter__(self) -> "ProgressBar":
        return self

    def show(self, done: int) -> None:
        elapsed, share = time.monotonic() - self.started, done / self.total
        with suppress(*UNWRITABLE):
            updates = 100 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10  # a log file keeps them all
            if elapsed >= PATIENCE and int(share * updates) != self.shown:
                self.shown = int(share * updates)
                left = f", {elapsed * (1 - share) / share:.0f} s left" if 0.02 < share < 1 else ""
                sys.stderr.write(f"\rSampling [{'#' * int(share * BAR):<{BAR}}] {share:4.0%}{left:<16}")
                sys.stderr.flush()

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if self.shown >= 0:
            if error is None:
                self.show(self.total)
            with suppress(*UNWRITABLE):
                sys.stderr.write("\n")
