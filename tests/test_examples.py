"""Every example runs as a user would run it, without a warning, and reaches its conclusion."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
CONCLUSIONS = {
    "arviz_diagnostics.py": r"0 divergences.*Wrote plot_pair\.png.*elpd_loo +-43[45]\.",
    "classical_glm.py": r"AIC (\S+) and \1\n",
    "count_models.py": r"AIC:\n[^\n]*\nnegative_binomial.*cross-validation:\n[^\n]*\nwith ",
    "dask_cluster.py": r"Claims expected: (\d+), observed: \1\n",
    "gaussian_process.py": r"without the process: 0\.3.*with the process: 0\.[12]",
    "insurance.py": r"two models: premiums are off by \d%.*tweedie: premiums are off by \d%",
    "lifetimes.py": r"lasts 3\.55 times",  # survreg's coefficient is 1.267
    "smooth_curves.py": r"s\(selfLR\).*difference +5 - 4 +0\.[234]",
    # With losses of four to one, the best allowance is the 80% quantile.
    "priors_to_decision.py": r"It covers (7[7-9]|8[0-3])%",
    "softmax_classification.py": r"Held-out accuracy [56]\d%; [a-z ]+ [34]\d%",
}


def run(script, folder):
    environment = os.environ | {"PYTHONUTF8": "1"}
    done = subprocess.run([sys.executable, script], cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert not re.search("BayesGLMWarning|ConvergenceWarning", done.stderr), done.stderr
    return done.stdout


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda script: script.name)
def test_script(script, tmp_path):
    output = run(script, tmp_path)
    assert re.search(CONCLUSIONS.get(script.name, r"\d"), output, re.DOTALL), output


def test_notebook(tmp_path):
    cells = json.loads((EXAMPLES / "first_analysis.ipynb").read_text(encoding="utf-8"))["cells"]
    script = tmp_path / "notebook_cells.py"
    script.write_text("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), "utf-8")
    run(script, tmp_path)
    assert "selfLR" in (tmp_path / "vote.html").read_text(encoding="utf-8")


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[(.*?)\]", (EXAMPLES / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.iterdir() if path.suffix in (".py", ".ipynb"))
