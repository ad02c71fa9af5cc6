"""Wilkinson formulas: the algebra of terms, as R and formulaic define it, with its cost bounded as it expands."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bayesglm import limits
from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.formula.expression import NAME, STRING, Expression, parse_expression
from bayesglm.formula.smooths import SmoothCall

Term = tuple[Expression, ...]  # the intercept is the empty term
Terms = dict[frozenset[Expression], Term]  # in order of appearance; a:b and b:a are one term

TOKEN = re.compile(
    rf"\s*(?:`(?P<quoted>[^`]*)`|(?P<call>(?:{NAME})\s*\(|\{{)|(?P<name>{NAME})|(?P<other>\d[\w.]*|\*\*|%in%|\S))"
)
BRACKET = re.compile(rf"{STRING}|`[^`]*`|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")
Tokens = list[str | Expression]
INTERCEPT: Terms = {frozenset(): ()}


class GroupTerm(NamedTuple):
    """(terms | by), or (terms || by) if the effects are not `correlated`."""

    terms: tuple[Term, ...]
    by: Term
    correlated: bool
    part: str = ""  # the parameter in whose formula it stands, unless that is the mean


@dataclass(frozen=True)
class Formula:
    text: str
    response: tuple[Expression, ...]
    terms: tuple[Term, ...]  # by degree, so the intercept comes first
    offsets: tuple[Expression, ...]
    paired: bool  # whether the response was written cbind(...)
    removed: frozenset[str]  # the columns that follow a minus
    groups: tuple[GroupTerm, ...] = ()
    smooths: tuple[SmoothCall, ...] = ()


def in_part(part: str, name: str) -> str:
    """What a column, a term or a grouping factor is called in a parameter's formula."""
    return f"{part}_{name}" if part else name


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) if term else "Intercept"


def parse_formula(
    text: str, columns: Sequence[str], reserved: Collection[str] = (), mean: Formula | None = None
) -> Formula:
    """Parse a formula. In it, `.` stands for the `columns` that are neither in the response nor `reserved`.

    After the `mean`'s, a formula has a parameter on its left, and no column.
    """
    if not isinstance(text, str):
        raise BayesGLMError(
            f"the formula must be text such as 'y ~ x', not {type(text).__name__}; for arrays use GLM.from_arrays"
        )
    limits.require_within(len(text), limits.FORMULA_LENGTH, "the formula's length", "use '.' or GLM.from_arrays")
    tokens = list(_tokens(text, set(columns)))
    if "|" in tokens and "~" in tokens[tokens.index("|") :]:
        raise BayesGLMError("'|' has no meaning in the response; give trials=, exposure= or weights as keywords")
    if tokens.count("~") != 1 or "~" in (tokens[0], tokens[-1]):
        raise BayesGLMError(f"a formula has a response, one '~' and predictors, as in 'y ~ x + g', not {show(text)}")
    split = tokens.index("~")
    response, paired = _response(tokens[:split])
    observed = mean.response if mean else response
    taken = {*reserved, *(name for y in observed for name in y.columns)}
    taken |= {
        name for token in tokens if isinstance(token, Expression) and _stands_alone(token) for name in token.columns
    }
    fixed, bars = _without_bars(tokens[split + 1 :])
    taken |= {
        name for _, right, _ in bars for token in right if isinstance(token, Expression) for name in token.columns
    }
    parser = _Parser(fixed, [name for name in columns if name not in taken])
    terms, groups = parser.parse(), tuple(group for bar in bars for group in parser.group_terms(*bar))
    if parser.removed:
        _check_removed(parser.removed, text, columns)
    offsets = tuple(_offset(term) for term in terms if any(map(_is_offset, term)))
    smooths = tuple(_smooth(term) for term in terms if any(map(_is_smooth, term)))
    kept = sorted((term for term in terms if not any(map(_stands_alone, term))), key=len)
    for y in observed:
        is_smoothed = any(y in smooth.variables for smooth in smooths)
        if (y,) in kept or is_smoothed or any((y,) in group.terms or y in group.by for group in groups):
            raise BayesGLMError(f"{show(y.name)} is the response, so it cannot be a predictor too")
    removed = frozenset(name for factor in parser.removed for name in factor.columns)
    return Formula(text, response, tuple(kept), offsets, paired, removed, groups, smooths)


def _without_bars(tokens: Tokens) -> tuple[Tokens, list[tuple[Tokens, Tokens, bool]]]:
    """The fixed part, and each group term's two sides and whether it has a single bar."""
    fixed, bars, depth, opened = list[str | Expression](), [], 0, 0
    for token, following in zip(tokens, [*tokens[1:], "+"]):
        opened = opened if depth else len(fixed)
        depth += (token == "(") - (token == ")")
        fixed.append(token)
        if token == ")" and not depth and "|" in fixed[opened:] and following in ("+", "-"):
            before, inside = fixed[:opened], fixed[opened + 1 : -1]
            bar, count = inside.index("|"), inside.count("|")
            is_outermost = bar > 0 and inside[:bar].count("(") == inside[:bar].count(")")
            if before[-1:] in ([], ["+"]) and inside[bar : bar + count] in (["|"], ["|", "|"]) and is_outermost:
                fixed = before[:-1]
                bars.append((inside[:bar], inside[bar + count :], count == 1))
    if "|" in fixed:
        raise BayesGLMError(
            "a group term stands in parentheses of its own and is added to the rest, as in 'y ~ x + (1 + x | g)'; "
            "for a logical or, write I(a | b)"
        )
    return fixed or ["1"], bars


