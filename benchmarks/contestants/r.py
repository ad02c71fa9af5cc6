"""The peers in R, which share one session and are timed inside it."""

import json
import re
import subprocess
from dataclasses import asdict
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks import answers
from benchmarks.answers import CHAINS, Record, estimates, posterior, printed, timed
from benchmarks.data import terms
from benchmarks.workloads import Workload

# What a user of R would type to get the command's table.
SCRIPTS = {
    "lme4": "lme4::lmer(y ~ {y}, rows, REML = FALSE)",
    "gam": "mgcv::gam(y ~ {y}, data = rows, method = 'REML')",
    "glmmTMB": "glmmTMB::glmmTMB(y ~ {y}, rows, dispformula = ~ {sigma})",
}


@cache
def session() -> subprocess.Popen:
    command = ["Rscript", Path(__file__).with_name("peers.R")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(contestant: str, workload: Workload, data: pd.DataFrame, folder: Path) -> Record:
    data.to_csv(path := folder / "data.csv", index=False)
    right = {part: re.sub(r"\bs\((\w+)", r"s(\1, bs = 'cr'", text) for part, text in terms(workload, data).items()}
    if workload.call == "command":
        script = f"rows <- read.csv('{path}'); summary({SCRIPTS[contestant].format(**right)})"
        seconds, text = timed(lambda: subprocess.check_output(["Rscript", "-e", script], text=True))
        return {"seconds": seconds, **printed(text, workload.focus)}
    settings = {
        name: getattr(answers, name) for name in ("CHAINS", "CORES", "SEED", "CHECKED_ROWS", "HORSESHOE_EFFECTS")
    }
    job = asdict(workload) | settings | {"peer": contestant, "terms": right, "folder": str(folder)}
    print(json.dumps(job), file=session().stdin, flush=True)
    reply = json.loads(next(line for line in session().stdout if line.startswith("{")))
    if "error" in reply:
        raise RuntimeError(reply["error"])
    record = {"seconds": reply["seconds"], "converged": reply["converged"]}
    if contestant != "rstanarm":
        return record | estimates(reply["estimates"], list(reply["estimates"].values()))
    draws = {name: x.to_numpy().reshape(CHAINS, -1) for name, x in pd.read_csv(folder / "draws.csv").items()}
    parameters = [x for name, x in draws.items() if not re.fullmatch(r"row\d+", name)]
    return record | posterior({name: draws[name] for name in reply["compared"]}, parameters)
