"""A warm process for each contestant, so that none inherits another's threads, memory or imports."""

import os
import signal
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

import pandas as pd

from benchmarks.answers import Record
from benchmarks.data import other_rows
from benchmarks.workloads import Workload

WARM_UP_DRAWS, WARM_UP_SECONDS = 50, 120
# A peer is stopped this long after its limit, since its draws are diagnosed after its clock has stopped.
GRACE_SECONDS = 3


def serve(name: str, pipe: Connection, folder: str) -> None:
    os.setsid()
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    module = import_module(f"benchmarks.contestants.{name}")

    def attempt(contestant: str, workload: Workload, data: pd.DataFrame) -> Record:
        with warnings.catch_warnings(record=True) as caught, tempfile.TemporaryDirectory() as files:
            try:
                record = module.run(contestant, workload, data, Path(files))
            except Exception as error:
                return {"status": "failed", "note": f"{type(error).__name__}: {error}"}
        if name == "bayesglm" and caught:
            return record | {"status": "warned", "note": str(caught[0].message)}
        return record | {"status": "ok" if record.pop("converged", True) else "not converged"}

    while True:
        contestant, workload, data = pipe.recv()
        # PyTensor's cache is keyed by shapes, so Bambi warms up on all the rows, reversed.
        rows = data[::-1].reset_index(drop=True) if name == "bambi" else other_rows(workload, data)
        pipe.send(attempt(contestant, replace(workload, draws=WARM_UP_DRAWS), rows))
        pipe.send(attempt(contestant, workload, data))


class Worker:
    """Runs one module of `contestants`. It starts when it is needed, and again after it has been stopped."""

    def __init__(self, module: str, folder: str) -> None:
        self.module, self.folder, self.process = module, folder, None

    def measure(self, contestant: str, workload: Workload, data: pd.DataFrame, limit: float) -> Record:
        if self.process is None:
            context = get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.module, theirs, self.folder))
            self.process.start()
            theirs.close()
        record = {"status": "failed", "note": "its process ended, or did not warm up in time"}
        with suppress(EOFError, ConnectionError):
            self.pipe.send((contestant, workload, data))
            if self.pipe.poll(WARM_UP_SECONDS):
                warm_up = self.pipe.recv()
                if self.pipe.poll(limit + GRACE_SECONDS):
                    return self.pipe.recv() | ({"cold": warm_up["note"]} if warm_up["status"] == "failed" else {})
                record = {"status": "over the limit", "limit": limit}
        self.stop()
        return record

    def stop(self) -> None:
        if self.process is not None:
            # The group holds what the worker has started, such as R and its chains.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()
            self.process = None
