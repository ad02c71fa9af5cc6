"""Which key of a `priors=` dict each coefficient comes under."""

from collections.abc import Mapping

import numpy as np

from bayesglm.errors import BayesGLMError, show, suggestion
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import Flat, Prior
from bayesglm.priors.groups import keys_of
from bayesglm.priors.latent import keys_of_smooths

CENTRED = "Intercept (centred)"  # the key for η at the means of the predictors


def assign_keys(
    priors: Mapping[str, Prior | str], layout: Layout, names: list[str], data: Observations
) -> dict[int, str]:
    """The key that each coefficient comes under. The key that names the fewest coefficients wins."""
    spec, predictors = data.spec, data.spec.predictors
    positions, special = layout.positions("coef"), {"*", CENTRED} if _intercepts(layout, data) else {"*"}
    groups = predictors.columns_of_term | {name: [j] for j, name in enumerate(predictors.names) if not spec.is_basis[j]}
    targets = {key: positions[:, columns].ravel().tolist() for key, columns in groups.items()}
    targets |= {name: [j] for j, name in enumerate(names) if data.family.predictors and name not in targets}
    aux_keys = {key for member, _ in data.family.aux.each() for key in (member.name, *member.parts)}
    aux_keys |= {*keys_of_smooths(spec), *(key for group in spec.groups for key in keys_of(group, data))}
    of_one_outcome = set(names) if data.family.predictors else set()
    for key in priors:
        if (key in aux_keys and key in targets) or (key in of_one_outcome and key in groups):
            other = "another parameter" if key in aux_keys else "one outcome's coefficient"
            raise BayesGLMError(
                f"the prior's key {show(key)} is ambiguous: it names both a predictor and {other}; rename the column"
            )
        if key not in targets and key not in aux_keys and key not in special:
            hint = suggestion(key, [*targets, *aux_keys, *special - {"*"}])
            if key in spec.plan.parts:
                hint = f"it has a formula, so name its coefficients, as in '{key}_Intercept'"
            raise BayesGLMError(f"the priors name {show(key)}, which is not in the model; {hint}")
    if CENTRED in priors and (raw := [key for key in priors if targets.get(key) == _intercepts(layout, data)]):
        raise BayesGLMError(f"the priors name both {show(raw[0])} and {show(CENTRED)}; keep one of them")
    keys = sorted(
        (key for key in priors if key in targets), key=lambda key: (-len(targets[key]), key in predictors.names)
    )
    return {j: key for key in keys for j in targets[key]}


def coefficient_priors(
    priors: Mapping[str, Prior | str], keys: Mapping[int, str], layout: Layout, data: Observations
) -> tuple[list[Prior | str], list[int]]:
    """Each coefficient's prior, and the intercepts whose prior is on η at the means of the predictors."""
    spec, rest = data.spec, priors.get("*", "flat")
    chosen = [rest] * layout.aux.start
    if isinstance(rest, Prior) and rest != Flat() and (spec.spans or spec.smooths):
        # A distribution is stated in the units of the mean's columns, so it does not suit the others.
        in_mean = np.arange(len(chosen)) < len(spec.linear_predictors[0].names)
        chosen = [("weak" if is_basis else rest) if own else "flat" for own, is_basis in zip(in_mean, spec.is_basis)]
    # The raw intercept is η where every predictor is zero. Shrinking that towards zero would bend the slopes.
    centred = [
        j for j in _intercepts(layout, data) if j not in keys and (CENTRED in priors or rest not in ("flat", Flat()))
    ]
    for j, key in keys.items():
        chosen[j] = priors[key]
    for j in centred:
        chosen[j] = priors.get(CENTRED, "weak")
    return chosen, centred


def _intercepts(layout: Layout, data: Observations) -> list[int]:
    """Each outcome's coefficient of the constant column, if the design has one."""
    constant = data.spec.predictors.constant
    if constant is None or np.count_nonzero(constant) != 1:
        return []
    return layout.positions("coef")[:, constant != 0].ravel().tolist()
