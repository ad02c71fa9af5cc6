"""One measurement in a process of its own, so that no contestant inherits another's threads, memory or imports."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Record = dict[str, Any]


def isolate(task: Callable[[], Record], limit: float) -> Record:
    """Run a picklable task. The record's status is ok, not converged, failed or skipped."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "task").write_bytes(pickle.dumps(task))
        # A killed task cannot clean up, so its temporary files go where this process will.
        environment = os.environ | {"TMPDIR": name}
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "benchmarks.worker", name]
            child = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            code = child.wait(limit)
        except subprocess.TimeoutExpired:
            return {"status": "skipped", "limit": limit}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if code:
            return {"status": "failed", "error": f"{(folder / 'log').read_text()[-2000:]}exit status {code}"}
        record = json.loads((folder / "record").read_text())
        return {"status": "ok" if record.pop("converged", True) else "not converged", **record}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    record = pickle.loads((folder / "task").read_bytes())()
    (folder / "record").write_text(json.dumps(record, default=lambda value: value.item()))
