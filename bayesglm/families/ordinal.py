"""The cumulative ordinal family: link P(y ≤ k) = cutpoint k − η."""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy import exp, log, maximum, where
from numpy.typing import NDArray

from bayesglm.data.cells import Cells
from bayesglm.errors import ResponseError, listing, show
from bayesglm.families.auxiliary import Cutpoints
from bayesglm.families.base import Constraint, Curvature, Expansion, Family, RowFunction
from bayesglm.families.links import TO_LOGIT, Reparametrization
from bayesglm.families.multinomial import draw_classes
from bayesglm.families.special import Real


def edges(label: Real, eta: Real, aux: Real) -> tuple[Real, Real]:
    """The cutpoints under and over a label, minus η. The end labels repeat their only cutpoint."""
    lower = upper = aux[0] - eta
    for k in range(1, len(aux)):
        lower = lower + where(label > k, aux[k], 0.0)
        upper = upper + where(label >= k, aux[k], 0.0)
    return lower, upper


def between(lower: Real, upper: Real, first: Real, last: Real) -> tuple[Real, Real, Real, Real]:
    """log(F(upper) − F(lower)) for the logistic F, as log F(upper)(1 − F(lower))(1 − exp(lower − upper)).

    Also returns F(lower), 1 − F(upper), and the slope of the third factor's logarithm.
    """
    low, high = where(first, 0.0, exp(-abs(lower))), where(last, 0.0, exp(-abs(upper)))
    ratio = where(first | last, 0.0, exp(lower - upper))
    lower, upper = where(first, -1.0, lower), where(last, 1.0, upper)
    inverse = 1 / ((1 + low) * (1 + high) * (1 - ratio))
    gap = inverse * (1 - ratio)
    value = log(gap * (1 - ratio)) - maximum(lower, 0.0) - maximum(-upper, 0.0)
    below, above = where(lower > 0, 1.0, low) * (1 + high) * gap, where(upper > 0, high, 1.0) * (1 + low) * gap
    return value, below, above, ratio * (1 + low) * (1 + high) * inverse


@cache
def compose(to_logit: Reparametrization) -> RowFunction:
    def row(y: Real, eta: Real, aux: Real, score: Real) -> Real:
        label = y[0]
        lower, upper = edges(label, eta[0], aux)
        lower, d_lower, _ = to_logit(lower)
        upper, d_upper, _ = to_logit(upper)
        value, below, above, squeeze = between(lower, upper, label == 0, label == len(aux))
        down, up = -(below + squeeze) * d_lower, (above + squeeze) * d_upper
        score[0] = -down - up
        score[1] = down + up
        for k in range(1, len(aux)):
            score[1 + k] = aux[k] * (where(label > k, down, 0.0) + where(label >= k, up, 0.0))
        return value

    return row


