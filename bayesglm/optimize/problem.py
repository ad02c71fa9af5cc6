"""A model made ready for optimizers and samplers: well-conditioned rows, its prior in their terms, and a start."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Rows
from bayesglm.density.conditioning import Basis, disjoint_columns, find_basis
from bayesglm.density.objective import Objective, PriorTerms
from bayesglm.errors import BayesGLMError, listing
from bayesglm.families import Family
from bayesglm.linalg.cholesky import Factorization
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import NOWHERE, dense, gram, is_sparse
from bayesglm.model.layout import Layout, layout_of
from bayesglm.model.observations import Observations
from bayesglm.optimize.newton import maximize
from bayesglm.optimize.start import NormalEquations, Regression, WorkingData, constant_fit, inside_domain, mean_response
from bayesglm.priors.joint import JointPrior

NEWTON_LIMIT = 1500  # parameters outside a diagonal block; past this, steps come from conjugate gradients
HESSIAN_LIMIT = 40_000_000  # entries of the covariance's root; past this, it is never formed
PILOT_FROM = 16_000  # rows; from here on, the start is the mode of a sample of them
GLIDE_FROM = 2_000_000  # multiplications in a Hessian; from here on, it is worth reusing
INFINITE_LOG = 230.0  # stands for the logarithm of an infinite precision


@dataclass(frozen=True, eq=False)
class Problem:
    family: Family
    rows: Rows  # with the internal design, and perhaps reduced to sufficient statistics
    prior: JointPrior
    basis: Basis
    diagonal: NDArray
    start: NDArray
    centre: NDArray  # the mean response
    squares: NDArray  # the internal columns' weighted sums of squares, roughly
    nobs: float
    sparse: bool
    exact: bool = False  # whether some coefficients leave no residual
    determined: bool = True  # whether the rows alone determine the coefficients
    warm: bool = False  # whether the start is near the mode
    pilot: tuple[Factorization | Operator, float] | None = None  # the curvature of a sample of the rows, and its share

    @property
    def rank(self) -> int:
        return len(self.squares)

    @property
    def layout(self) -> Layout:
        """Of the internal parameters, which have no aliased column."""
        return layout_of(self.family, self.rank)

    @property
    def dense_size(self) -> int:
        return len(self.start) - len(self.diagonal)

    @property
    def has_covariance(self) -> bool:
        return len(self.start) * self.dense_size <= HESSIAN_LIMIT

    def objective(self, sampling: bool = False) -> Objective:
        terms = prior_terms(self.prior, self.basis, self.sparse, sampling)
        explicit, size = self.dense_size <= NEWTON_LIMIT, self.dense_size
        # A pass over few rows, or over rows that must be loaded, costs about the same whatever it computes.
        costly = explicit and self.rows.is_held and self.rows.n * size**2 > GLIDE_FROM
        cost = 2 + size / 10 if costly else 1.0
        return Objective(self.family, self.rows, terms, self.diagonal, explicit, hessian_cost=cost)


def prior_terms(prior: JointPrior, basis: Basis, sparse: bool, sampling: bool = False) -> PriorTerms:
    slope = prior.draw_slope if sampling else prior.mode_slope
    if not prior.entries:
        return PriorTerms.flat(slope)
    linear = prior.linear if basis.matrix is None else prior.linear @ basis.matrix
    return PriorTerms(
        prior.shapes, dense(linear) if prior.size < 200 and not sparse else linear, prior.exponential, slope
    )


def prepare(data: Observations, prior: JointPrior) -> Problem:
    with np.errstate(all="ignore"):
        family, rows, predictors = data.family, data.rows, data.spec.predictors
        if prior.conjugate:
            rows = rows.transform(partial(imagine, prior.conjugate.mean, prior.conjugate.weight / data.nobs, True))
        p, sparse = len(predictors.names), predictors.is_sparse
        diagonal = disjoint_columns(rows, p) if sparse else NOWHERE
        blank = Problem(
            family, rows, prior, Basis(), diagonal, np.zeros(prior.size), np.zeros(0), np.zeros(p), data.nobs, sparse
        )
        step = min(rows.n // max(3000, 60 * prior.size), 64)
        if rows.n >= PILOT_FROM and step >= 4 and not family.quadratic and (piloted := _from_pilot(blank, step)):
            return piloted
        return _from_least_squares(replace(blank, centre=mean_response(family, rows)), predictors)


def imagine(mean: Any, weight: float, keep_data: bool, block: Block) -> Block:
    """Blend each row with `weight` observations of the mean. A canonical likelihood cannot tell them apart."""
    mean, size = np.reshape(mean, (-1, 1)), block.sizes * np.ones(len(block)) * keep_data
    y = block.y.copy()
    y[: len(mean)] = (size * y[: len(mean)] + weight * mean) / (size + weight)
    return replace(block, y=y, size=size + weight)


def _from_pilot(problem: Problem, step: int) -> Problem | None:
    """Start from the maximum likelihood of every `step`-th row. That these are well conditioned shows that all are."""
    family, rows = problem.family, problem.rows.thinned(max(step, problem.rows.n // 200_000))
    data = WorkingData(family, rows, mean_response(family, rows))
    equations = NormalEquations(data, problem.diagonal, True) if problem.dense_size <= NEWTON_LIMIT else None
    if equations is None or not equations.well_conditioned:
        return None
    regression = equations.regress()
    if regression.exact.any():
        return None
    start = _start(data, equations, regression, rows.reduce(lambda block: block.counts.sum()))
    flat = Objective(family, rows, PriorTerms.flat(np.zeros(family.aux.size)), problem.diagonal)
    ascent = maximize(flat, start, tolerance=0.3, iterations=12)
    coef = ascent.parameters[: family.width * problem.rank].reshape(family.width, -1)
    if not ascent.converged or (
        family.bounded and not problem.rows.reduce(lambda b: family.margin(b.eta(coef)).min(), min) > 0
    ):
        return None
    share = rows.n / problem.rows.n
    problem = replace(problem, centre=data.centre, squares=equations.squares / share)
    return replace(problem, start=ascent.parameters, warm=True, pilot=(ascent.point.curvature, share))


def cold_start(problem: Problem) -> NDArray:
    """A start from all the rows, for when the pilot's has failed."""
    data = WorkingData(problem.family, problem.rows, mean_response(problem.family, problem.rows))
    equations = NormalEquations(data, problem.diagonal, True)
    return _start(data, equations, equations.regress(), problem.nobs)


