"""A model made ready for optimizers and samplers: well-conditioned rows, its prior in their terms, and a start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Block, Rows
from bayesglm.density.conditioning import Basis, disjoint_columns, find_basis
from bayesglm.density.objective import Objective, PriorTerms
from bayesglm.errors import BayesGLMError, listing
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import NOWHERE, Matrix, dense
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.start import WELL_CONDITIONED, NormalEquations, Regression, WorkingData
from bayesglm.priors.joint import JointPrior

NEWTON_LIMIT = (
    1500  # parameters outside a large factor; past this, conjugate gradients are faster if priors steady them
)
ROOT_LIMIT = 100_000_000  # entries in the dense columns of the covariance's root; past this, it is never formed
PILOT_ROWS, PILOT_ROWS_PER_PARAMETER = 3000, 60  # a sample of this size gives a start within a few Newton steps
PILOT_STEPS = 4, 64  # a pilot takes every k-th row: a denser one saves nothing, and a sparser one starts too far out
PILOT_MOST_ROWS = 200_000
PILOT_TOLERANCE, PILOT_ITERATIONS = 0.3, 12  # it is no nearer to the mode than its own sampling error
DENSE_PRIOR = 200  # parameters; for fewer, sparse products cost more than they save
SINGULAR_INFLATION = 1e12  # of a response's residual variance, given the other responses
RECOVERED = 1e-4  # the error with which least squares must find known coefficients, at full rank
INFINITE_LOG = 230.0  # stands for the logarithm of an infinite precision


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
    pilot: Callable[[NDArray], NDArray] | None = None  # solves with the curvature that a sample of the rows suggests

    @property
    def rank(self) -> int:
        return len(self.squares)

    @property
    def layout(self) -> Layout:
        """Of the internal parameters, which have no aliased column."""
        return layout_of(self.family, self.rank)

    @property
    def working(self) -> WorkingData:
        return WorkingData(self.family, self.rows, self.centre)

    @property
    def dense_size(self) -> int:
        return _dense_size(self.layout, self.diagonal)

    @property
    def has_covariance(self) -> bool:
        return self.layout.size * self.dense_size <= ROOT_LIMIT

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
        return Objective(
            self.rows, self.prior_terms(sampling), self.diagonal, explicit, self.prior.fixed_aux is not None
        )


def _dense_size(layout: Layout, diagonal: NDArray) -> int:
    return layout.size - layout.family.width * len(diagonal)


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
    if prior.fixed_aux is None:
        return problem
    coef = problem.layout.read("coef", problem.start)
    return replace(problem, start=problem.layout.pack(coef=coef, aux=np.log(prior.fixed_aux.value)), exact=False)


def imagine(mean: object, weight: float, keep_data: bool, block: Block) -> Block:
    """Blend each row with `weight` observations of the mean. A canonical likelihood cannot tell them apart."""
    means, size = np.asarray(mean, float).reshape(-1, 1), block.sizes * np.ones(len(block)) * keep_data
    y = block.y.copy()
    y[: len(means)] = (size * y[: len(means)] + weight * means) / (size + weight)
    return replace(block, y=y, size=size + weight)


def _from_pilot(data: Observations, rows: Rows, prior: JointPrior, diagonal: NDArray) -> Problem | None:
    """Start from the maximum likelihood of every k-th row. That these are well conditioned shows that all are."""
    family, layout = data.family, prior.layout
    step = min(rows.n // max(PILOT_ROWS, PILOT_ROWS_PER_PARAMETER * layout.size), PILOT_STEPS[1])
    if step < PILOT_STEPS[0] or family.quadratic or _dense_size(layout, diagonal) > NEWTON_LIMIT:
        return None
    pilot = WorkingData.of(family, rows.thinned(max(step, rows.n // PILOT_MOST_ROWS)))
    equations = NormalEquations(pilot, diagonal, True)
    if not equations.determined or (regression := equations.regress()).exact.any():
        return None
    start = equations.start(regression, pilot.rows.reduce(lambda block: block.counts.sum()))
    flat = Objective(pilot.rows, PriorTerms.flat(layout, np.zeros(family.aux.size)), diagonal)
    ascent = maximize(flat, start, tolerance=PILOT_TOLERANCE, iterations=PILOT_ITERATIONS)
    coef = layout.read("coef", ascent.parameters)
    if not ascent.converged or (family.bounded and not replace(pilot, rows=rows).margin(coef) > 0):
        return None
    share, is_sparse = pilot.rows.n / rows.n, data.spec.predictors.is_sparse
    start, squares, solve = ascent.parameters, equations.squares / share, partial(_solve, ascent.point.curvature, share)
    return Problem(
        family, rows, prior, data.nobs, is_sparse, Basis(), diagonal, start, pilot.centre, squares, pilot=solve
    )


def _solve(curvature: Cholesky | Operator, share: float, gradient: NDArray) -> NDArray:
    return share * curvature.solve(gradient)


def _from_least_squares(data: Observations, rows: Rows, prior: JointPrior, diagonal: NDArray) -> Problem:
    family, predictors, basis = data.family, data.spec.predictors, Basis()
    flat = ~prior.layout.read("coef", prior.proper).all(0)
    # One outcome's normal equations serve all, so they can be factored where the Hessian is too large.
    explicit = len(flat) - len(diagonal) <= NEWTON_LIMIT or _is_explicit(prior.layout, diagonal, prior)
    equations = NormalEquations(WorkingData.of(family, rows), diagonal, explicit)
    if not explicit:
        _require_full_rank(equations, flat, predictors.names)
    elif not equations.inflation < WELL_CONDITIONED:
        ridge = _ridge(equations, prior, data.nobs)
        prior_rows = ridge.J if predictors.is_sparse else dense(ridge.J)
        basis = find_basis(rows, family, predictors.constant, flat, prior_rows, diagonal, predictors.is_sparse)
        kept = np.delete(np.arange(len(flat)), basis.aliased)
        if not len(kept) and not family.aux.is_location:
            raise BayesGLMError(f"every column of the design is zero: {listing(predictors.names)}")
        assert basis.matrix is not None
        rows = rows.transform(basis.recode).held(predictors.bytes_per_row)
        diagonal = np.flatnonzero(np.isin(kept, diagonal))
        internal = None if flat.all() else ridge._replace(J=prior_rows @ basis.matrix[: len(flat), : len(kept)])
        equations = NormalEquations(replace(equations.data, rows=rows), diagonal, True, internal)
    regression, squares, determined = equations.regress(), equations.squares, equations.determined
    exact = bool(regression.exact.all()) or (not determined and bool(family.resolution) and rows.n <= len(squares))
    if exact:
        start = np.r_[regression.coef.ravel(), np.where(family.aux.logged, INFINITE_LOG / family.aux.power, 0.0)]
    else:
        _require_residual_spread(family, regression)
        start = equations.start(regression, data.nobs)
        if family.quadratic and determined and not predictors.is_sparse:
            rows = _sufficient_rows(equations, regression, data.nobs)
    shape = predictors.is_sparse, basis, diagonal
    return Problem(family, rows, prior, data.nobs, *shape, start, equations.data.centre, squares, exact, determined)


def _ridge(equations: NormalEquations, prior: JointPrior, nobs: float) -> Penalty:
    """The priors on the first outcome's coefficients as rows of the design, of about the weight that they carry."""
    data, p = equations.data, prior.layout.columns
    chosen = [i for i, entry in enumerate(prior.entries) if entry.parameter < p]
    if not chosen:
        return Penalty(np.zeros((0, p)), np.zeros(0))
    information = weight = equations.weight / data.rows.reduce(lambda block: block.total(1.0))
    if data.family.resolution:
        information *= nobs / max(data.residual_products(np.zeros((data.family.width, p)))[0, 0], 1e-300)
    rows: Matrix = prior.linear[chosen][:, :p] * (1 / (prior.shapes[1, chosen, None] * np.sqrt(information)))
    return Penalty(sparse.csr_array(rows), np.full(len(chosen), weight))


def _require_residual_spread(family: Family, regression: Regression) -> None:
    if family.quadratic and family.width > 1:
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


def _require_full_rank(equations: NormalEquations, flat: NDArray, names: list[str]) -> None:
    """A design too wide to factor has full rank if least squares recovers random coefficients from its products."""
    if not flat.any():
        return
    scale = np.sqrt(np.where(equations.squares > 0, equations.squares, 1.0))
    probe = flat * np.random.default_rng(0).standard_normal(len(flat)) / scale
    operator = Operator(lambda direction: flat * equations.data.product(flat * direction), scale**2)
    lost = abs(operator.solve(operator.product(probe), RECOVERED**3 / 10) - probe) * scale > RECOVERED
    if lost.any():
        verdict = "collinear or empty" if operator.definite else "too weakly linked to be told apart"
        raise BayesGLMError(
            f"the columns {listing(np.array(names)[lost], 6)} are {verdict}, and the design is too wide to choose "
            'among them; leave them out, or use priors="weak"'
        )
