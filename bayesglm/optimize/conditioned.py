"""The regression that starts a fit, in a basis in which its normal equations are well conditioned."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.data.rows import Rows
from bayesglm.density.conditioning import Basis, Design, find_basis
from bayesglm.errors import BayesGLMError, listing
from bayesglm.linalg.cholesky import Penalty
from bayesglm.linalg.iterative import Operator
from bayesglm.linalg.matrices import Matrix, dense
from bayesglm.model.observations import Observations
from bayesglm.optimize.start import WELL_CONDITIONED, NormalEquations, WorkingData
from bayesglm.priors.joint import JointPrior

RECOVERED = 1e-4  # the error with which least squares must find known coefficients, at full rank


def conditioned(
    data: Observations, rows: Rows, prior: JointPrior, diagonal: NDArray, explicit: bool
) -> tuple[NormalEquations, Basis, NDArray]:
    """The normal equations in a basis in which they are well conditioned, and its disjoint columns."""
    family, predictors = data.family, data.spec.predictors
    flat = ~prior.layout.read("coef", prior.proper).all(0)
    working = WorkingData.of(family, rows, data.spec.spans)
    equations = NormalEquations(working, diagonal, explicit)
    if not explicit:
        _require_full_rank(equations, flat, predictors.names)
    if not explicit or equations.inflation < WELL_CONDITIONED:
        return equations, Basis(), diagonal
    ridge = _ridge(equations, prior, data.nobs)
    prior_rows = ridge.J if predictors.is_sparse else dense(ridge.J)
    design = Design(_constants(data), flat, latent_columns(prior), prior_rows, diagonal, predictors.is_sparse)
    basis = find_basis(working.rows, family, design, working.spans)
    kept = np.delete(np.arange(len(flat)), basis.aliased)
    if not equations.weight:
        raise BayesGLMError(f"no row tells anything of the mean for the {family}, since every response is zero")
    if not len(kept) and not family.aux.is_location:
        raise BayesGLMError(f"every column of the design is zero: {listing(predictors.names)}")
    assert basis.matrix is not None
    rows = working.rows.transform(basis.recode).held(predictors.bytes_per_row)
    diagonal = np.flatnonzero(np.isin(kept, diagonal))
    internal = None if flat.all() else ridge._replace(J=prior_rows @ basis.matrix[: len(flat), : len(kept)])
    return NormalEquations(replace(working, rows=rows, spans=basis.spans), diagonal, True, internal), basis, diagonal


def latent_columns(prior: JointPrior) -> NDArray:
    """Which columns have a coefficient whose prior has a scale to be learned."""
    latent = prior.layout.pack()
    latent[[entry.parameter for entry in prior.entries if entry.latent]] = 1
    return prior.layout.read("coef", latent).any(0)


def _constants(data: Observations) -> NDArray:
    constant = data.spec.predictors.constant
    constants = np.zeros(len(data.spec.predictors.names)) if constant is None else constant.copy()
    for span, own in zip(data.spec.spans[1:], data.spec.linear_predictors[1:]):
        if own.fixed.constant is not None:
            constants[span][: len(own.fixed.constant)] = own.fixed.constant
    return constants


def _ridge(equations: NormalEquations, prior: JointPrior, nobs: float) -> Penalty:
    """The priors on the first outcome's coefficients as rows of the design, of about the weight that they carry."""
    data, p = equations.data, prior.layout.columns
    chosen = [i for i, entry in enumerate(prior.entries) if entry.parameter < p]
    if not chosen:
        return Penalty(np.zeros((0, p)), np.zeros(0))
    information = weight = equations.weight / data.rows.reduce(lambda block: block.total(1.0))
    if data.family.resolution:
        information *= nobs / max(data.residual_products(np.zeros((data.family.mean_width, p)))[0, 0], 1e-300)
    # A row gives a part about one unit of information.
    of_mean = np.isin([prior.entries[i].parameter for i in chosen], np.arange(p)[data.of_mean])
    scales = prior.shapes[1, chosen] * np.sqrt(np.where(of_mean, information, 1.0))
    rows: Matrix = prior.linear[chosen][:, :p] * (1 / scales[:, None])
    return Penalty(sparse.csr_array(rows), np.where(of_mean, weight, 1.0))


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