def level_start(problem: Problem) -> NDArray:
    """A start at which every mean is about the mean response."""
    data = WorkingData(problem.family, problem.rows, problem.centre)
    typical, level = constant_fit(data, NormalEquations(data, problem.diagonal, problem.dense_size <= NEWTON_LIMIT))
    return np.r_[typical * level[0], problem.start[problem.rank :]]


def _from_least_squares(problem: Problem, predictors: Any) -> Problem:
    family, prior, p = problem.family, problem.prior, problem.rank
    flat = ~prior.proper[: family.width * p].reshape(family.width, p).all(0)
    explicit = p - len(problem.diagonal) <= NEWTON_LIMIT or (problem.has_covariance and int(flat.sum()) > NEWTON_LIMIT)
    data = WorkingData(family, problem.rows, problem.centre)
    equations = NormalEquations(data, problem.diagonal, explicit)
    if not explicit:
        _require_full_rank(data, flat, equations.squares, predictors.names)
    elif not equations.well_conditioned:
        prior_rows = _prior_rows(problem, equations)
        basis = find_basis(
            problem.rows, family, predictors.constant, flat, prior_rows, problem.diagonal, problem.sparse
        )
        kept = np.delete(np.arange(p), basis.aliased)
        if not len(kept) and not family.aux.is_location:
            raise BayesGLMError(f"every column of the design is zero: {listing(predictors.names)}")
        rows = problem.rows.transform(basis.recode).held(predictors.bytes_per_row)
        problem = replace(problem, rows=rows, basis=basis, diagonal=np.flatnonzero(np.isin(kept, problem.diagonal)))
        data = WorkingData(family, rows, problem.centre)
        ridge = None if flat.all() else partial(_ridge, prior_rows, basis, len(kept))
        equations = NormalEquations(data, problem.diagonal, True, ridge)
    regression = equations.regress()
    crowded = not equations.determined and bool(family.resolution) and problem.rows.n <= len(equations.squares)
    exact = bool(regression.exact.all()) or crowded
    problem = replace(problem, squares=equations.squares, exact=exact, determined=equations.determined)
    if exact:
        aux = np.where(family.aux.logged, INFINITE_LOG / getattr(family.aux, "power", -2.0), 0.0)
        return replace(problem, start=np.r_[regression.coef.ravel(), aux])
    _require_residual_spread(family, regression)
    problem = replace(problem, start=_start(data, equations, regression, problem.nobs))
    if family.quadratic and equations.determined and not problem.sparse:
        return replace(problem, rows=_sufficient_rows(equations, regression, problem.nobs), warm=True)
    return problem


