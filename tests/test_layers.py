import ast
from pathlib import Path

import pytest

import bayesglm

PACKAGE = Path(bayesglm.__file__).parent
LAYERS = [
    "version",
    "errors",
    "datasets",
    "design",
    "families",
    "observations",
    "partitions",
    "priors",
    "inference",
    "results",
    "model",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_downward(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesglm"):
                for alias in node.names:
                    imported = f"{node.module}.{alias.name}".split(".")[1]
                    assert imported in LAYERS[: LAYERS.index(layer) + 1], file
