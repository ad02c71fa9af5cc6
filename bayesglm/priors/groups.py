"""The prior on the covariance of a grouping factor's effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, show
from bayesglm.formula.groups import Grouping, Part
from bayesglm.model.observations import Observations
from bayesglm.priors.centring import LEVEL, centre_design
from bayesglm.priors.distributions import LKJ, Fixed, Flat, Prior, StudentT
from bayesglm.priors.entry import require_ordinary

DEFAULT_TAIL, DEFAULT_REACH = 3, 2.5  # brms's half Student t, in units of η for a typical change in the column


@dataclass(frozen=True, eq=False)
class GroupPrior:
    """A level's effects are `centring` times normal variables that have these `sds` and correlations."""

    name: str
    terms: list[str]  # a name for each of a level's effects
    blocks: list[NDArray]  # the sets of terms that are correlated
    centring: NDArray  # the identity, where the prior is on the raw columns
    units: NDArray  # of each centred effect: the size that moves η by one unit for a typical change in its column
    sds: list[Prior]  # each is truncated at zero
    corr: LKJ
    stated: NDArray  # which of the `sds` hold in fit() too; there the others are flat

    @property
    def basis(self) -> NDArray:
        """The map from the internal effects, whose sds are of order one."""
        return self.centring * self.units

    @property
    def fixed(self) -> NDArray:
        return np.array([isinstance(prior, Fixed) for prior in self.sds])

    @property
    def is_centred(self) -> bool:
        return bool((self.centring != np.eye(len(self.terms))).any())

    @property
    def is_correlated(self) -> bool:
        return len(self.blocks) < len(self.terms)

    @property
    def is_flat(self) -> bool:
        """Whether it leaves the maximum of the likelihood alone, apart from holding some sds."""
        shaped = [stated and not isinstance(prior, Fixed | Flat) for stated, prior in zip(self.stated, self.sds)]
        return not any(shaped) and self.corr.eta == 1

    def describe(self) -> dict[str, str]:
        centred = " (centred)" if self.is_centred else ""
        lines = {
            f"sd_{self.name}[{term}]{centred}": repr(prior) if stated else f"flat for fit(), {prior!r} for sample()"
            for term, prior, stated in zip(self.terms, self.sds, self.stated)
        }
        return lines | ({f"corr_{self.name}{centred}": repr(self.corr)} if self.is_correlated else {})


def default_sd(unit: float) -> Prior:
    return StudentT(DEFAULT_TAIL, 0.0, DEFAULT_REACH * unit)


def term_names(grouping: Grouping, outcomes: tuple[object, ...]) -> list[str]:
    """A name for each of a level's effects. In a vector response, each column has one for each outcome."""
    return [f"{outcome}:{column}" for column in grouping.columns for outcome in outcomes] or grouping.columns


def correlated_blocks(grouping: Grouping, width: int) -> list[NDArray]:
    """The sets of a level's effects that are correlated."""
    ends = np.cumsum([width * len(part.predictors.names) for part in grouping.parts])
    pieces = zip(grouping.parts, np.split(np.arange(ends[-1]), ends[:-1]))
    return [block for part, own in pieces for block in ([own] if part.correlated else own[:, None])]


def keys_of(grouping: Grouping, data: Observations) -> list[str]:
    """The keys of `priors=` that belong to the factor."""
    terms, name = term_names(grouping, data.family.predictors), grouping.name
    is_correlated = len(correlated_blocks(grouping, data.family.mean_width)) < len(terms)
    return [f"sd_{name}", *(f"sd_{name}[{term}]" for term in terms), *([f"corr_{name}"] if is_correlated else [])]


def resolve_group(priors: Mapping[str, Prior | str], data: Observations, index: int, unit: NDArray) -> GroupPrior:
    """`unit` is that of the mean's η, for each outcome."""
    grouping, width = data.spec.groups[index], data.family.mean_width
    name, terms = grouping.name, term_names(grouping, data.family.predictors)
    on_raw = any(isinstance(priors.get(key), Prior) for key in keys_of(grouping, data))
    starts = np.cumsum([0, *(len(part.predictors.names) for part in grouping.parts)])
    centrings, changes = zip(
        *(_standardize(data, index, part, start, on_raw) for part, start in zip(grouping.parts, starts))
    )
    units = np.outer(1 / np.concatenate(changes), 1.0 if grouping.part else unit).ravel()
    rest = "weak" if priors.get("*") == "weak" else "flat"
    given = [priors.get(f"sd_{name}[{term}]", priors.get(f"sd_{name}", rest)) for term in terms]
    corr = priors.get(f"corr_{name}", "flat")
    if any(isinstance(prior, LKJ) for prior in given) or not isinstance(corr, LKJ | str):
        raise BayesGLMError(f"LKJ is the one prior for {show(f'corr_{name}')}, and is no prior for an sd")
    for term, prior in zip(terms, given):
        if isinstance(prior, Prior) and not isinstance(prior, Fixed):
            require_ordinary(prior, f"sd_{name}[{term}]", signed=False)
    sds = [prior if isinstance(prior, Prior) else default_sd(own) for prior, own in zip(given, units)]
    return GroupPrior(
        name,
        terms,
        correlated_blocks(grouping, width),
        np.kron(block_diag(*centrings), np.eye(width)),
        units,
        sds,
        corr if isinstance(corr, LKJ) else LKJ(1.0),
        np.array([prior != "flat" for prior in given]),
    )


def _standardize(data: Observations, index: int, part: Part, start: int, on_raw: bool) -> tuple[NDArray, NDArray]:
    """The map from the effects of a part's centred columns to those of its raw ones, and their typical changes.

    Centring mixes the effects, so it keeps the model only where all are correlated with an intercept.
    """
    names = part.predictors.names
    if names == ["Intercept"]:
        return np.eye(1), np.ones(1)
    rows = data.rows.transform(partial(_as_design, index, slice(start, start + len(names))))
    centre = part.correlated and () in part.predictors.terms and not on_raw
    design = centre_design(replace(data, spec=replace(data.spec, predictors=part.predictors), rows=rows), centre)
    to_centred = np.zeros((len(names), len(names)))
    for j, expansion in enumerate(design.expansions):
        for i, factor in expansion.items():
            to_centred[0 if i == LEVEL else i, j] += factor
    return np.linalg.inv(to_centred), design.changes


def _as_design(index: int, columns: slice, block: Block) -> Block:
    return replace(block, X=block.groups[index].columns[columns].T, spans=())
