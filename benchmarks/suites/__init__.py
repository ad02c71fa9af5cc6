"""The suites. Each is a module with `WORKLOADS` and `run(bench)`, which yields tables; list a new one here."""

from importlib import import_module

NAMES = [
    "sample",
    "fit",
    "approximate",
    "startup",
    "results",
    "large",
    "kernel",
]
SUITES = {name: import_module(f"{__name__}.{name}") for name in NAMES}