def _check_removed(removed: set[Expression], text: str, columns: Sequence[str]) -> None:
    """Nothing reads what follows a minus, so a slip there would otherwise give another model in silence."""
    known, bare = set(columns), re.sub(rf"`[^`]*`|{STRING}", " ", text)
    for name in columns:
        if "-" in name and name in bare and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            raise BayesGLMError(
                f"{show(name)} is a column, but in a formula '-' removes a term; write the name in `backticks`, or "
                "put spaces around the '-'"
            )
    for factor in sorted(removed, key=lambda factor: factor.name):
        if _is_offset(factor):
            raise BayesGLMError("an offset cannot be subtracted; put the sign inside, as in offset(-x)")
        for name in factor.columns:
            if name not in known:
                raise BayesGLMError(f"the data has no column {show(name)}; {suggestion(name, columns)}")


def _is_offset(factor: Expression) -> bool:
    return factor.function == "offset"


def _is_smooth(factor: Expression) -> bool:
    return factor.function == "s"


def _stands_alone(factor: Expression) -> bool:
    return _is_offset(factor) or _is_smooth(factor)


def _smooth(term: Term) -> SmoothCall:
    if len(term) > 1:
        raise BayesGLMError(
            f"a smooth stands alone, unlike {show(term_name(term))}; for a curve in each level of g write "
            "g + s(x, by=g), and for a surface s(x, z)"
        )
    return SmoothCall.of(term[0])


def _offset(term: Term) -> Expression:
    call = term[0].tree
    if len(term) > 1 or not isinstance(call, ast.Call) or len(call.args) != 1 or call.keywords:
        raise BayesGLMError(f"offset() takes one expression and stands alone, unlike {show(term_name(term))}")
    return Expression.of_tree(call.args[0])


def _tokens(text: str, columns: Collection[str]) -> Iterator[str | Expression]:
    position, end = 0, len(text.rstrip())
    while position < end and (match := TOKEN.match(text, position)):
        position = match.end()
        if match["call"]:
            position = _closing(text, position - 1)
            source = text[match.start("call") : position]
            yield parse_expression(source[1:-1] if source[0] == "{" else source, columns)
        else:
            yield match["other"] or Expression.of_column(match["name"] or match["quoted"])


def _closing(text: str, opening: int) -> int:
    depth = 0
    for match in BRACKET.finditer(text, opening, opening + limits.EXPRESSION_LENGTH):
        depth += bool(match["opens"]) - bool(match["closes"])
        limits.require_within(depth, limits.NESTING, "the formula's nesting", "compute the expression as a column")
        if depth == 0:
            return match.end()
    if len(text) - opening > limits.EXPRESSION_LENGTH:
        raise BayesGLMError(
            f"{show(text[opening:])} is not closed within {limits.EXPRESSION_LENGTH:,} characters, the limit on the "
            "length of an expression; compute it as a column"
        )
    raise BayesGLMError(f"the bracket in {show(text[opening:])} is never closed")


def _response(tokens: Tokens) -> tuple[tuple[Expression, ...], bool]:
    response = [token for token in tokens[::2] if isinstance(token, Expression)]
    if 2 * len(response) != len(tokens) + 1 or any(token != "+" for token in tokens[1::2]):
        raise BayesGLMError(
            "the response must be a column, a function of columns, or several joined by '+'; put arithmetic in I(...) "
            "and unusual names in `backticks`, and for successes out of a total use trials="
        )
    call = response[0].tree
    paired = len(response) == 1 and isinstance(call, ast.Call) and response[0].function == "cbind"
    if paired and isinstance(call, ast.Call):
        response = [Expression.of_tree(part) for part in (*call.args, *(keyword.value for keyword in call.keywords))]
    if len(set(response)) != len(response) or not response:
        raise BayesGLMError("the response must name each of its columns once")
    return tuple(response), paired


