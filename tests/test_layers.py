import ast
import graphlib
from pathlib import Path

import bayesglm

PACKAGE = Path(bayesglm.__file__).parent
LAYERS = [
    *("version", "errors", "limits", "threads", "datasets", "linalg", "data", "formula", "families", "model"),
    *(
        "priors",
        "density",
        "optimize",
        "marginal",
        "sampling",
        "classical",
        "results",
        "storage",
        "plots",
        "report",
        "api",
        "cli",
    ),
]
MODULES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
    if not (file.parent == PACKAGE and file.stem.startswith("__"))
}


def imported_by(module):
    """The package's modules that one imports, at its top or anywhere later."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    own = (name.removeprefix("bayesglm.") for name in names if name.startswith("bayesglm."))
    return {name if name in MODULES else name.rpartition(".")[0] for name in own}


def test_imports_point_downward():
    for module in MODULES:
        below = LAYERS[: LAYERS.index(module.split(".")[0]) + 1]
        assert [name for name in imported_by(module) if name.split(".")[0] not in below] == [], module


def test_no_files_import_one_another_in_a_circle():
    order = list(graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES}).static_order())
    assert order.index("errors") < order.index("api.glm")
