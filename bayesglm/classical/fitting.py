"""The steps of `GLM.fit`: which errors apply, the estimate, and its uncertainty."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.clusters import read_clusters
from bayesglm.classical.smooths import Smoothness, smoothness
from bayesglm.classical.uncertainty import Uncertainty, estimate_uncertainty, has_free_scale, has_tests
from bayesglm.errors import BayesGLMError, require_choice, require_count, show
from bayesglm.marginal.estimate import Integration, estimate
from bayesglm.marginal.problem import prepare_groups
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import find_mode
from bayesglm.optimize.problem import Problem
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.latent import Regularized


class Fitted(NamedTuple):
    parameters: NDArray
    uncertainty: Uncertainty
    limit: str  # why `aux` is zero or infinite, if it is
    integration: Integration | None = None
    smoothness: Smoothness | None = None


def kind_of_errors(data: Observations, prior: JointPrior, se: str, cluster: object, strata: object) -> str:
    """Clusters, strata and sampling weights imply robust errors."""
    require_choice("se", se, ("model", "robust", "jackknife", "quasi"))
    design = "strata=" if strata is not None else "cluster=" if cluster is not None else ""
    if data.spec.groups and (design or se != "model"):
        raise BayesGLMError(
            f"{design or f'se={se!r}'} is for models without group terms, since the errors of a model with them come "
            "from its likelihood; leave it out, or drop the group terms and use "
            f"fit(cluster={show(data.spec.groups[0].name)})"
        )
    if prior.latent and (design or se != "model" or "sampling_weights" in data.spec.plan.roles):
        raise BayesGLMError(
            "a penalized smooth or a learned scale takes its errors from the likelihood, so it goes with no se=, "
            "cluster=, strata= or sampling weights; for a curve with such errors use a fixed spline, as in ns(x, df=4)"
        )
    if se == "quasi" and not data.family.plain:
        raise BayesGLMError("se='quasi' scales the variance of a plain GLM, which this model is not; use se='robust'")
    if design or "sampling_weights" in data.spec.plan.roles:
        if se == "quasi":
            raise BayesGLMError(
                "clusters, strata and sampling weights bring robust standard errors; leave out se='quasi'"
            )
        se = "robust" if se == "model" else se
    if se == "jackknife" and strata is not None:
        raise BayesGLMError("the jackknife leaves out clusters with no regard to strata; leave out se= or strata=")
    if se != "model" and not prior.is_flat:
        raise BayesGLMError(
            f'{se} standard errors belong to the maximum likelihood estimate, so they need priors="flat"'
        )
    return se


def require_mode(prior: JointPrior) -> None:
    if any(isinstance(own, Regularized) for own in prior.latent):
        raise BayesGLMError(
            "a horseshoe's density is infinite at zero, so it has no mode to fit; use sample(), or Ridge()"
        )


def require_integration(reml: object, quadrature: object) -> None:
    if not isinstance(reml, bool | np.bool_):
        raise BayesGLMError(f"reml must be True or False, not {show(reml)}")
    if quadrature is not None:
        require_count("quadrature", quadrature)


def fit_plain(data: Observations, problem: Problem, se: str, cluster: object, strata: object) -> Fitted:
    ways, mode = read_clusters(data, cluster, strata), find_mode(problem)
    with np.errstate(all="ignore"):
        uncertainty = estimate_uncertainty(problem, mode, data, se, ways)
    return Fitted(problem.basis.parameters(mode.parameters), uncertainty, mode.limit)


def fit_latent(data: Observations, problem: Problem, reml: bool, quadrature: int | None) -> Fitted:
    """With group effects, smooths or a ridge, which are integrated out."""
    found, prior = estimate(prepare_groups(data, problem), bool(reml), quadrature and int(quadrature)), problem.prior
    df, smooths = np.inf, None
    if found.smoothing:
        if has_tests(prior) and has_free_scale(data.family) and not prior.held:
            df = max(data.nobs - found.smoothing.total_edf, 1.0)
        with np.errstate(all="ignore"):
            smooths = smoothness(data, found, df, problem.basis.aliased)
    slopes = None if prior.held else found.covariance_slopes  # a known sigma gives z, as in metafor
    uncertainty = Uncertainty(found.root, "model", df, covariance_slopes=slopes, conditional_sds=found.conditional_sds)
    return Fitted(found.parameters, uncertainty, found.limit, found.integration, smooths)