class _Parser:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, tokens: Tokens, rest: list[str]) -> None:
        self.tokens, self.rest = tokens[::-1], rest
        self.depth = self.formed = 0
        self.removed: set[Expression] = set()

    def parse(self) -> list[Term]:
        terms = self._sum(dict(INTERCEPT))
        if self.tokens:
            raise self._unexpected(self.tokens[-1])
        return list(terms.values())

    def group_terms(self, left: Tokens, right: Tokens, correlated: bool) -> list[GroupTerm]:
        """One for each factor on the right, as a/b has a and a:b."""
        self.tokens = left[::-1]
        terms = tuple(sorted(self.parse(), key=len))
        self.tokens = right[::-1]
        factors = [term for term in self.parse() if term]
        if not terms or not factors or "1" in right:
            raise BayesGLMError("a group term names its effects and then a grouping column, as in (1 | g) or (x | g)")
        if any(_is_offset(factor) for term in (*terms, *factors) for factor in term):
            raise BayesGLMError("an offset has no coefficient to vary by group; put it outside the group term")
        if any(_is_smooth(factor) for term in (*terms, *factors) for factor in term):
            raise BayesGLMError("a smooth cannot stand in a group term; for a curve in each level write s(x, by=g)")
        return [GroupTerm(terms, by, correlated) for by in factors]

    def _take(self, *symbols: str) -> str:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in symbols else ""

    def _unexpected(self, token: str | Expression) -> BayesGLMError:
        return BayesGLMError(
            f"unexpected {show(getattr(token, 'name', token))} in the formula; join terms with + - * / or :, put "
            "arithmetic in I(...), and put names with spaces, symbols or a leading digit in `backticks`"
        )

    def _spend(self, count: int) -> None:
        self.formed += count
        limits.require_within(self.formed, limits.EXPANSION, "the formula's expansion", "name fewer interactions")

    def _sum(self, terms: Terms) -> Terms:
        sign = self._take("+", "-") or "+"
        while sign:
            while repeated := self._take("+", "-"):
                sign = "+" if repeated == sign else "-"
            zero = bool(self._take("0"))
            operand = INTERCEPT if zero else self._product()
            self._spend(len(operand))
            for key, term in operand.items():
                if (sign == "+") != zero:
                    terms.setdefault(key, term)
                elif self.depth and not term:
                    raise BayesGLMError("to drop the intercept, write '0 +' or '- 1' outside the parentheses")
                else:
                    terms.pop(key, None)
                    self.removed |= key
            limits.require_within(len(terms), limits.TERMS, "the number of terms", "use GLM.from_arrays")
            sign = self._take("+", "-")
        return terms

    def _product(self) -> Terms:
        left = self._interaction()
        while symbol := self._take("*", "/", "%in%"):
            right = self._interaction()
            if symbol == "*":
                left = self._union(left, right, self._cross(left, right))
            elif symbol == "/":
                left = self._union(left, self._cross(_whole(left), right))
            else:
                left = self._cross(left, _whole(right))
        return left

    def _interaction(self) -> Terms:
        left = self._power()
        while self._take(":"):
            left = self._cross(left, self._power())
        return left

    def _power(self) -> Terms:
        base = self._atom()
        if not self._take("^", "**"):
            return base
        exponent = self.tokens.pop() if self.tokens else ""
        if len(base) < 2 or not (isinstance(exponent, str) and re.fullmatch(r"[1-9]\d?", exponent)):
            name = term_name(next(iter(base.values()))) if len(base) == 1 else "x"
            power = getattr(exponent, "name", exponent)
            raise BayesGLMError(
                f"in a formula, ^ crosses terms, as in (a + b + c)^2; for a power write I({name}^{power}), "
                f"or poly({name}, 2)"
            )
        result = base
        for _ in range(min(int(exponent), len(base)) - 1):
            result = self._cross(result, base)
        return result

    def _atom(self) -> Terms:
        if not self.tokens:
            raise BayesGLMError("the formula ends where a term should follow")
        token = self.tokens.pop()
        if isinstance(token, Expression):
            return {frozenset([token]): (token,)}
        if token == "1":
            return dict(INTERCEPT)
        if token == ".":
            return {frozenset([column]): (column,) for column in map(Expression.of_column, self.rest)}
        if token != "(":
            raise self._unexpected(token)
        self.depth += 1
        limits.require_within(self.depth, limits.NESTING, "the formula's nesting", "use fewer parentheses")
        terms = self._sum({})
        if not self._take(")"):
            raise (
                self._unexpected(self.tokens[-1])
                if self.tokens
                else BayesGLMError("a '(' in the formula is never closed")
            )
        self.depth -= 1
        return terms

    def _union(self, *parts: Terms) -> Terms:
        self._spend(sum(map(len, parts)))
        terms: Terms = {}
        for part in parts:
            terms |= {key: term for key, term in part.items() if key not in terms}
        return terms

    def _cross(self, left: Terms, right: Terms) -> Terms:
        self._spend(len(left) * len(right))
        terms: Terms = {}
        for left_key, first in left.items():
            for right_key, second in right.items():
                if (key := left_key | right_key) not in terms:
                    limits.require_within(len(key), limits.FACTORS_IN_TERM, "the order of an interaction", "lower it")
                    terms[key] = tuple(dict.fromkeys(first + second))
            limits.require_within(len(terms), limits.TERMS, "the number of terms", "name fewer interactions")
        return terms


def _whole(terms: Terms) -> Terms:
    """The interaction of every factor among the terms."""
    factors = tuple(dict.fromkeys(factor for term in terms.values() for factor in term))
    return {frozenset(factors): factors}
