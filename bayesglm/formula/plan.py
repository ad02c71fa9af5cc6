"""What the user asked for, which is known before any row is."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, cast

from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.expression import Expression, measured_columns
from bayesglm.formula.parser import Formula, GroupTerm, parse_formula
from bayesglm.formula.smooths import SmoothCall

WEIGHTS = ("frequency_weights", "variance_weights", "sampling_weights")
CENSORING, TRUNCATION = ("censored_low", "censored_high"), ("truncated_low", "truncated_high")
LIMITS = (*CENSORING, *TRUNCATION)  # each is a column or a number
KEYWORDS = ("trials", "offset", "exposure", *WEIGHTS, "event", *LIMITS)  # the roles that a column may have


@dataclass(frozen=True)
class Plan:
    """The columns that a model reads, and what for. It is known before any row is."""

    response: tuple[Expression, ...]
    roles: Mapping[str, Expression]  # by the model's keyword
    formula: Formula | None = None
    header: tuple[str, ...] = ()  # the data's columns that it takes to parse the formula again, and no others
    parts: Mapping[str, Formula] = field(default_factory=dict)  # the further formulas, by their parameter
    numbers: Mapping[str, float] = field(default_factory=dict)  # the `LIMITS` that are not columns

    @classmethod
    def of_formula(cls, text: str | Sequence[str], header: Sequence[str], keywords: Mapping[str, Any]) -> "Plan":
        keywords, numbers = without_numbers(keywords)
        for keyword, column in keywords.items():
            if not isinstance(column, str):
                raise BayesGLMError(
                    f"with a formula, {spelt(keyword)}= names a column of the data; add the values as one"
                )
        first, *further = text if isinstance(text, list | tuple) and text else [cast(str, text)]
        formula = parse_formula(first, header, list(keywords.values()))
        roles = {keyword: Expression.of_column(column) for keyword, column in keywords.items()}
        plan = cls(formula.response, roles, formula, (), _parts(further, header, formula, keywords), numbers)
        needed = {*plan.columns(), *(name for own in plan.formulas for name in own.removed)}
        return replace(plan, header=tuple(name for name in header if name in needed))

    def with_paired_trials(self) -> "Plan":
        """Read cbind(successes, failures) as successes out of their sum."""
        if not (self.formula and self.formula.paired and len(self.response) == 2) or "trials" in self.roles:
            return self
        total = Expression.of_tree(ast.BinOp(self.response[0].tree, ast.Add(), self.response[1].tree))
        total = replace(total, name=self.response_name)
        return replace(self, response=self.response[:1], roles={**self.roles, "trials": total})

    @property
    def factors(self) -> list[Expression]:
        """What the columns of the designs are made from, those that vary by group included."""
        terms = [*(t for own in self.formulas for t in own.terms), *(t for own in self.groups for t in own.terms)]
        terms += [smooth.variables for smooth in self.smooths]
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def formulas(self) -> list[Formula]:
        """One for each linear predictor, the mean's first."""
        return [self.formula, *self.parts.values()] if self.formula else []

    @property
    def text(self) -> str | list[str] | None:
        """What `GLM` was given as its formula."""
        texts = [own.text for own in self.formulas]
        return texts if self.parts else next(iter(texts), None)

    @property
    def smooths(self) -> list[SmoothCall]:
        return [smooth for own in self.formulas for smooth in own.smooths]

    @property
    def bounds(self) -> dict[str, float | None]:
        """What censors or truncates the response, with None for a column."""
        return {key: self.numbers.get(key) for key in ("event", *LIMITS) if key in self.roles or key in self.numbers}

    @property
    def is_censored(self) -> bool:
        return any(role not in TRUNCATION for role in self.bounds)

    @property
    def is_truncated(self) -> bool:
        return any(role in TRUNCATION for role in self.bounds)

    def predictor_of(self, part: str) -> int:
        return ["", *self.parts].index(part)

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        return tuple(group for own in self.formulas for group in own.groups)

    @property
    def offsets(self) -> list[Expression]:
        """The mean's."""
        return [
            *(self.formula.offsets if self.formula else ()),
            *(self.roles[k] for k in ("offset",) if k in self.roles),
        ]

    @property
    def offsets_by_predictor(self) -> list[list[Expression]]:
        return [self.offsets, *(list(own.offsets) for own in self.parts.values())]

    @property
    def terms(self) -> list[Expression]:
        """The `factors`, and every formula's offsets."""
        return [*self.factors, *(offset for own in self.offsets_by_predictor for offset in own)]

    @property
    def unbounded(self) -> set[str]:
        """The columns that serve only as limits, and so may be infinite."""
        rest = replace(self, roles={key: role for key, role in self.roles.items() if key not in LIMITS})
        return set(self.columns()) - set(rest.columns()) if len(rest.roles) < len(self.roles) else set()

    @property
    def measured_columns(self) -> list[str]:
        """The columns whose magnitude reaches η."""
        return list(dict.fromkeys(name for x in self.terms for name in measured_columns(x.tree)))

    @property
    def response_name(self) -> str:
        return " + ".join(y.name for y in self.response)

    def columns(self, training: bool = True, grouping: bool = True) -> list[str]:
        """The columns needed to fit, or else to predict a mean. Without `grouping`, a row's levels are not needed."""
        by = [variable for term in self.groups for variable in term.by] if grouping else []
        roles = [role for keyword, role in self.roles.items() if training or keyword in ("exposure", *TRUNCATION)]
        expressions = [*(self.response if training else ()), *self.factors, *by, *self.terms, *roles]
        return list(dict.fromkeys(name for expression in expressions for name in expression.columns))


def spelt(keyword: str) -> str:
    """The keyword by which users give a role."""
    return keyword.partition("_")[0] if keyword in LIMITS else keyword


def without_numbers(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, float]]:
    """The keywords that give columns, and the limits that are numbers."""
    numbers = {key: float(value) for key, value in keywords.items() if key in LIMITS and isinstance(value, Real)}
    return {key: value for key, value in keywords.items() if key not in numbers}, numbers


def _parts(
    texts: Sequence[str], header: Sequence[str], mean: Formula, keywords: Mapping[str, str]
) -> dict[str, Formula]:
    parts: dict[str, Formula] = {}
    for text in texts:
        own = parse_formula(text, header, list(keywords.values()), mean)
        name = " + ".join(y.name for y in own.response)
        if name in header and not set(header).issuperset(column for y in mean.response for column in y.columns):
            raise BayesGLMError(f"the response's formula comes first, so put {show(text)} before {show(mean.text)}")
        if name in parts:
            raise BayesGLMError(f"{show(name)} has two formulas; join their terms in one")
        parts[name] = replace(own, groups=tuple(group._replace(part=name) for group in own.groups))
    return parts
