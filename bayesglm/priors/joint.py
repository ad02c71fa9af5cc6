"""A model's `priors=` argument, resolved into one density over all its parameters.

The parameters are the coefficients, outcome by outcome, and then the unconstrained `aux`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, require_choice, show, suggestion
from bayesglm.model.model import coefficient_names
from bayesglm.model.observations import Observations
from bayesglm.priors.distributions import Conjugate, Flat, Prior
from bayesglm.priors.weak import weak_prior


@dataclass(frozen=True)
class Entry:
    """A proper prior on a linear combination of the parameters and of the exponentials of the logged `aux`."""

    label: str
    prior: Prior
    parameter: int  # the one that the entry determines, given those of the entries that it does not precede
    linear: Mapping[int, float]
    exponential: Mapping[int, float] = field(default_factory=dict)  # by position within `aux`
    weak: bool = False


@dataclass(frozen=True, eq=False)
class JointPrior:
    names: list[str]  # of the coefficients
    aux_size: int
    entries: list[Entry]
    mode_slope: NDArray  # the log density is the entries' plus slope·aux; a mode has no Jacobian,
    draw_slope: NDArray  # and draws have
    aux_note: str = ""  # what holds for an `aux` with no entry
    jeffreys: bool = False
    conjugate: Conjugate | None = None

    @property
    def size(self) -> int:
        return len(self.names) + self.aux_size

    @cached_property
    def proper(self) -> NDArray:
        """Which parameters have an entry."""
        proper = np.zeros(self.size, bool)
        proper[[entry.parameter for entry in self.entries]] = True
        return proper

    @property
    def is_flat(self) -> bool:
        """Whether the mode is the maximum of the likelihood."""
        return not (self.entries or self.jeffreys or self.conjugate)

    @cached_property
    def shapes(self) -> NDArray:
        return np.array([entry.prior._shape() for entry in self.entries], float).reshape(-1, 6).T

    @cached_property
    def linear(self) -> Any:
        from scipy import sparse

        cells = [(i, j, factor) for i, entry in enumerate(self.entries) for j, factor in entry.linear.items()]
        rows, columns, factors = np.array(cells).reshape(-1, 3).T
        return sparse.csr_array((factors, (rows.astype(int), columns.astype(int))), (len(self.entries), self.size))

    @cached_property
    def exponential(self) -> NDArray:
        matrix = np.zeros((len(self.entries), self.aux_size))
        for line, entry in zip(matrix, self.entries):
            line[list(entry.exponential)] = list(entry.exponential.values())
        return matrix

    def describe(self, aux_name: str) -> dict[str, str]:
        """Each prior with its resolved numbers."""
        rest = "Jeffreys' prior" if self.jeffreys else repr(self.conjugate) if self.conjugate else "flat"
        stated = {entry.parameter: entry for entry in self.entries}
        if not any(j < len(self.names) for j in stated):
            lines = {"coefficients": rest}
        else:
            lines = {
                stated[j].label if j in stated else name: repr(stated[j].prior) if j in stated else rest
                for j, name in enumerate(self.names)
            }
        own = {entry.label: repr(entry.prior) for entry in self.entries if entry.parameter >= len(self.names)}
        own |= {aux_name: self.aux_note} if self.aux_size and self.aux_note else {}
        return {name + " (coefficient)" * (name in own): prior for name, prior in lines.items()} | own


def resolve(priors: Any, data: Observations) -> JointPrior:
    aux = data.family.aux
    names = coefficient_names(data.spec.predictors.names, data.family.predictors)
    note, slope = aux.default_prior
    if isinstance(priors, Conjugate):
        _check_conjugate(priors, data)
        return JointPrior(names, 0, [], slope, slope, conjugate=priors)
    if isinstance(priors, Prior):
        raise BayesGLMError(
            f"say what the prior is for, as in priors={{'x': {priors!r}}}; the key '*' means all the rest"
        )
    if not isinstance(priors, Mapping):
        require_choice("priors", priors, ("flat", "weak", "jeffreys"))
        if priors != "weak":
            return JointPrior(names, aux.size, [], np.zeros(aux.size), slope, note, jeffreys=priors == "jeffreys")
        priors = {"*": "weak"}
    return _from_dict(priors, names, data)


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


def _from_dict(priors: Mapping[Any, Any], names: list[str], data: Observations) -> JointPrior:
    aux, first = data.family.aux, len(names)
    for key, value in priors.items():
        if not (isinstance(value, Prior) or (isinstance(value, str) and value in ("weak", "flat"))):
            raise BayesGLMError(
                f"the prior for {show(key)} must be 'weak' or one of bg.priors, such as Normal(0, 1), not {show(value)}"
            )
    chosen = _assign(priors, names, data)
    rest = priors.get("*", "flat")
    # A prior for the rest that could be a coefficient's is meant for coefficients, not for sigma.
    aux_rest = rest if isinstance(rest, str) or (rest.positive and len(chosen) == first) else "flat"
    for_aux = {part: priors.get(part, priors.get(aux.name, aux_rest)) for part in aux.parts}
    for_coef = [chosen.get(j, rest) for j in range(first)]
    weak = weak_prior(data) if "weak" in (*for_coef, *for_aux.values()) else None

    def weak_entry(j: int, label: str) -> Entry:
        assert weak is not None
        combination = weak.combinations[j]
        return Entry(label + " (centred)" * (len(combination) > 1), weak.priors[j], j, combination, weak=True)

    entries = []
    for j, (name, prior) in enumerate(zip(names, for_coef)):
        if prior == "weak":
            entries.append(weak_entry(j, name))
        elif prior not in ("flat", Flat()):
            _require_signed(prior, name)
            entries.append(Entry(name, prior, j, {j: 1.0}))
    note, draw_slope = aux.default_prior
    mode_slope, draw_slope = np.zeros(aux.size), draw_slope.copy()
    for part, prior in for_aux.items():
        matrix = aux.parts[part]
        own = [int(np.flatnonzero(line)[-1]) for line in matrix]
        if prior == "weak":
            entries += [weak_entry(first + k, "log " * bool(aux.logged[k]) + aux.components[k]) for k in own]
            draw_slope[own] = 0
        elif prior == Flat():
            note, draw_slope[own] = "flat", (aux.logged if part in priors else aux.jacobian)[own]
        elif prior != "flat":
            if part not in priors and aux.name in priors:
                raise BayesGLMError(
                    f"{show(aux.name)} is a matrix, so give it 'weak' or Flat(), or priors on {listing(aux.parts)}"
                )
            if matrix[:, ~aux.logged].any():
                _require_signed(prior, part)
            for i, (k, line) in enumerate(zip(own, matrix)):
                linear = {first + c: line[c] for c in np.flatnonzero(line * ~aux.logged).tolist()}
                exponential = {c: line[c] for c in np.flatnonzero(line * aux.logged).tolist()}
                entries.append(Entry(part + f"[{i}]" * (len(own) > 1), prior, first + k, linear, exponential))
            mode_slope[own] = prior._shape().power
            draw_slope[own] = mode_slope[own] + aux.logged[own]
    covered = sum(entry.parameter >= first for entry in entries) == aux.size
    return JointPrior(names, aux.size, entries, mode_slope, draw_slope, "" if covered else note)


def _require_signed(prior: Prior, name: str) -> None:
    if prior.positive:
        raise BayesGLMError(
            f"{prior!r} is for positive parameters such as sigma, but {show(name)} can take either sign; "
            "use Normal or StudentT"
        )


def _assign(priors: Mapping[Any, Any], names: list[str], data: Observations) -> dict[int, Any]:
    """The prior that the keys give each coefficient. The key that names the fewest coefficients wins."""
    predictors, aux = data.spec.predictors, data.family.aux
    starts = range(0, len(names), len(predictors.names) or 1)
    groups = predictors.columns_of_term | {name: [j] for j, name in enumerate(predictors.names)}
    targets = {key: [start + j for start in starts for j in columns] for key, columns in groups.items()}
    targets |= {name: [j] for j, name in enumerate(names) if name not in targets}
    aux_keys = {aux.name, *aux.parts} - {""}
    of_one_outcome = set(names) if data.family.predictors else set()
    for key in priors:
        if (key in aux_keys and key in targets) or (key in of_one_outcome and key in groups):
            other = "a parameter of the family" if key in aux_keys else "one outcome's coefficient"
            raise BayesGLMError(
                f"the prior's key {show(key)} is ambiguous: it names both a predictor and {other}; rename the column"
            )
        if key not in targets and key not in aux_keys and key != "*":
            raise BayesGLMError(
                f"the priors name {show(key)}, which is not in the model; {suggestion(key, [*targets, *aux_keys])}"
            )
    keys = sorted(
        (key for key in priors if key in targets), key=lambda key: (-len(targets[key]), key in predictors.names)
    )
    return {j: priors[key] for key in keys for j in targets[key]}
