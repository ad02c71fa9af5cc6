"""The prior's log density at each draw, by variable, which ArviZ raises to a power to find the sensitivity to it.

Each density is on the scale on which its prior is stated, and a flat one is zero. Effects and coefficients whose scale
is learned count as part of the model, as in Kallioinen et al. (2024), so only the priors of their scales are here.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, log_expit

from bayesglm.data.rows import Block
from bayesglm.density.group_names import GroupNames
from bayesglm.optimize.problem import imagine
from bayesglm.priors.distributions import Beta, Conjugate, Fixed, Flat, Prior
from bayesglm.priors.groups import GroupPrior
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.noncentred import scale_priors
from bayesglm.results.cases import CELLS, Coded, linear_predictor
from bayesglm.results.trace import Variables, coefficient_variables, dataset, scale_variables, traced_names
from bayesglm.results.trained import Trained


@np.errstate(all="ignore")
def log_prior_dataset(model: Trained, prior: JointPrior, parameters: NDArray) -> Any:
    layout, outer, points = model.layout, prior.outer, parameters.reshape(-1, parameters.shape[-1])
    stated = outer.linear @ points[:, layout.common].T + outer.exponential @ layout.aux_values(points)
    densities = np.zeros((len(points), layout.slices["scales"].stop))
    for entry, values in zip(outer.entries, stated):
        densities[:, entry.parameter] = _log_density(entry.prior, values, not entry.linear)
    for j, own in zip(layout.positions("scales"), scale_priors(prior.latent)):
        densities[:, j] = _log_density(own.prior, np.exp(own.power * points[:, j]), True)
    densities = densities.reshape(*parameters.shape[:2], -1)
    variables, coords = coefficient_variables(model, densities)
    for member, place in model.family.aux.each():
        variables[member.name] = (), densities[..., layout.aux][..., place].sum(-1)
    scales, scale_coords = scale_variables(model, layout.read("scales", densities))
    for shape, group, names in zip(layout.groups, prior.groups, traced_names(model)):
        variables |= _of_group(group, names, layout.read(shape.root, parameters))
        coords[names.term] = np.array(group.terms, str)
    if prior.conjugate:
        imagined = model.observations("").rows.reduce(partial(_imagined, model, prior.conjugate, points))
        variables["conjugate_prior"] = (), imagined.reshape(parameters.shape[:2])
    return dataset(variables | scales, coords | scale_coords)


def _log_density(prior: Prior, values: NDArray, positive: bool) -> NDArray:
    """The prior on a positive parameter is truncated at zero. A beta prior takes logits."""
    from scipy import stats

    if isinstance(prior, Fixed | Flat):
        return np.zeros(values.shape)
    if isinstance(prior, Beta):
        a, b = prior.alpha, prior.beta
        return (a - 1) * log_expit(values) + (b - 1) * log_expit(-values) - betaln(a, b)
    distribution = prior._scipy(stats)
    return distribution.logpdf(values) - (distribution.logsf(0) if positive else 0.0)


def _of_group(prior: GroupPrior, names: GroupNames, roots: NDArray) -> Variables:
    """LKJ's density is det(R)^(η − 1), up to a constant."""
    centred = np.linalg.solve(prior.centring, roots)
    sds = np.linalg.norm(centred, axis=-1)
    of_sds = [_log_density(own, sds[..., i], True) for i, own in enumerate(prior.sds)]
    variables: Variables = {names.sd: ((names.term,), np.stack(of_sds, axis=-1))}
    if prior.is_correlated:
        variables[names.corr] = (), 2 * (prior.corr.eta - 1) * np.linalg.slogdet(centred / sds[..., None])[1]
    return variables


def _imagined(model: Trained, prior: Conjugate, points: NDArray, block: Block) -> NDArray:
    """The log-likelihood of these rows' share of the imagined observations, up to a constant."""
    block = imagine(prior.mean, prior.weight / model.nobs, False, block)
    runs = np.array_split(points, min(len(points) * len(block) // CELLS + 1, len(points)))
    predictors = (linear_predictor(model, run, Coded.of(block)) for run in runs)
    return np.concatenate([block.total(model.family.value_and_score(block.y, *own)[0]) for own in predictors])
