"""Whether one model is a special case of another, and which."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.classical.nested import Restriction
from bayesglm.classical.uncertainty import aux_names, held_parameters
from bayesglm.data.rows import Block
from bayesglm.families.kinship import members_at_limits
from bayesglm.formula.groups import Grouping
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.parser import in_part
from bayesglm.formula.plan import Plan
from bayesglm.linalg.matrices import Matrix, dense, is_sparse
from bayesglm.priors.groups import correlated_blocks
from bayesglm.results.population import variables_of
from bayesglm.results.trained import Trained

SPANNED = 1e-7  # the relative residual that an ill-conditioned least squares can leave of an exact fit


class Design(NamedTuple):
    X: Matrix
    offset: NDArray


def is_nested(small: Trained, large: Trained) -> bool:
    def kind(model: Trained) -> tuple[object, ...]:
        family = model.family
        order = family.outcomes if not family.predictors else None
        return family.link.name, order, model.spec.plan.roles.get("variance_weights"), held_parameters(model)

    if not (
        all(model.is_flat and not model.spec.scales for model in (small, large))
        and members_at_limits(small.family, large.family) is not None
        and set(small.family.parts) <= set(large.family.parts)
        and kind(small) == kind(large)
        and _has_effects_of(small, large)
    ):
        return False
    if any(model.data is None or model.data.table is None for model in (small, large)):
        return _has_columns_of(small, large)
    inner, outer = (model.observations("").rows.gather() for model in (small, large))
    if not (np.array_equal(inner.weights, outer.weights) and _has_memberships_of(small, large, inner, outer)):
        return False
    designs, constant = _designs(small, inner), Design(np.ones((len(inner), 1)), np.zeros(len(inner)))
    has_cutpoints = large.family.aux.is_location
    return all(
        _is_spanned(designs.get(part, constant), own, has_cutpoints) for part, own in _designs(large, outer).items()
    )


def restriction(small: Trained, large: Trained) -> Restriction:
    """The coefficients with which the large model is the small one that is nested in it."""
    if _has_columns_of(small, large):
        return Restriction.to_columns(len(large.columns), [large.columns.index(name) for name in small.columns])
    inner, outer = (_designs(model, model.observations("").rows.gather())[""] for model in (small, large))
    scale = _unit_scale(outer.X)
    found = np.linalg.lstsq(dense(outer.X) * scale, np.c_[dense(inner.X), inner.offset - outer.offset])[0]
    return Restriction(found[:, -1] * scale, found[:, :-1] * scale[:, None])


def _has_columns_of(small: Trained, large: Trained) -> bool:
    def shifts(plan: Plan) -> tuple[object, ...]:
        return (
            plan.offsets,
            plan.roles.get("exposure"),
            {part: own.offsets for part, own in plan.parts.items() if own.offsets},
        )

    constants = {in_part(part, "Intercept") for part in large.family.parts if part not in small.family.parts}
    has_names = bool(small.spec.plan.formula) and {*small.columns, *constants} <= set(large.columns)
    return has_names and shifts(small.spec.plan) == shifts(large.spec.plan)


def factor_of(group: Grouping) -> frozenset[object]:
    """What is equal for a grouping factor in any model, however its variables are ordered."""
    return frozenset((group.part, *group.by))


def correlated_effects(model: Trained) -> set[frozenset[tuple[object, ...]]]:
    """The sets of effects that are correlated, each effect named by its factor, its column and its outcome."""
    width = model.family.mean_width
    return {
        frozenset((factor_of(group), group.columns[i // width], i % width) for i in block)
        for group in model.spec.groups
        for block in correlated_blocks(group, width)
    }


def _has_effects_of(small: Trained, large: Trained) -> bool:
    """Whether setting some of the large model's variances and correlations to zero gives the small one's."""
    inner, outer = correlated_effects(small), correlated_effects(large)
    if set(held_parameters(large)) - set(aux_names(large.family)):  # a held sd cannot be set to zero
        return inner == outer
    return all(any(block <= other for other in outer) for block in inner)


def _has_memberships_of(small: Trained, large: Trained, inner: Block, outer: Block) -> bool:
    """Whether the group terms that are named alike hold the same values."""
    others = {factor_of(group): (group, own) for group, own in zip(large.spec.groups, outer.groups)}
    for group, own in zip(small.spec.groups, inner.groups):
        other, theirs = others[factor_of(group)]
        meetings = len(np.unique(own.codes.astype(np.int64) * other.size + theirs.codes))
        columns = theirs.columns[[other.columns.index(name) for name in group.columns]]
        if not (meetings == group.size == other.size and np.array_equal(own.columns, columns)):
            return False
    return True


def _designs(model: Trained, block: Block) -> dict[str, Design]:
    """By part, with "" for the mean."""
    offsets = np.zeros((1 + len(model.family.parts), len(block))) + (0.0 if block.offset is None else block.offset)
    return dict(zip(("", *model.family.parts), map(Design, block.parts or [block.X], offsets)))


def _unit_scale(X: Matrix) -> NDArray:
    return 1 / np.sqrt(np.ones(X.shape[0]) @ (X * X) + 1e-300)


def _is_spanned(inner: Design, outer: Design, has_cutpoints: bool) -> bool:
    """Whether the outer design reproduces a random linear predictor of the inner one, offset included."""
    from scipy.sparse.linalg import lsmr

    target = inner.X @ (np.random.default_rng(0).uniform(1, 2, inner.X.shape[1]) * _unit_scale(inner.X))
    if not np.allclose(inner.offset, outer.offset, rtol=1e-9, atol=0):
        shift = inner.offset - outer.offset
        target = target + shift / np.linalg.norm(shift)
    X = outer.X * _unit_scale(outer.X)
    if has_cutpoints:
        X = np.c_[dense(X), np.ones(len(target))]
    solution = (
        lsmr(X, target, atol=1e-13, btol=1e-13, maxiter=2000)[0] if is_sparse(X) else np.linalg.lstsq(X, target)[0]
    )
    return bool(np.linalg.norm(target - X @ solution) <= SPANNED * np.linalg.norm(target))


def removable_terms(model: Trained) -> dict[str, list[int]]:
    """The columns of each fixed term that no interaction in its formula contains, the intercepts aside."""
    terms: dict[str, list[int]] = {}
    for own in model.spec.linear_predictors:
        if isinstance(own.fixed, MatrixPredictors):
            variables = set(variables_of(model))
            return {name: [j] for j, name in enumerate(model.columns) if name in variables}
        factors = {in_part(own.part, name): set(term) for name, term in own.fixed.terms_by_name.items()}
        terms |= {
            name: columns
            for name, columns in model.spec.predictors.columns_of_term.items()
            if factors.get(name) and not any(factors[name] < other for other in factors.values())
        }
    return terms
