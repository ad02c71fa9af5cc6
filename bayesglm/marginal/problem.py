"""A model with latent terms made ready for integration: standardized columns, sorted factors and their pattern."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm import limits
from bayesglm.data.rows import Block, Rows, concatenate
from bayesglm.density.conditioning import Basis
from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.families import Family
from bayesglm.families.parts import without_parts
from bayesglm.linalg.matrices import dense
from bayesglm.marginal.columns import Columns
from bayesglm.marginal.pattern import ByFactor, Pair, Pattern
from bayesglm.marginal.penalties import Penalties
from bayesglm.marginal.rows import GroupedBlock
from bayesglm.model.layout import GroupShape, Layout
from bayesglm.model.observations import Observations
from bayesglm.optimize.problem import INFINITE_LOG, Problem
from bayesglm.priors.groups import GroupPrior

T = TypeVar("T")

# Each block returns sums for every level, so with a block for every 30,000 rows the work would grow as rows × levels.
MOST_BLOCKS = 4


@dataclass(frozen=True, eq=False)
class GroupedProblem:
    plain: Problem  # the model without its group terms, and with any learned scales at their starts
    layout: Layout  # of the result, whose factors are in the formula's order
    order: list[int]  # each factor's place in that order
    rows: Rows  # of `GroupedBlock`s, in internal coordinates
    pattern: Pattern

    @property
    def family(self) -> Family:
        return self.plain.family

    @property
    def priors(self) -> list[GroupPrior]:
        return [self.plain.prior.groups[i] for i in self.order]

    @cached_property
    def penalties(self) -> Penalties:
        return Penalties.of(self.plain)

    @property
    def variances(self) -> list[GroupPrior]:
        """The priors of every Λ: the factors', and then that of the learned scales."""
        return [*self.priors, self.penalties.prior] if self.penalties else self.priors

    @property
    def names(self) -> str:
        """Of the latent terms, for a message."""
        return listing([*(prior.name for prior in self.priors), *self.penalties.names])

    @cached_property
    def outer(self) -> Problem:
        """With only the priors that are fixed."""
        return replace(self.plain, prior=self.plain.prior.outer)

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(self.outer, self.rows, self.penalties)

    @cached_property
    def kept(self) -> NDArray:
        """The coefficients that are not aliased, for which the internal ones stand."""
        return np.delete(self.layout.positions("coef"), self.plain.basis.aliased, axis=1).ravel()

    @cached_property
    def log_volume(self) -> float:
        """Of the map from the internal unpenalized coefficients, since REML's flat prior is on the raw ones."""
        matrix, flat = self.plain.basis.matrix, np.flatnonzero(~self.penalties.penalized)
        return 0.0 if matrix is None else np.linalg.slogdet(dense(matrix[self.kept[flat]][:, flat]))[1]

    def residual_df(self, restricted: bool) -> float:
        return self.plain.nobs - restricted * np.count_nonzero(~self.penalties.penalized)

    def predictor_of(self, f: int, row: int = 0) -> int:
        """The η in which a row of some Λ acts."""
        if f < len(self.order):
            return self.layout.groups[self.order[f]].predictor
        return sum(span.stop <= np.argmax(self.penalties.term == row) for span in self.plain.spans)

    def reduce(self, function: Callable[[GroupedBlock], T], rows: Rows | None = None) -> T:
        over_blocks: Callable[[Any], T] = function
        return (rows or self.rows).reduce(over_blocks)

    @cached_property
    def log_base(self) -> float:
        """The part of the log-likelihood that no parameter changes."""
        family = self.family
        return self.reduce(lambda block: np.sum(block.counts * family.log_base(block.y, block.sizes)))

    def parameters(self, common: NDArray, roots: ByFactor, effects: ByFactor) -> NDArray:
        """The result's parameters, from the internal ones. `effects` are b, not v."""
        parameters = self.layout.pack()
        parameters[self.layout.common] = self.plain.basis.parameters(common)
        if penalties := self.penalties:
            sds = abs(roots[penalties.factor].diagonal()) * penalties.prior.units
            self.layout.read("scales", parameters)[penalties.places] = np.where(sds > 0, np.log(sds), -INFINITE_LOG)
        for f, (i, prior) in enumerate(zip(self.order, self.priors)):
            group = self.layout.groups[i]
            parameters[self.layout.slices[group.root]] = (prior.basis @ roots[f]).ravel()
            parameters[self.layout.slices[group.effects]] = (prior.basis @ effects[f]).T.ravel()
        return parameters


def prepare_groups(data: Observations, plain: Problem) -> GroupedProblem:
    layout = Layout.of(data.family, data.spec)
    order = layout.largest_first
    priors, levels = [plain.prior.groups[i] for i in order], [layout.groups[i].levels for i in order]
    found = data.rows.reduce(partial(_meetings, order, levels), _union) if len(order) > 1 else {}
    keys = {pair: np.sort(pd.unique(np.concatenate(parts))) for pair, parts in found.items()}
    shapes = {f: (len(prior.terms), count) for f, (prior, count) in enumerate(zip(priors, levels))}
    pattern = Pattern(shapes, {(f, g): np.array(np.divmod(own, levels[g])) for (f, g), own in keys.items()})
    _require_room(pattern, plain, priors)
    _require_identified(data, plain, priors, [layout.groups[i] for i in order])
    rows = data.rows
    if order and rows.is_held and len(rows.sources) > MOST_BLOCKS:
        shares = np.array_split(np.arange(len(rows.sources)), MOST_BLOCKS)
        rows = Rows.of(*(concatenate([rows.sources[i] for i in share.tolist()]) for share in shares))
    code = partial(_code, plain.basis, order, [prior.basis for prior in priors], layout, keys)
    return GroupedProblem(plain, layout, order, rows.transform(code).held(data.spec.predictors.bytes_per_row), pattern)


