"""One factor of a formula, such as `log(x + 1)`, parsed into a tree that holds only what is allowed.

Nothing here or in `evaluation` calls `eval`. Names are swapped for placeholders before Python's parser sees the
text, so a column may be called `class` or `Sepal.Length`.
"""

import ast
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from bayesglm import limits
from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.formula.functions import BOUNDING, CONTRASTS, FACTOR_FUNCTIONS, FUNCTION_NAMES, POINTERS, plain_name

# Any letter of any script may follow the first, combining marks too, which \w leaves out.
NAME = r"\.?[^\W\d](?:[\w.]|[^\x00-\x7f\s])*+"
STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
PIECE = re.compile(
    rf"(?P<kept>{STRING}|\.?\d[\w.]*)|`(?P<quoted>[^`]*)`|(?P<name>{NAME})(?P<next>\s*(?:\(|=(?!=)))?"
    r"|(?P<operator>%in%|%/%|%%|!(?!=)|[\^#])"
)
# R's operators in Python's spelling. A comment would hide the rest of the text, so it becomes a syntax error.
OPERATORS = {"%in%": " in ", "%/%": "//", "%%": "%", "!": "~", "^": "**", "#": "$"}
CONSTANTS = {
    **dict.fromkeys(("TRUE", "True", "T"), "True"),
    **dict.fromkeys(("FALSE", "False", "F"), "False"),
    **{word: word for word in ("None", "and", "or", "not", "in")},
}
PI = ("pi", "np.pi", "numpy.pi")
SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.keyword),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.Invert, ast.Not, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


class Pi(float):
    """The constant, which keeps the user's spelling in a coefficient's name."""

    spelling = "pi"

    def __repr__(self) -> str:
        return self.spelling


@dataclass(frozen=True)
class Expression:
    """`name` is spelt as formulaic spells it. In `tree`, a name that was quoted keeps its backticks."""

    name: str
    tree: ast.expr = field(compare=False)
    columns: tuple[str, ...]

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(f"`{name}`"), (name,))

    @classmethod
    def of_tree(cls, tree: ast.expr) -> "Expression":
        if isinstance(tree, ast.Name):
            return cls.of_column(column_of(tree))
        return cls(ast.unparse(tree), tree, tuple(dict.fromkeys(_columns(tree))))

    @property
    def function(self) -> str:
        return function_of(self.tree)


def column_of(node: ast.Name) -> str:
    return node.id[1:-1] if node.id.startswith("`") else node.id


def function_of(node: ast.AST) -> str:
    return plain_name(node.func.id) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _columns(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [column_of(node)]
    if not isinstance(node, ast.Call):
        return [name for child in ast.iter_child_nodes(node) for name in _columns(child)]
    if function_of(node) == "Q":
        return [str(argument.value) for argument in node.args if isinstance(argument, ast.Constant)]
    arguments = node.args[:1] if function_of(node) in FACTOR_FUNCTIONS else [*node.args, *node.keywords]
    return [name for argument in arguments for name in _columns(argument)]


def measured_columns(node: ast.AST) -> list[str]:
    """The columns whose magnitude reaches the value, since no comparison, bound or C() stands in between."""
    if isinstance(node, ast.Compare) or function_of(node) in BOUNDING:
        return []
    if isinstance(node, ast.Name) or function_of(node) == "Q":
        return _columns(node)
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for child in children for name in measured_columns(child)]


def parse_expression(text: str, columns: Collection[str]) -> Expression:
    names: list[str] = []

    def replace(match: re.Match[str]) -> str:
        name, follows = match["name"], match["next"] or ""
        if match["kept"] or (name and follows.endswith("=")):
            return match[0]
        if match["operator"]:
            return OPERATORS[match[0]]
        if name in CONSTANTS and name not in columns and (len(name) > 1 or text[: match.start()].rstrip()[-1:] == "="):
            return CONSTANTS[name] + follows
        names.append(name or match[0])
        return f" _{len(names) - 1}{follows}"

    try:
        tree = ast.parse("(" + PIECE.sub(replace, text) + ")", mode="eval").body
        limits.require_within(_depth(tree), limits.OPERATIONS, "the nesting of operations", "compute the column first")
        tree = _Restore(names, columns).visit(tree)
        for node in ast.walk(tree):
            _check(node, text)
        return Expression.of_tree(tree)
    except BayesGLMError:
        raise
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        raise BayesGLMError(
            f"cannot read {show(text)} in the formula; it may hold columns, numbers, arithmetic, comparisons and the "
            "documented functions, with unusual column names in `backticks`"
        ) from None


@dataclass
class _Restore(ast.NodeTransformer):
    """Puts the names back in their placeholders' stead."""

    names: list[str]
    columns: Collection[str]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        node.id = self.names[int(node.id.removeprefix("_"))]
        if node.id in self.columns or node.id not in PI:
            return node
        value = Pi(math.pi)
        value.spelling = node.id
        return ast.Constant(value)


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _check(node: ast.AST, text: str) -> None:
    is_odd_constant = isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str | None)
    is_odd_call = isinstance(node, ast.Call) and not (function_of(node) and all(k.arg for k in node.keywords))
    if not isinstance(node, SYNTAX) or is_odd_constant or is_odd_call:
        raise BayesGLMError(
            f"{show(text)} is not allowed in a formula, which may hold only columns, arithmetic, comparisons and the "
            "documented functions; compute it as a column first"
        )
    if isinstance(node, ast.Compare) and any(
        isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
        for side in (node.left, *node.comparators)
    ):
        raise BayesGLMError(f"{show(text)} is ambiguous; put each comparison in parentheses, as in (a > 1) & (b < 2)")
    name = function_of(node)
    if isinstance(node, ast.Call) and name in FUNCTION_NAMES and not node.args:
        raise BayesGLMError(f"{name}() in {show(text)} needs a column as its first argument")
    if name and name not in FUNCTION_NAMES and name not in CONTRASTS:
        hint = POINTERS.get(name.rpartition(".")[2]) or suggestion(name, FUNCTION_NAMES)
        raise BayesGLMError(f"{show(name)} in {show(text)} is not a function that formulas allow; {hint}")
