"""The priors on a family's auxiliary parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.families.auxiliary import Auxiliary, Positive, Proportion
from bayesglm.priors import distributions
from bayesglm.priors.distributions import Beta, Fixed, Flat, Prior
from bayesglm.priors.entry import Entry, require_ordinary


@dataclass
class AuxiliaryPriors:
    """Gathers what `JointPrior` holds for `aux`, one member after another."""

    first: int  # where `aux` begins among the parameters
    weak_entry: Callable[[int, str], Entry]
    mode_slope: NDArray
    draw_slope: NDArray
    entries: list[Entry] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    held: dict[int, float] = field(default_factory=dict)

    def add(
        self, aux: Auxiliary, place: slice, priors: Mapping[str, Prior | str], rest: Prior | str, posterior: bool
    ) -> None:
        """`rest` is the prior of a member that no key names."""
        note, self.draw_slope[place] = aux.default_prior
        before = len(self.entries)
        for part, matrix in aux.parts.items():
            prior = priors.get(part, priors.get(aux.name, rest))
            own = np.array([np.flatnonzero(line)[-1] for line in matrix])
            if aux.proper_default and (prior == "weak" or (posterior and prior == "flat")):
                prior = getattr(distributions, aux.proper_default.name)(*aux.proper_default.arguments)
            if isinstance(prior, Fixed) and isinstance(aux, Positive | Proportion):
                note, self.held[place.start], self.draw_slope[place] = repr(prior), _unconstrained(aux, prior), 0
            elif prior == "weak":
                labels = (("log " if aux.logged[k] else "") + aux.components[k] for k in own)
                self.entries += map(self.weak_entry, (self.first + place.start + own).tolist(), labels)
                self.draw_slope[place][own] = 0
            elif isinstance(aux, Proportion) and isinstance(prior, Prior):
                if not isinstance(prior, Beta):
                    raise BayesGLMError(
                        f"{show(aux.name)} lies between {aux.low:g} and {aux.high:g}, so its prior is Beta or Fixed, "
                        f"not {prior!r}; Beta(1, 1) is uniform"
                    )
                self.entries.append(Entry(part, prior, self.first + place.start, {self.first + place.start: 1.0}))
            elif prior == Flat():
                note, self.draw_slope[place][own] = "flat", (aux.logged if part in priors else aux.jacobian)[own]
            elif isinstance(prior, Prior):
                require_ordinary(prior, part, bool(matrix[:, ~aux.logged].any()))
                if part not in priors and aux.name in priors:
                    raise BayesGLMError(
                        f"{show(aux.name)} is a matrix, so give it 'weak' or Flat(), or priors on {listing(aux.parts)}"
                    )
                self._state(prior, part, aux, place.start, own)
        if len(self.entries) - before < aux.size:
            self.notes[aux.name] = note

    def _state(self, prior: Prior, part: str, aux: Auxiliary, start: int, own: NDArray) -> None:
        """A prior on the natural scale, for each of a part's quantities."""
        for i, (k, line) in enumerate(zip(own.tolist(), aux.parts[part])):
            linear = {self.first + start + c: line[c] for c in np.flatnonzero(line * ~aux.logged).tolist()}
            exponential = {start + c: line[c] for c in np.flatnonzero(line * aux.logged).tolist()}
            label = f"{part}[{i}]" if len(own) > 1 else part
            self.entries.append(Entry(label, prior, self.first + start + k, linear, exponential))
        self.mode_slope[start + own] = prior._shape().power
        self.draw_slope[start + own] = prior._shape().power + aux.logged[own]


def _unconstrained(aux: Positive | Proportion, prior: Fixed) -> float:
    if isinstance(aux, Positive):
        return float(np.log(prior.value))
    if not aux.low < prior.value < aux.high:
        raise BayesGLMError(f"{show(aux.name)} lies strictly between {aux.low:g} and {aux.high:g}, unlike {prior!r}")
    return float(logit((prior.value - aux.low) / (aux.high - aux.low)))
