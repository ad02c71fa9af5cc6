"""Which columns a command wants from a table, as far as that is known before the table is opened."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bayesglm.formula.expression import CONSTANTS, NAME, PI, STRING, Expression, function_of
from bayesglm.formula.functions import FACTOR_FUNCTIONS
from bayesglm.formula.plan import Plan

MENTION = re.compile(rf"{STRING}|`([^`]*)`|\d[\w.]*|({NAME})(\s*(?:\(|=(?!=)))?")
HYPHENATED = re.compile(r"[\w.]+(?:-[\w.]+)+")
WORDS = {"and", "or", "not", "in"}
OTHERS = "\0"  # stands for the columns that only the file can name

Label = str | float | bool


@dataclass(frozen=True)
class Wanted:
    names: Sequence[str]  # the columns that must be there
    labels: Mapping[str, Sequence[Label]] = field(default_factory=dict)  # columns of labels, with the levels if known
    rest: bool = False  # whether the other columns are wanted too, for a "."
    aligned: bool = False  # whether each row will be answered, so that one of empty cells must stay
    copied: Sequence[str] = ()  # the columns that are also wanted as they were written
    optional: Sequence[str] = ()
    verbatim: Sequence[str] = ()  # optional too, but only in this letter case
    ways_out: Mapping[str, str] = field(default_factory=dict)  # what to add to the refusal if a column is absent

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.copied]))


def copy_of(name: str) -> str:
    """Where a frame holds a copied column. No header can collide with it, since a file with a NUL is refused."""
    return f"\0{name}"


def label_columns(plan: Plan) -> dict[str, Sequence[Label]]:
    """The columns that a formula takes as labels, even where they look like numbers."""
    labels: dict[str, Sequence[Label]] = {}
    for expression in (*plan.response, *plan.factors):
        if len(expression.columns) != 1:
            continue
        (name,) = expression.columns
        texts = [
            constant.value
            for node in ast.walk(expression.tree)
            if isinstance(node, ast.Compare)
            for constant in ast.walk(node)
            if isinstance(constant, ast.Constant) and isinstance(constant.value, str)
        ]
        if texts or is_declared_factor(expression):
            labels[name] = (*labels.get(name, ()), *texts)
    # A column that is also a predictor, as in year + (1 | year), is read as that predictor needs it.
    measured = plan.measured_columns
    grouping = (labelled_column(variable) for term in plan.groups for variable in term.by)
    return {name: () for name in grouping if name and name not in measured} | labels


def labelled_column(expression: Expression) -> str | None:
    """The column whose own values are a factor's labels, if there is one."""
    is_column = expression.columns == (expression.name,) or is_declared_factor(expression)
    return expression.columns[0] if is_column else None


def is_declared_factor(expression: Expression) -> bool:
    """Whether it is a column under C() or its like."""
    call = expression.tree
    if not isinstance(call, ast.Call) or expression.function not in FACTOR_FUNCTIONS or not call.args:
        return False
    return isinstance(call.args[0], ast.Name) or function_of(call.args[0]) == "Q"


def wanted_to_fit(
    formulas: Sequence[str], roles: Mapping[str, str], levels: Mapping[str, Sequence[Label]], groupings: Sequence[str]
) -> Wanted:
    """`groupings` are the columns of labels that --cluster, --strata and --by name."""
    formula = " ".join(formulas)
    mentioned = {quoted or name for quoted, name, call in MENTION.findall(formula) if (quoted or name) and not call}
    plan = Plan.of_formula(formulas, [OTHERS, *sorted(mentioned - WORDS)], roles)
    used, rest = plan.columns(), OTHERS in plan.columns()
    # A formula reads "pi" or "a-b" differently if a column has that very name, so the file must settle these.
    constants = mentioned & {*CONSTANTS, *PI} - {term.name for term in (*plan.response, *plan.factors)}
    names = [name for name in used if name not in constants]
    if rest:
        names = [name for y in (*plan.response, *plan.roles.values()) for name in y.columns if name not in constants]
    # A column that is only subtracted, as in ". - id", must be found, but its cells do not matter.
    labels = label_columns(plan) | dict.fromkeys(mentioned - constants - set(used), ("",)) | dict(levels)
    for grouping in groupings:
        names.append(grouping)
        labels = labels if grouping in used or rest else {grouping: ()} | labels
    verbatim = [*constants, *HYPHENATED.findall(formula)]
    return Wanted(names, labels, rest, optional=sorted(mentioned - constants), verbatim=verbatim)
