"""Whether one model is a special case of another, and which."""

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.nested import Restriction
from bayesglm.classical.uncertainty import held_parameters
from bayesglm.data.rows import Block
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.priors.groups import correlated_blocks
from bayesglm.results.population import variables_of
from bayesglm.results.trained import Trained

SPANNED = 1e-7  # the relative residual that an ill-conditioned least squares can leave of an exact fit


def is_nested(small: Trained, large: Trained) -> bool:
    def kind(model: Trained) -> tuple[object, ...]:
        family = model.family
        order = family.outcomes if not family.predictors else None
        weights = model.spec.plan.roles.get("variance_weights")
        return type(family), family.link.name, order, weights, held_parameters(model)

    if not (small.is_flat and large.is_flat and kind(small) == kind(large) and _has_effects_of(small, large)):
        return False
    if any(model.data is None or model.data.table is None for model in (small, large)):
        return _has_columns_of(small, large)
    inner, outer = (model.observations("").rows.gather() for model in (small, large))
    return _has_memberships_of(small, large, inner, outer) and _is_spanned(inner, outer, large.family.aux.is_location)


def restriction(small: Trained, large: Trained) -> Restriction:
    """The coefficients with which the large model is the small one that is nested in it."""
    if _has_columns_of(small, large):
        return Restriction.to_columns(len(large.columns), [large.columns.index(name) for name in small.columns])
    inner, outer = (model.observations("").rows.gather() for model in (small, large))
    scale = _unit_scale(outer)
    found = np.linalg.lstsq(dense(outer.X) * scale, np.c_[dense(inner.X), _offset(inner) - _offset(outer)])[0]
    return Restriction(found[:, -1] * scale, found[:, :-1] * scale[:, None])


def _has_columns_of(small: Trained, large: Trained) -> bool:
    shifts = [(model.spec.plan.offsets, model.spec.plan.roles.get("exposure")) for model in (small, large)]
    return bool(small.spec.plan.formula) and set(small.columns) <= set(large.columns) and shifts[0] == shifts[1]


def correlated_effects(model: Trained) -> set[frozenset[tuple[object, ...]]]:
    """The sets of effects that are correlated, each effect named by its factor, its column and its outcome."""
    width = model.family.width
    return {
        frozenset((frozenset(group.by), group.columns[i // width], i % width) for i in block)
        for group in model.spec.groups
        for block in correlated_blocks(group, width)
    }


def _has_effects_of(small: Trained, large: Trained) -> bool:
    """Whether setting some of the large model's variances and correlations to zero gives the small one's."""
    inner, outer = correlated_effects(small), correlated_effects(large)
    if set(held_parameters(large)) - {large.family.aux.name}:  # a held sd cannot be set to zero
        return inner == outer
    return all(any(block <= other for other in outer) for block in inner)


def _has_memberships_of(small: Trained, large: Trained, inner: Block, outer: Block) -> bool:
    """Whether the group terms that are named alike hold the same values."""
    others = {frozenset(group.by): (group, own) for group, own in zip(large.spec.groups, outer.groups)}
    for group, own in zip(small.spec.groups, inner.groups):
        other, theirs = others[frozenset(group.by)]
        meetings = len(np.unique(own.codes.astype(np.int64) * other.size + theirs.codes))
        columns = theirs.columns[[other.columns.index(name) for name in group.columns]]
        if not (meetings == group.size == other.size and np.array_equal(own.columns, columns)):
            return False
    return True


def _offset(block: Block) -> NDArray:
    return np.zeros(len(block)) if block.offset is None else block.offset


def _unit_scale(block: Block) -> NDArray:
    return 1 / np.sqrt(np.ones(len(block)) @ (block.X * block.X) + 1e-300)


def _is_spanned(inner: Block, outer: Block, has_cutpoints: bool) -> bool:
    """Whether the outer design reproduces a random linear predictor of the inner one, offset included."""
    from scipy.sparse.linalg import lsmr

    if not np.array_equal(inner.weights, outer.weights):
        return False
    target = inner.X @ (np.random.default_rng(0).uniform(1, 2, inner.X.shape[1]) * _unit_scale(inner))
    if not np.allclose(_offset(inner), _offset(outer), rtol=1e-9, atol=0):
        shift = _offset(inner) - _offset(outer)
        target = target + shift / np.linalg.norm(shift)
    X = outer.X * _unit_scale(outer)
    if has_cutpoints:
        X = np.c_[dense(X), np.ones(len(outer))]
    solution = (
        lsmr(X, target, atol=1e-13, btol=1e-13, maxiter=2000)[0] if is_sparse(X) else np.linalg.lstsq(X, target)[0]
    )
    return bool(np.linalg.norm(target - X @ solution) <= SPANNED * np.linalg.norm(target))


def removable_terms(model: Trained) -> dict[str, list[int]]:
    """The columns of each term that no interaction contains, the intercept aside."""
    predictors = model.spec.predictors
    if isinstance(predictors, MatrixPredictors):
        variables = set(variables_of(model))
        return {name: [j] for j, name in enumerate(model.columns) if name in variables}
    factors = {name: set(term) for name, term in predictors.terms_by_name.items()}
    return {
        name: columns
        for name, columns in predictors.columns_of_term.items()
        if factors.get(name) and not any(factors[name] < other for other in factors.values())
    }