def _start(data: WorkingData, equations: NormalEquations, regression: Regression, nobs: float) -> NDArray:
    coef = inside_domain(data, equations, regression.coef) if data.family.bounded else regression.coef
    return np.concatenate([coef.ravel(), data.family.start_aux(regression.residual_products / nobs, data.centre)])


def _prior_rows(problem: Problem, equations: NormalEquations) -> Any:
    """The priors on the first outcome's coefficients as rows of the design, of about the weight that they carry."""
    prior, p, family = problem.prior, problem.rank, problem.family
    chosen = [i for i, entry in enumerate(prior.entries) if entry.parameter < p]
    if not chosen:
        return np.zeros((0, p))
    information = equations.weight / problem.rows.reduce(lambda block: block.total(1.0))
    if family.resolution:
        squares = problem.rows.reduce(partial(equations.data.residual_sums, np.zeros((family.width, p))))[0][0, 0]
        information *= problem.nobs / max(squares, 1e-300)
    rows = prior.linear[chosen][:, :p] * (1 / (prior.shapes[1, chosen, None] * np.sqrt(information)))
    return rows.tocsr() if problem.sparse else rows.toarray()


def _ridge(prior_rows: Any, basis: Basis, rank: int, equations: NormalEquations) -> Any:
    rows = prior_rows @ basis.matrix[: prior_rows.shape[1], :rank]
    return gram(
        rows.tocsr() if is_sparse(rows) else rows, equations.weight / equations.data.rows.reduce(lambda b: b.total(1.0))
    )


def _require_residual_spread(family: Family, regression: Regression) -> None:
    if family.quadratic and family.width > 1:
        solver = Factorization(regression.residual_products)
        inflation = solver.root.variances * np.diag(regression.residual_products)
        if regression.exact.any() or not solver.definite or not inflation.max() < 1e12:
            raise BayesGLMError(
                f"a combination of the responses {listing(family.outcomes)} is fitted exactly, so their covariance is "
                "singular; leave one of them out, or add rows"
            )


def _sufficient_rows(equations: NormalEquations, regression: Regression, nobs: float) -> Rows:
    """A few rows with the same sums of squares and products as the data: its R factor, and its residuals'."""
    assert equations.solver is not None
    R, residuals = equations.solver.upper, np.linalg.cholesky(regression.residual_products)
    X = np.vstack([R, np.zeros((len(residuals), len(R)))])
    return Rows.of(
        Block(X, np.hstack([regression.coef @ R.T, residuals]), None, None, None, (np.ones(1), np.array([nobs])))
    )


def _require_full_rank(data: WorkingData, flat: NDArray, squares: NDArray, names: list[str]) -> None:
    """A design too wide to factorize has full rank if least squares recovers random coefficients from its products."""

    def product(direction: NDArray) -> NDArray:
        return flat * data.rows.reduce(partial(data.product, flat * direction))

    scale = np.sqrt(np.where(squares > 0, squares, 1.0))
    probe = flat * np.random.default_rng(0).standard_normal(len(flat)) / scale
    lost = abs(Operator(product, scale**2).solve(product(probe), 1e-13) - probe) * scale > 1e-4 if flat.any() else flat
    if lost.any():
        raise BayesGLMError(
            f"the columns {listing(np.array(names)[lost], 6)} are collinear or empty, and the design is too wide "
            'to choose among them; leave them out, or use priors="weak"'
        )
