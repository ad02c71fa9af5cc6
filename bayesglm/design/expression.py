"""One factor of a formula, such as `log(x + 1)`, parsed into a tree that holds only what is allowed.

Nothing here or in `evaluation` calls `eval`. Names are swapped for placeholders before Python's parser sees the
text, so a column may be called `class` or `Sepal.Length`.
"""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from bayesglm.design import limits
from bayesglm.design.functions import CONTRASTS, FACTOR_FUNCTIONS, FUNCTION_NAMES, POINTERS, plain_name
from bayesglm.errors import BayesGLMError, show, suggestion

NAME = r"\.?[^\W\d][\w.]*"
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
PIECE = re.compile(
    rf"(?P<kept>{STRING}|\.?\d[\w.]*)|`(?P<quoted>[^`]*)`|(?P<name>{NAME})(?P<next>\s*(?:\(|=(?!=)))?|[\^#]"
)
CONSTANTS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False", "None": "None"}
SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.keyword),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.Invert, ast.Not, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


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


def parse_expression(text: str, columns: Collection[str]) -> Expression:
    limits.require_within(len(text), limits.EXPRESSION_LENGTH, "the length of an expression", "compute it as a column")
    names: list[str] = []

    def replace(match: re.Match[str]) -> str:
        name, follows = match["name"], match["next"] or ""
        if match["kept"] or (name and follows.endswith("=")):
            return match[0]
        if name is None and match["quoted"] is None:
            return "**" if match[0] == "^" else "$"
        if name not in columns and (name in CONSTANTS or name in ("and", "or", "not", "in")):
            return CONSTANTS.get(name, name) + follows
        names.append(name or match[0])
        return f" _{len(names) - 1}{follows}"

    try:
        tree = ast.parse("(" + PIECE.sub(replace, text.replace("%in%", " in ")) + ")", mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names[int(node.id[1:])]
        for node in ast.walk(tree):
            _check(node, text)
        return Expression.of_tree(tree)
    except BayesGLMError:
        raise
    except (SyntaxError, ValueError, IndexError, RecursionError):
        raise BayesGLMError(
            f"cannot read {show(text)} in the formula; it may hold columns, numbers, arithmetic, comparisons and the "
            "documented functions, with unusual column names in `backticks`"
        ) from None


def _check(node: ast.AST, text: str) -> None:
    is_odd_constant = isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str | None)
    is_odd_call = isinstance(node, ast.Call) and not (function_of(node) and all(k.arg for k in node.keywords))
    if not isinstance(node, SYNTAX) or is_odd_constant or is_odd_call:
        raise BayesGLMError(
            f"{show(text)} is not allowed in a formula, which may hold only columns, arithmetic, comparisons and the "
            "documented functions; compute it as a column first"
        )
    if isinstance(node, ast.Compare) and any(
        isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
        for side in (node.left, *node.comparators)
    ):
        raise BayesGLMError(f"{show(text)} is ambiguous; put each comparison in parentheses, as in (a > 1) & (b < 2)")
    name = function_of(node)
    if name and name not in FUNCTION_NAMES and name not in CONTRASTS:
        hint = POINTERS.get(name.rpartition(".")[2]) or suggestion(name, FUNCTION_NAMES)
        raise BayesGLMError(f"{show(name)} in {show(text)} is not a function that formulas allow; {hint}")
