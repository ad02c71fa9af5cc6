"""A model made ready for optimizers and samplers: well-conditioned rows, its prior in their terms, and a start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density.conditioning import Basis, disjoint_columns
from bayesglm.density.objective import Objective, PriorTerms
from bayesglm.errors import BayesGLMError, listing
from bayesglm.families import Family
from bayesglm.families.parts import without_parts
from bayesglm.linalg.cholesky import Cholesky
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import NOWHERE, dense
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.conditioned import conditioned, latent_columns
from bayesglm.optimize.members import Member, settled, starting_point
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.start import NormalEquations, Regression, WorkingData
from bayesglm.priors.joint import JointPrior

NEWTON_LIMIT = 1500  # parameters outside a large factor; past this, conjugate gradients win if priors steady them
ROOT_LIMIT = 100_000_000  # entries in the dense columns of the covariance's root; past this, it is never formed
PILOT_ROWS, PILOT_ROWS_PER_PARAMETER = 3000, 60  # a sample of this size gives a start within a few Newton steps
PILOT_STEPS = 4, 64  # a pilot takes every k-th row: a denser one saves nothing, and a sparser one starts too far out
PILOT_MOST_ROWS = 200_000
PILOT_TOLERANCE, PILOT_ITERATIONS = 0.3, 12  # it is no nearer to the mode than its own sampling error
DENSE_PRIOR = 200  # parameters; for fewer, sparse products cost more than they save
SINGULAR_INFLATION = 1e12  # of a response's residual variance, given the other responses
NO_SPREAD = 1e-24  # of a mean square; a variance under this is rounding error
INFINITE_LOG = 230.0  # stands for the logarithm of an infinite precision


class Pilot(NamedTuple):
    """A sample of the rows, which determines every coefficient."""

    rows: Rows
    solve: Callable[[NDArray], NDArray]  # with the curvature that it suggests for all the rows


@dataclass(frozen=True, eq=False)
class Problem:
    family: Family
    rows: Rows  # with the internal design, and perhaps reduced to sufficient statistics
    prior: JointPrior
    nobs: float
    sparse: bool
    basis: Basis
    diagonal: NDArray  # the internal columns that share no row, such as a large factor's dummies
    start: NDArray
    centre: NDArray  # the mean response
    squares: NDArray  # the internal columns' weighted sums of squares, roughly
    exact: bool = False  # whether some coefficients leave no residual
    determined: bool = True  # whether the rows alone determine the coefficients
    pilot: Pilot | None = None
    spans: tuple[slice, ...] = ()  # each linear predictor's internal columns, if there are parts
    members: tuple[Member, ...] = ()
    dispersion: float = 1.0  # the variance of the working residuals, where the family has a scale

    @property
    def rank(self) -> int:
        return len(self.squares)

    @property
    def layout(self) -> Layout:
        """Of the internal parameters, which have no aliased column."""
        return layout_of(self.family, self.rank)

    @property
    def working(self) -> WorkingData:
        return WorkingData(self.family, self.rows, self.centre, self.spans)

    @property
    def dense_size(self) -> int:
        return _dense_size(self.layout, self.diagonal)

    @property
    def has_covariance(self) -> bool:
        return self.layout.size * self.dense_size <= ROOT_LIMIT

    @property
    def held(self) -> NDArray:
        """Which internal parameters the prior holds."""
        return self.layout.pack(aux=np.array([k in self.prior.held for k in range(self.family.aux.size)])) > 0

    @property
    def interpolates(self) -> bool:
        """Whether the columns are so many that they can leave no residual."""
        return bool(self.family.resolution) and self.rows.n <= self.rank

    def internal(self, positions: NDArray) -> NDArray:
        """Where some latent coefficients lie among the internal ones, which they equal."""
        outcome, column = np.divmod(positions, self.prior.layout.columns)
        return outcome * self.rank + column - np.searchsorted(self.basis.aliased, column)

    def prior_terms(self, sampling: bool = False) -> PriorTerms:
        prior, matrix = self.prior, self.basis.matrix
        slope = prior.draw_slope if sampling else prior.mode_slope
        if not prior.entries:
            return PriorTerms.flat(self.layout, slope)
        linear = prior.linear if matrix is None else prior.linear @ matrix
        linear = dense(linear) if prior.size < DENSE_PRIOR and not self.sparse else linear
        return PriorTerms(self.layout, prior.shapes, linear, prior.exponential, slope)

    def objective(self, sampling: bool = False) -> Objective:
        explicit = _is_explicit(self.layout, self.diagonal, self.prior)
        return Objective(self.rows, self.prior_terms(sampling), self.diagonal, explicit).holding(self.held)


def _dense_size(layout: Layout, diagonal: NDArray) -> int:
    return layout.size - layout.family.mean_width * len(diagonal)


def _is_explicit(layout: Layout, diagonal: NDArray, prior: JointPrior) -> bool:
    """Whether to form and factor Hessians. Many flat coefficients can be too nearly collinear for anything else."""
    size = _dense_size(layout, diagonal)
    return size <= NEWTON_LIMIT or (layout.size * size <= ROOT_LIMIT and int((~prior.proper).sum()) > NEWTON_LIMIT)


def prepare(data: Observations, prior: JointPrior) -> Problem:
    with np.errstate(all="ignore"):
        rows, predictors = data.rows, data.spec.predictors
        if prior.conjugate:
            rows = rows.transform(partial(imagine, prior.conjugate.mean, prior.conjugate.weight / data.nobs, True))
        diagonal = disjoint_columns(rows, len(predictors.names)) if predictors.is_sparse else NOWHERE
        problem = _from_pilot(data, rows, prior, diagonal) or _from_least_squares(data, rows, prior, diagonal)
    if not prior.held:
        return problem
    start = problem.start.copy()
    start[problem.held] = [value for _, value in sorted(prior.held.items())]
    return replace(problem, start=start, exact=False)


def imagine(mean: object, weight: float, keep_data: bool, block: Block) -> Block:
    """Blend each row with `weight` observations of the mean. A canonical likelihood cannot tell them apart."""
    means, size = np.asarray(mean, float).reshape(-1, 1), block.sizes * np.ones(len(block)) * keep_data
    y = block.y.copy()
    y[: len(means)] = (size * y[: len(means)] + weight * means) / (size + weight)
    return replace(block, y=y, size=size + weight)


def sample_of(rows: Rows, layout: Layout) -> Rows | None:
    """Every k-th row, if there are so many that a few of them tell nearly as much."""
    step = min(rows.n // max(PILOT_ROWS, PILOT_ROWS_PER_PARAMETER * layout.size), PILOT_STEPS[1])
    return rows.thinned(max(step, rows.n // PILOT_MOST_ROWS)) if step >= PILOT_STEPS[0] else None


def _from_pilot(data: Observations, rows: Rows, prior: JointPrior, diagonal: NDArray) -> Problem | None:
    """Start from the maximum likelihood of every k-th row. That these are well conditioned shows that all are."""
    family, layout = data.family, prior.layout
    if family.quadratic or _dense_size(layout, diagonal) > NEWTON_LIMIT or not (sample := sample_of(rows, layout)):
        return None
    pilot = WorkingData.of(family, sample, data.spec.spans)
    equations = NormalEquations(pilot, diagonal, True)
    if not equations.determined or (regression := equations.regress()).exact.any():
        return None
    spread = regression.residual_products / pilot.rows.reduce(lambda block: block.counts.sum())
    aux = without_parts(family).start_aux(spread, pilot.centre)
    start, members = starting_point(layout, equations, equations.coefficients(regression), aux)
    flat = Objective(pilot.rows, PriorTerms.flat(layout, np.zeros(family.aux.size)), diagonal)
    ascent = maximize(flat, settled(flat, members, start), tolerance=PILOT_TOLERANCE, iterations=PILOT_ITERATIONS)
    coef = layout.read("coef", ascent.parameters)
    if not ascent.converged or (family.bounded and not replace(pilot, rows=rows).margin(coef) > 0):
        return None
    share, is_sparse = pilot.rows.n / rows.n, data.spec.predictors.is_sparse
    return Problem(
        *(family, rows, prior, data.nobs, is_sparse, Basis(), diagonal, ascent.parameters, pilot.centre),
        squares=equations.squares / share,
        pilot=Pilot(pilot.rows, partial(_solve, ascent.point.curvature, share)),
        spans=pilot.spans,
        members=members,
        dispersion=_dispersion(family, spread),
    )


def _dispersion(family: Family, spread: NDArray) -> float:
    return spread[0, 0] if family.resolution else 1.0


def _solve(curvature: Cholesky | Operator, share: float, gradient: NDArray) -> NDArray:
    return share * curvature.solve(gradient)


def _from_least_squares(data: Observations, rows: Rows, prior: JointPrior, diagonal: NDArray) -> Problem:
    family, is_sparse = data.family, data.spec.predictors.is_sparse
    # One outcome's normal equations serve all, so they can be factored where the Hessian is too large.
    explicit = prior.layout.columns - len(diagonal) <= NEWTON_LIMIT or _is_explicit(prior.layout, diagonal, prior)
    equations, basis, diagonal = conditioned(data, rows, prior, diagonal, explicit)
    regression, working = equations.regress(), equations.data
    rows, squares, determined = working.rows, equations.squares, equations.determined
    crowded = bool(family.resolution) and rows.n <= len(squares)
    exact = bool(regression.exact.all()) or (crowded and not determined)
    spread = regression.residual_products / data.nobs
    if exact and (not family.plain or (crowded and latent_columns(prior).any())):
        # The scale may still be bounded: by censoring, by another part, or once latent coefficients are integrated out.
        exact, spread = False, _null_spread(equations, data.nobs)
    if exact:
        coef, aux = regression.coef, np.where(family.aux.logged, INFINITE_LOG / family.aux.power, 0.0)
    else:
        _require_residual_spread(family, regression._replace(residual_products=spread))
        coef, aux = equations.coefficients(regression), without_parts(family).start_aux(spread, working.centre)
        if family.quadratic and determined and not (is_sparse or crowded):
            rows = _sufficient_rows(equations, regression, data.nobs)
    start, members = starting_point(layout_of(family, len(squares)), equations, coef, aux)
    return Problem(
        *(family, rows, prior, data.nobs, is_sparse, basis, diagonal, start, working.centre, squares),
        exact=exact,
        determined=determined,
        spans=working.spans,
        members=members,
        dispersion=_dispersion(family, spread),
    )


def _null_spread(equations: NormalEquations, nobs: float) -> NDArray:
    """The working responses' variances about their means, or 1 where that is zero."""
    typical, ones = equations.level()
    variances = np.diag(equations.data.residual_products(typical * ones)) / nobs
    return np.diag(np.where(variances > NO_SPREAD * np.diag(equations.totals) / nobs, variances, 1.0))


def _require_residual_spread(family: Family, regression: Regression) -> None:
    if family.quadratic and family.mean_width > 1:
        factor = Cholesky(regression.residual_products)
        inflation = factor.root.variances * np.diag(regression.residual_products)
        if regression.exact.any() or not factor.definite or not inflation.max() < SINGULAR_INFLATION:
            raise BayesGLMError(
                f"a combination of the responses {listing(family.outcomes)} is fitted exactly, so their covariance is "
                "singular; leave one of them out, or add rows"
            )


def _sufficient_rows(equations: NormalEquations, regression: Regression, nobs: float) -> Rows:
    """A few rows with the same sums of squares and products as the data: its R factor, and its residuals'."""
    assert equations.factor is not None
    R, residuals = equations.factor.upper, np.linalg.cholesky(regression.residual_products)
    X = np.vstack([R, np.zeros((len(residuals), len(R)))])
    return Rows.of(
        Block(X, np.hstack([regression.coef @ R.T, residuals]), None, None, None, (np.ones(1), np.array([nobs])))
    )