def _keys(order: Sequence[int], levels: Sequence[int], block: Block) -> dict[Pair, NDArray]:
    """For two factors, a number for each row's pair of levels."""
    codes = [block.groups[i].codes.astype(np.int64) for i in order]
    return {(f, g): codes[f] * levels[g] + codes[g] for f, g in combinations(range(len(order)), 2)}


def _meetings(order: Sequence[int], levels: Sequence[int], block: Block) -> dict[Pair, list[NDArray]]:
    return {pair: [pd.unique(own)] for pair, own in _keys(order, levels, block).items()}


def _union(a: dict[Pair, list[NDArray]], b: dict[Pair, list[NDArray]]) -> dict[Pair, list[NDArray]]:
    return {pair: a[pair] + b[pair] for pair in a}


def _code(
    basis: Basis,
    order: Sequence[int],
    bases: Sequence[NDArray],
    layout: Layout,
    keys: dict[Pair, NDArray],
    block: Block,
) -> GroupedBlock:
    levels, width = [layout.groups[i].levels for i in order], layout.family.mean_width
    index = {pair: np.searchsorted(keys[pair], own) for pair, own in _keys(order, levels, block).items()}
    index |= {(f, f): block.groups[i].codes for f, i in enumerate(order)}
    counts = {(f, g): levels[f] if f == g else len(keys[f, g]) for f, g in index}
    designs = [np.zeros((layout.family.width, len(own), len(block))) for own in bases]
    for i, own, design in zip(order, bases, designs):
        first, columns = layout.groups[i].predictor, block.groups[i].columns
        design[first : first + width] = np.einsum("cak,cn->akn", own.reshape(-1, width, len(own)), columns)
    block = block if basis.matrix is None else basis.recode(block)
    kept = {field.name: getattr(block, field.name) for field in fields(Block)}
    return GroupedBlock(**kept, designs=designs, index=index, counts_of=counts)


def _require_room(pattern: Pattern, plain: Problem, priors: Sequence[GroupPrior]) -> None:
    shrunk = [len(own.positions) for own in plain.prior.latent]
    if shrunk:
        advice, seen = "use fewer columns, or a fixed prior such as Normal", np.minimum(shrunk, plain.rows.n).sum()
        limits.require_within(seen, limits.CROSSED_EFFECTS, "the number of coefficients with a learned scale", advice)
        what = "the number of entries in the coefficients' covariance"
        limits.require_within(plain.layout.size**2, limits.GROUP_ROOT, what, advice)
    if not priors:
        return
    crossed = pattern.crossed
    what, advice = f"the number of effects that are crossed with {show(priors[0].name)}", "merge or drop some levels"
    limits.require_within(crossed, limits.CROSSED_EFFECTS, what, advice)
    what = "the number of group effects times that of the crossed effects and coefficients"
    limits.require_within(pattern.size * (crossed + plain.layout.size), limits.GROUP_ROOT, what, advice)
    what, advice = "the number of coefficients beside group effects", "make a large factor a group term, (1 | g)"
    limits.require_within(plain.layout.size - sum(shrunk), limits.GROUP_COEFFICIENTS, what, advice)


def _require_identified(
    data: Observations, plain: Problem, priors: Sequence[GroupPrior], shapes: list[GroupShape]
) -> None:
    """Refuse a factor whose variance the data cannot tell from something else, unless priors do."""
    family, base = data.family, without_parts(data.family)
    for prior, (_, count, _, predictor) in zip(priors, shapes):
        name, is_stated = show(prior.name), bool(prior.stated.all())
        if count == 1 and not is_stated:
            raise BayesGLMError(
                f"the grouping factor {name} has a single level, which says nothing of a variance; leave its term "
                f"out, or give {show(f'sd_{prior.name}')} a prior"
            )
        has_own_noise = (
            base.quadratic and not predictor and (family.parts or not plain.prior.proper[plain.prior.layout.aux].all())
        )
        effects = count * len(prior.terms) // family.mean_width
        if family.response == "labels" and count >= data.nobs and not is_stated:
            raise BayesGLMError(
                f"the grouping factor {name} has a level for each row, and one label cannot show a variance; leave "
                f"its term out, or give {show(f'sd_{prior.name}')} a prior"
            )
        if has_own_noise and effects >= data.nobs and not prior.fixed.all():
            raise BayesGLMError(
                f"the grouping factor {name} has {effects:,} effects for {data.nobs:,.0f} rows, so they cannot be told "
                f"from the residuals; leave out the term or some of its effects or, where each row's variance is "
                f"known, give variance_weights= and priors={{{base.aux.name!r}: Fixed(1)}}"
            )
