"""A model's `priors=` argument, resolved into one density over all its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesglm.errors import BayesGLMError, listing, require_choice, show, suggestion
from bayesglm.families.auxiliary import Positive
from bayesglm.model.layout import Layout
from bayesglm.model.model import coefficient_names
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import LKJ, Conjugate, Fixed, Flat, Prior
from bayesglm.priors.groups import GroupPrior, keys_of, resolve_group
from bayesglm.priors.weak import measure_response, weak_prior

CENTRED = "Intercept (centred)"  # the key for η at the means of the predictors


@dataclass(frozen=True)
class Entry:
    """A proper prior on a linear combination of the parameters and of the exponentials of the logged `aux`."""

    label: str
    prior: Prior
    parameter: int  # the one that it is the prior of; the others in the combination have entries of their own, or none
    linear: Mapping[int, float]
    exponential: Mapping[int, float] = field(default_factory=dict)  # by position within `aux`
    weak: bool = False


@dataclass(frozen=True, eq=False)
class JointPrior:
    layout: Layout
    names: list[str]  # of the coefficients
    entries: list[Entry]
    mode_slope: NDArray  # the log density is the entries' plus slope·aux
    draw_slope: NDArray  # the same for draws, which includes the Jacobian of the logarithms
    aux_note: str = ""  # what holds for an `aux` with no entry
    jeffreys: bool = False
    conjugate: Conjugate | None = None
    fixed_aux: Fixed | None = None
    groups: tuple[GroupPrior, ...] = ()  # their parameters are not in `layout`

    @property
    def size(self) -> int:
        return self.layout.size

    def is_coefficient(self, entry: Entry) -> bool:
        return entry.parameter < self.layout.coef.stop

    @cached_property
    def proper(self) -> NDArray:
        """Which parameters have an entry, or are held."""
        proper = self.layout.pack(aux=self.fixed_aux is not None).astype(bool)
        proper[[entry.parameter for entry in self.entries]] = True
        return proper

    @property
    def is_flat(self) -> bool:
        """Whether the mode is the maximum of the likelihood."""
        return not (self.entries or self.jeffreys or self.conjugate) and all(own.is_flat for own in self.groups)

    @cached_property
    def shapes(self) -> NDArray:
        return np.array([entry.prior._shape() for entry in self.entries], float).reshape(-1, 6).T

    @cached_property
    def linear(self) -> sparse.csr_array:
        cells = [(i, j, factor) for i, entry in enumerate(self.entries) for j, factor in entry.linear.items()]
        rows, columns, factors = np.array(cells).reshape(-1, 3).T
        return sparse.csr_array((factors, (rows.astype(int), columns.astype(int))), (len(self.entries), self.size))

    @cached_property
    def exponential(self) -> NDArray:
        matrix = np.zeros((len(self.entries), self.layout.family.aux.size))
        for line, entry in zip(matrix, self.entries):
            line[list(entry.exponential)] = list(entry.exponential.values())
        return matrix

    def describe(self, aux_name: str) -> dict[str, str]:
        """Each prior with its resolved numbers."""
        rest = "Jeffreys' prior" if self.jeffreys else repr(self.conjugate) if self.conjugate else "flat"
        stated = {entry.parameter: entry for entry in self.entries}
        if not any(map(self.is_coefficient, self.entries)):
            lines = {"coefficients": rest}
        else:
            lines = {
                stated[j].label if j in stated else name: repr(stated[j].prior) if j in stated else rest
                for j, name in enumerate(self.names)
            }
        own = {entry.label: repr(entry.prior) for entry in self.entries if not self.is_coefficient(entry)}
        own |= {aux_name: self.aux_note} if self.layout.family.aux.size and self.aux_note else {}
        own |= {label: line for group in self.groups for label, line in group.describe().items()}
        return {f"{name} (coefficient)" if name in own else name: prior for name, prior in lines.items()} | own


def resolve(priors: Any, data: Observations) -> JointPrior:
    prior = _without_groups(priors, data)
    if not data.spec.groups:
        return prior
    if prior.jeffreys or prior.conjugate:
        kind = "Jeffreys' prior" if prior.jeffreys else "the conjugate prior"
        raise BayesGLMError(f'{kind} is not defined for a model with group effects; use priors="weak"')
    given = priors if isinstance(priors, Mapping) else {"*": priors}
    unit = measure_response(data).unit if data.family.link.has_units else np.ones(data.family.width)
    return replace(prior, groups=tuple(resolve_group(given, data, i, unit) for i in range(len(data.spec.groups))))


def _without_groups(priors: Any, data: Observations) -> JointPrior:
    aux, layout = data.family.aux, Layout(data.family, len(data.spec.predictors.names))
    names = coefficient_names(data.spec.predictors.names, data.family.predictors)
    note, slope = aux.default_prior
    if isinstance(priors, Conjugate):
        _check_conjugate(priors, data)
        return JointPrior(layout, names, [], slope, slope, conjugate=priors)
    if isinstance(priors, Prior):
        raise BayesGLMError(
            f"say what the prior is for, as in priors={{'x': {priors!r}}}; the key '*' means all the rest"
        )
    if not isinstance(priors, Mapping):
        require_choice("priors", priors, ("flat", "weak", "jeffreys"))
        if priors != "weak":
            return JointPrior(layout, names, [], np.zeros(aux.size), slope, note, jeffreys=priors == "jeffreys")
        priors = {"*": "weak"}
    return _from_dict(priors, layout, names, data)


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


def _from_dict(priors: Mapping[str, Prior | str], layout: Layout, names: list[str], data: Observations) -> JointPrior:
    aux, first = data.family.aux, layout.aux.start
    for key, value in priors.items():
        if not (isinstance(value, Prior) or (isinstance(value, str) and value in ("weak", "flat"))):
            raise BayesGLMError(
                f"the prior for {show(key)} must be 'weak' or one of bg.priors, such as Normal(0, 1), not {show(value)}"
            )
    chosen = _assign(priors, layout, names, data)
    rest, intercepts = priors.get("*", "flat"), _intercepts(layout, data)
    # A prior for the rest that could be a coefficient's is meant for coefficients, not for sigma.
    aux_rest = rest if isinstance(rest, str) or (rest.positive and len(chosen) == first) else "flat"
    for_aux = {part: priors.get(part, priors.get(aux.name, aux_rest)) for part in aux.parts}
    for_coef = [chosen.get(j, rest) for j in range(first)]
    # The raw intercept is η where every predictor is zero. Shrinking that towards zero would bend the slopes.
    centred = [j for j in intercepts if j not in chosen and (CENTRED in priors or rest not in ("flat", Flat()))]
    for j in centred:
        for_coef[j] = priors.get(CENTRED, "weak")
    weak = weak_prior(data) if centred or "weak" in (*for_coef, *for_aux.values()) else None

    def weak_entry(j: int, label: str) -> Entry:
        assert weak is not None
        combination = weak.combinations[j]
        label = f"{label} (centred)" if len(combination) > 1 else label
        return Entry(label, weak.priors[j], j, combination, weak=True)

    entries = []
    for j, (name, prior) in enumerate(zip(names, for_coef)):
        if prior == "weak":
            entries.append(weak_entry(j, name))
        elif isinstance(prior, Prior) and prior != Flat():
            _require_signed(prior, name)
            stated = weak_entry(j, name) if j in centred else Entry(name, prior, j, {j: 1.0})
            entries.append(replace(stated, prior=prior, weak=False))
    note, draw_slope = aux.default_prior
    mode_slope, draw_slope = np.zeros(aux.size), draw_slope.copy()
    if isinstance(fixed := for_aux.get(aux.name), Fixed) and isinstance(aux, Positive):
        return JointPrior(layout, names, entries, mode_slope, mode_slope, repr(fixed), fixed_aux=fixed)
    for part, prior in for_aux.items():
        if isinstance(prior, Fixed | LKJ):
            _refuse_special(prior, part)
        matrix = aux.parts[part]
        own = [int(np.flatnonzero(line)[-1]) for line in matrix]
        if prior == "weak":
            entries += [weak_entry(first + k, ("log " if aux.logged[k] else "") + aux.components[k]) for k in own]
            draw_slope[own] = 0
        elif prior == Flat():
            note, draw_slope[own] = "flat", (aux.logged if part in priors else aux.jacobian)[own]
        elif isinstance(prior, Prior):
            if part not in priors and aux.name in priors:
                raise BayesGLMError(
                    f"{show(aux.name)} is a matrix, so give it 'weak' or Flat(), or priors on {listing(aux.parts)}"
                )
            if matrix[:, ~aux.logged].any():
                _require_signed(prior, part)
            for i, (k, line) in enumerate(zip(own, matrix)):
                linear = {first + c: line[c] for c in np.flatnonzero(line * ~aux.logged).tolist()}
                exponential = {c: line[c] for c in np.flatnonzero(line * aux.logged).tolist()}
                entries.append(Entry(f"{part}[{i}]" if len(own) > 1 else part, prior, first + k, linear, exponential))
            mode_slope[own] = prior._shape().power
            draw_slope[own] = mode_slope[own] + aux.logged[own]
    covered = sum(entry.parameter >= first for entry in entries) == aux.size
    return JointPrior(layout, names, entries, mode_slope, draw_slope, "" if covered else note)


def _refuse_special(prior: Fixed | LKJ, name: str) -> None:
    use = "a group's correlations, 'corr_g'" if isinstance(prior, LKJ) else "a group's sd or one positive parameter"
    advice = "" if isinstance(prior, LKJ) else "; to hold a coefficient, write its term as an offset"
    raise BayesGLMError(f"{prior!r} is for {use}, not for {show(name)}{advice}")


def _require_signed(prior: Prior, name: str) -> None:
    if isinstance(prior, Fixed | LKJ):
        _refuse_special(prior, name)
    if prior.positive:
        raise BayesGLMError(
            f"{prior!r} is for positive parameters such as sigma, but {show(name)} can take either sign; "
            "use Normal or StudentT"
        )


def _intercepts(layout: Layout, data: Observations) -> list[int]:
    """Each outcome's coefficient of the constant column, if the design has one."""
    constant = data.spec.predictors.constant
    if constant is None or np.count_nonzero(constant) != 1:
        return []
    return layout.positions("coef")[:, constant != 0].ravel().tolist()


