"""From a model's `priors=` argument to its `JointPrior`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, require_choice, show
from bayesglm.families.parts import Distributional
from bayesglm.model.layout import Layout
from bayesglm.model.model import coefficient_names
from bayesglm.model.observations import Observations
from bayesglm.priors.auxiliary import AuxiliaryPriors
from bayesglm.priors.distributions import Conjugate, Flat, Horseshoe, Normal, Prior, Ridge
from bayesglm.priors.entry import Entry, require_ordinary
from bayesglm.priors.groups import default_sd, resolve_group
from bayesglm.priors.joint import JointPrior
from bayesglm.priors.keys import assign_keys, coefficient_priors
from bayesglm.priors.latent import Latent, resolve_latent
from bayesglm.priors.weak import measure_response, weak_prior


def resolve(priors: Any, data: Observations, posterior: bool = False) -> JointPrior:
    family, spec = data.family, data.spec
    layout = Layout(family, len(spec.predictors.names))
    names = coefficient_names(spec.predictors.names, family.predictors)
    if isinstance(priors, Prior):
        raise BayesGLMError(
            f"say what the prior is for, as in priors={{'x': {priors!r}}}; the key '*' means all the rest"
        )
    if isinstance(priors, Conjugate):
        _require_plain("the conjugate prior", data)
        _check_conjugate(priors, data)
        return JointPrior(layout, names, [], np.zeros(0), np.zeros(0), conjugate=priors)
    if not isinstance(priors, Mapping):
        require_choice("priors", priors, ("flat", "weak", "jeffreys"))
    if priors == "jeffreys":
        _require_plain("Jeffreys' prior", data)
        return replace(resolve("flat", data), jeffreys=True)
    given = priors if isinstance(priors, Mapping) else {"*": priors}
    prior = _from_dict(given, layout, names, data, posterior)
    levels_off = _levelling(data).any() or any(member.proper_default for member, _ in family.aux.each())
    if not posterior and (levels_off or _can_interpolate(prior.latent, data)):
        prior = replace(prior, with_defaults=partial(resolve, priors, data, True))
    if not spec.groups:
        return prior
    unit = measure_response(data).unit if family.link.has_units else np.ones(family.mean_width)
    return replace(prior, groups=tuple(resolve_group(given, data, i, unit) for i in range(len(spec.groups))))


def _require_plain(kind: str, data: Observations) -> None:
    if data.spec.groups or data.spec.smooths or not data.family.plain:
        what = "group effects" if data.spec.groups else "smooths" if data.spec.smooths else "this family or its limits"
        what = "several formulas" if data.spec.spans else what
        raise BayesGLMError(f'{kind} is not defined for a model with {what}; use priors="weak"')


def _can_interpolate(latent: tuple[Latent, ...], data: Observations) -> bool:
    """With a column for each row, the likelihood stays level as a dispersion vanishes."""
    return bool(latent and data.family.resolution) and len(data.spec.predictors.names) >= data.rows.n


def _levelling(data: Observations) -> NDArray:
    """The columns along whose coefficients the likelihood can level off."""
    family, chosen = data.family, np.full(len(data.spec.predictors.names), data.family.levels_off)
    if isinstance(family, Distributional):
        for member, span in zip(family.members, data.spec.spans[1:]):
            chosen[span] |= member.levels_off
    return np.tile(chosen, family.mean_width)


def _from_dict(
    priors: Mapping[str, Prior | str], layout: Layout, names: list[str], data: Observations, posterior: bool
) -> JointPrior:
    spec, aux, first = data.spec, data.family.aux, layout.aux.start
    for key, value in priors.items():
        if not (isinstance(value, Prior) or (isinstance(value, str) and value in ("weak", "flat"))):
            raise BayesGLMError(
                f"the prior for {show(key)} must be 'weak' or one of bg.priors, such as Normal(0, 1), not {show(value)}"
            )
    weak = cache(partial(weak_prior, data))

    def weak_entry(j: int, label: str) -> Entry:
        combination = weak().combinations[j]
        label = f"{label} (centred)" if len(combination) > 1 else label
        return Entry(label, weak().priors[j], j, combination, weak=True)

    rest, keys = priors.get("*", "flat"), assign_keys(priors, layout, names, data) if priors.keys() - {"*"} else {}
    chosen, centred = coefficient_priors(priors, keys, layout, data)
    for j in np.flatnonzero(_levelling(data)).tolist() if posterior else ():
        chosen[j] = "weak" if chosen[j] == "flat" else chosen[j]
    shrunk: dict[str, list[int]] = {}
    for j in (j for j, prior in enumerate(chosen) if isinstance(prior, Ridge | Horseshoe) and j not in centred):
        shrunk.setdefault(keys.get(j, "*"), []).append(j)
    latent, scales = resolve_latent(priors, shrunk, names, data)
    entries = {
        j: Entry(names[j], Normal(0.0, term.typical * unit), j, {j: 1.0}, latent=True)
        for term in latent
        for j, unit in zip(term.positions.tolist(), term.units)
    }
    for j, (name, prior) in enumerate(zip(names, chosen)):
        if j not in entries and prior == "weak":
            entries[j] = weak_entry(j, name)
        elif j not in entries and isinstance(prior, Prior) and prior != Flat():
            require_ordinary(prior, name, signed=True)
            stated = weak_entry(j, name) if j in centred else Entry(name, prior, j, {j: 1.0})
            entries[j] = replace(stated, prior=prior, weak=False)
    # A prior for the rest that could be a coefficient's is meant for coefficients, not for sigma.
    aux_rest = rest if isinstance(rest, str) or (rest.positive and len(keys) == first) else "flat"
    if posterior and aux_rest == "flat" and (data.family.levels_off or _can_interpolate(latent, data)):
        # Where the data leaves the small sigmas to the prior, a normal on their logarithm would give a long tail.
        is_sigma = data.family.quadratic and aux.size == 1
        aux_rest = default_sd(float(measure_response(data).unit[0])) if is_sigma else "weak"
    own = AuxiliaryPriors(first, weak_entry, np.zeros(aux.size), np.zeros(aux.size))
    for member, place in aux.each():
        own.add(member, place, priors, aux_rest, posterior)
    return JointPrior(
        layout,
        names,
        [*(entries[j] for j in sorted(entries)), *own.entries],
        own.mode_slope,
        own.draw_slope,
        own.notes,
        held=own.held,
        latent=latent,
        scales=scales,
        is_basis=spec.is_basis if spec.smooths else False,
    )


def _check_conjugate(prior: Conjugate, data: Observations) -> None:
    family = data.family
    if not family.canonical:
        raise BayesGLMError(
            f"a conjugate prior needs a canonical link and no auxiliary parameter, unlike the {family}; use 'weak'"
        )
    try:
        mean = np.atleast_1d(np.asarray(prior.mean, float))
    except (TypeError, ValueError):
        mean = np.array([np.nan])
    inside = ((mean > family.bounds[0]) & (mean < family.bounds[1])).all()
    if family.means and not (inside and mean.shape == (len(family.means),) and abs(mean.sum() - 1) < 1e-8):
        raise BayesGLMError(
            f"Conjugate's mean must be positive probabilities that sum to 1, for {listing(family.means)}"
        )
    if not family.means and not (inside and mean.shape == (1,)):
        raise BayesGLMError(
            f"Conjugate's mean must be a number strictly between {family.bounds[0]:g} and {family.bounds[1]:g}"
        )
