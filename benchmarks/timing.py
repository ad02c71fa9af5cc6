"""The clock, the memory gauge and the settings that all contestants share."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

CHAINS, DRAWS, SEED = 4, 1000, 1
WARM_UP_DRAWS = 20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def timed(call: Callable[[], T], *, budget: float = 0.3) -> tuple[float, T]:
    """The best time and the last result of as many calls as start within the budget; one short call is mostly noise."""
    times: list[float] = []
    while True:
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
        if sum(times) >= budget:
            return min(times), result
        # Otherwise two results would count towards the peak memory.
        del result


def peak_memory() -> int:
    """This process's largest resident size, in bytes. Linux only, because getrusage's peak cannot be reset."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def reset_peak_memory() -> int:
    """Forget the peak that making the data caused, and return the present resident size."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()