def _assign(
    priors: Mapping[str, Prior | str], layout: Layout, names: list[str], data: Observations
) -> dict[int, Prior | str]:
    """The prior that the keys give each coefficient. The key that names the fewest coefficients wins."""
    predictors, aux = data.spec.predictors, data.family.aux
    positions, special = layout.positions("coef"), {"*", CENTRED} if _intercepts(layout, data) else {"*"}
    groups = predictors.columns_of_term | {name: [j] for j, name in enumerate(predictors.names)}
    targets = {key: positions[:, columns].ravel().tolist() for key, columns in groups.items()}
    targets |= {name: [j] for j, name in enumerate(names) if name not in targets}
    aux_keys = {aux.name, *aux.parts, *(key for group in data.spec.groups for key in keys_of(group, data))} - {""}
    of_one_outcome = set(names) if data.family.predictors else set()
    for key in priors:
        if (key in aux_keys and key in targets) or (key in of_one_outcome and key in groups):
            other = "another parameter" if key in aux_keys else "one outcome's coefficient"
            raise BayesGLMError(
                f"the prior's key {show(key)} is ambiguous: it names both a predictor and {other}; rename the column"
            )
        if key not in targets and key not in aux_keys and key not in special:
            hint = suggestion(key, [*targets, *aux_keys, *special - {"*"}])
            raise BayesGLMError(f"the priors name {show(key)}, which is not in the model; {hint}")
    if CENTRED in priors and (raw := [key for key in priors if targets.get(key) == _intercepts(layout, data)]):
        raise BayesGLMError(f"the priors name both {show(raw[0])} and {show(CENTRED)}; keep one of them")
    keys = sorted(
        (key for key in priors if key in targets), key=lambda key: (-len(targets[key]), key in predictors.names)
    )
    return {j: priors[key] for key in keys for j in targets[key]}