class Ordinal(Family):
    name = "ordinal"
    links: ClassVar = {name: TO_LOGIT[name] for name in ("logit", "probit")}
    response = "labels"
    bounds = (0.0, 1.0)
    discrete = True
    needs_order = True
    mergeable = False

    def __init__(self, link: str | None = None, outcomes: Sequence[Any] = (0, 1, 2)) -> None:
        if len(outcomes) < 2:
            raise ResponseError(f"must hold two labels or more for family='ordinal', but has only {listing(outcomes)}")
        super().__init__(link, outcomes)
        self.aux = Cutpoints(self.outcomes)
        self.row = compose(self.reparametrize)

    @property
    def note(self) -> str:
        return "the order is " + " < ".join(show(label) for label in self.outcomes)

    def statistics(self, response: Sequence[Cells], size: Cells | None) -> tuple[NDArray, NDArray | None]:
        return response[0].values[None], None

    def observed(self, y: NDArray) -> NDArray:
        return np.equal.outer(np.arange(len(self.outcomes)), y[0]).astype(float)

    def recorded(self, y: NDArray, size: Real) -> NDArray:
        return y[0].astype(np.int64)

    def expand(self, y: NDArray, eta: NDArray, aux: NDArray) -> Expansion:
        value, score = self.value_and_score(y, eta, aux)
        label = y[0]
        (lower, dl, ddl), (upper, du, ddu) = map(self.reparametrize, edges(label, eta[0], aux))
        _, below, above, squeeze = between(lower, upper, label == 0, label == len(aux))
        shared = squeeze * (1 + squeeze)
        of_lower = (below * (1 - below) + shared) * dl * dl + (below + squeeze) * ddl
        of_upper = (above * (1 - above) + shared) * du * du - (above + squeeze) * ddu
        cross = -shared * dl * du
        # How each parameter moves the lower and the upper edge.
        moves = [(-1.0, -1.0), (1.0, 1.0)] + [(aux[k] * (label > k), aux[k] * (label >= k)) for k in range(1, len(aux))]
        curvature = []
        for i, (low, high) in enumerate(moves):
            on_lower, on_upper = of_lower * low + cross * high, cross * low + of_upper * high
            curvature.append([on_lower * a + on_upper * b for a, b in moves[: i + 1]])
            if i > 1:
                curvature[i][i] -= score[i]
        return Expansion(value, score, curvature)

    def information(self, y: NDArray, eta: NDArray, aux: NDArray) -> Curvature:
        total = 0.0
        for label in range(len(self.outcomes)):
            value, score = self.value_and_score(np.full_like(y, label), eta, aux)
            total += np.exp(value) * np.array(score)[:, None] * np.array(score)
        return [list(line[: i + 1]) for i, line in enumerate(np.asarray(total))]

    def working_response(self, y: NDArray, size: Real, centre: NDArray) -> tuple[NDArray, Real]:
        return np.zeros_like(y), 0.25

    def start_aux(self, residual_cov: NDArray, centre: NDArray) -> NDArray:
        shares = centre + 1e-9
        cutpoints = self.link.of_mean(np.cumsum(shares / shares.sum())[:-1])
        return np.r_[cutpoints[0], np.log(np.diff(cutpoints))]

    def weak_aux(self, spread: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        return self.start_aux(spread, centre), np.r_[5.0, np.full(self.aux.size - 1, 2.0)]

    def recession(self, y: NDArray) -> list[Constraint]:
        # In the first cutpoint and the gaps themselves: no label's upper edge may fall, nor its lower edge rise.
        edge = np.c_[-np.ones(self.aux.size), np.tri(self.aux.size)]
        return [pair for k, c in enumerate(edge) for pair in ((y[0] == k, c), (y[0] == k + 1, -c))]

    def expected(self, eta: NDArray, aux: NDArray) -> NDArray:
        edge = np.stack([cutpoint - eta[0] for cutpoint in np.cumsum(aux, axis=0)])
        below, above = self.link.inverse(edge), self.link.inverse(-edge)
        inner = np.where(edge[:-1] > 0, -np.diff(above, axis=0), np.diff(below, axis=0))
        return np.concatenate([below[:1], inner, above[-1:]])

    def unit_variance(self, eta: NDArray, aux: NDArray) -> NDArray:
        share = self.expected(eta, aux)
        return share * (1 - share)

    def pearson(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return np.expm1(-self.value_and_score(y, eta, aux)[0])

    def unit_deviance(self, y: NDArray, eta: NDArray, aux: NDArray) -> NDArray:
        return -2 * self.value_and_score(y, eta, aux)[0]

    def simulate(self, rng: np.random.Generator, eta: NDArray, aux: NDArray, size: Real) -> NDArray:
        return draw_classes(rng, self.expected(eta, aux))

    def likelihood(self, pm: Any, name: str, eta: Any, aux: Any, size: Any, **options: Any) -> Any:
        ordered = pm.OrderedLogistic if self.link.name == "logit" else pm.OrderedProbit
        return ordered(name, eta=eta, cutpoints=aux, compute_p=False, **options)
