"""A result's model as plain data: what the user asked for, and what training learned about coding the columns."""

import ast
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesglm import priors
from bayesglm.classical.separated import Dropped
from bayesglm.classical.support import Support
from bayesglm.errors import BayesGLMError, show
from bayesglm.families import FAMILIES, Family, FamilyLike, lookup
from bayesglm.families.binomial import Shares
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.plan import KEYWORDS, LIMITS, Plan
from bayesglm.formula.smooths import SmoothTerm
from bayesglm.formula.spec import Scale, Selection, Spec, join_predictors
from bayesglm.linalg.rank import NullSpace
from bayesglm.model.assembly import bind, plan_for
from bayesglm.priors.distributions import Conjugate, Prior
from bayesglm.results.cases import factors_of
from bayesglm.results.trained import Trained
from bayesglm.storage import groups
from bayesglm.storage.netcdf import Arrays, Document, Variables

SUPPORT = ("masses", "low", "high", "truncated", "censored_at", "truncated_at")


def describe(model: Trained) -> tuple[Document, dict[str, Variables]]:
    family, selection = model.family, model.selection
    document: Document = {
        "family": {
            "name": family.name,
            "link": family.link.name,
            "built_in": family.name in (*FAMILIES, Shares.name) and type(family).__module__.startswith("bayesglm."),
        },
        "outcomes": model.spec.outcomes,
        "design": _describe_design(model),
        "terms": model.columns,
        "aliased": model.aliased,
        "priors": {"given": _describe_priors(model.priors), "resolved": model.prior_lines, "flat": model.is_flat},
        "rows": {
            "given": selection.total,
            "used": model.n,
            "observations": model.nobs,
            "incomplete": selection.incomplete,
            "missing": dict(selection.missing),
            "signature": model.signature,
        },
    }
    variables: dict[str, Variables] = {}
    if model.spec.groups:
        document["design"]["groups"], variables["groups"] = groups.describe(model.spec.groups)
    if model.spec.plan.numbers:
        document["design"]["limits"] = dict(model.spec.plan.numbers)
    if not family.plain:
        document["rows"]["support"] = dict(zip(SUPPORT, map(float, model.support), strict=True))
    if model.dropped.rows:
        document["rows"]["separated"] = {"rows": model.dropped.rows, "unbounded": model.dropped.unbounded}
    if model.spec.scales:
        document["scales"] = [{"name": name, "labels": labels} for name, labels in model.spec.scales]
    if (null := model.null) is not None:
        variables["collinearity"] = {
            "vectors": (("term", "aliased"), null.vectors),
            "level": (("aliased",), null.level),
            "typical": (("aliased",), null.typical),
        }
    return document, variables


def restore(document: Document, arrays: Arrays, own_family: FamilyLike | None, version: int) -> Trained:
    kind, given, rows = _family(document["family"], own_family), document["priors"], document["rows"]
    spec = _restore_design(document["design"], arrays, document["terms"], tuple(document["outcomes"]), kind)
    spec = replace(spec, scales=tuple(Scale(own["name"], tuple(own["labels"])) for own in document.get("scales", [])))
    aliased, vectors = np.array(document["aliased"], int), arrays.get("collinearity/vectors")
    null = None if vectors is None else NullSpace(vectors, arrays["collinearity/level"], arrays["collinearity/typical"])
    priors = _restore_priors(given["given"])
    known, separated = {"signature": rows["signature"]}, rows.get("separated")
    if support := rows.get("support"):
        known["support"] = Support(*(support[key] for key in SUPPORT))
    return Trained(
        spec=spec,
        family=bind(kind, document["family"]["link"], spec),
        priors=_with_intercept_named(priors, spec) if version == 1 else priors,
        prior_lines=dict(given["resolved"]),
        is_flat=given["flat"],
        n=rows["used"],
        nobs=rows["observations"],
        selection=Selection(rows["given"], None, dict(rows["missing"]), rows["incomplete"]),
        aliased=aliased,
        null=null,
        data=None,
        known=known,
        dropped=Dropped(separated["rows"], tuple(separated["unbounded"])) if separated else Dropped(),
    )


def _with_intercept_named(priors: Any, spec: Spec) -> Any:
    """In format 1, a distribution under "*" covered the raw intercept too."""
    constant = spec.predictors.constant
    if not isinstance(priors, dict) or not isinstance(priors.get("*"), Prior) or constant is None:
        return priors
    names = np.array(spec.predictors.names)[constant != 0].tolist()
    return {names[0]: priors["*"]} | priors if len(names) == 1 else priors


def _family(saved: Document, own_family: FamilyLike | None) -> type[Family]:
    name, is_built_in = saved["name"], saved["built_in"]
    if own_family is None and not is_built_in:
        raise BayesGLMError(
            f"its family {show(name)} is your own, and a file holds no code; pass the class, as in "
            "bg.load(path, family=...)"
        )
    kind = Shares if name == Shares.name else lookup(name if own_family is None else own_family)
    if kind.name != name:
        raise BayesGLMError(f"it was fitted with the family {show(name)}, not {show(kind.name)}")
    return kind


def _describe_design(model: Trained) -> Document:
    plan, predictors = model.spec.plan, model.spec.predictors
    # The trials of cbind(successes, failures) are no column, and follow from the formula.
    keywords = {keyword: role.name for keyword, role in plan.roles.items() if isinstance(role.tree, ast.Name)}
    if isinstance(predictors, MatrixPredictors):
        return {
            "response": [y.name for y in plan.response],
            "keywords": keywords,
            "named": predictors.named,
            "sparse": predictors.is_sparse,
            "bytes_per_row": predictors.bytes_per_row,
            "constant": predictors.constant,
        }
    assert plan.formula is not None
    factors = factors_of(model)  # one that is in several terms is coded alike in all
    return {
        "formula": plan.text,
        "columns": plan.header,
        "keywords": keywords,
        "levels": {factor.expression.name: factor.levels for factor in factors if factor.levels is not None},
        "bases": {factor.expression.name: factor.fields for factor in factors if factor.fields is not None},
        "transforms": model.spec.state,
    }


def _restore_design(
    design: Document, arrays: Arrays, terms: list[str], outcomes: tuple[Any, ...], kind: type[Family]
) -> Spec:
    labelled = kind.response == "labels"
    keywords = {key: name for key in KEYWORDS if (name := design["keywords"].get(key)) is not None}
    numbers = {key: float(value) for key in LIMITS if (value := design.get("limits", {}).get(key)) is not None}
    if "formula" not in design:
        roles = {keyword: Expression.of_column(name) for keyword, name in keywords.items()}
        plan = Plan(tuple(map(Expression.of_column, design["response"])), roles, numbers=numbers)
        constant = None if design["constant"] is None else np.array(design["constant"], float)
        matrix = MatrixPredictors(terms, design["named"], constant, design["sparse"], design["bytes_per_row"])
        return Spec(plan, matrix, outcomes, labelled, {})
    plan, _ = plan_for(Plan.of_formula(design["formula"], design["columns"], keywords | numbers), kind)
    levels, bases = ({name: tuple(items) for name, items in design[key].items()} for key in ("levels", "bases"))
    factors = {factor: Factor(factor, levels.get(factor.name), bases.get(factor.name)) for factor in plan.factors}
    state = {call: dict(learned) for call, learned in design["transforms"].items()}
    fixed = [groups.predictors_of(own.terms, factors, drop_intercept=kind.needs_order) for own in plan.formulas]
    predictors = join_predictors(plan, fixed, lambda call: SmoothTerm.of(call, factors, state))
    if sum(sum(own.widths) for own in fixed) > len(terms) or predictors.names != terms:
        raise ValueError("the formula does not give the stored coefficients")
    groupings = groups.restore(design.get("groups", []), arrays, plan, factors)
    return Spec(plan, predictors, outcomes, labelled, state, groupings)


def _describe_priors(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {"by_key": {key: _describe_priors(prior) for key, prior in given.items()}}
    if isinstance(given, str):
        return given
    numbers = {name: np.asarray(value, float) for name, value in asdict(given).items()}
    return {"distribution": type(given).__name__, "arguments": numbers}


def _restore_priors(saved: Any) -> Any:
    if isinstance(saved, str):
        return saved
    if "by_key" in saved:
        return {key: _restore_priors(prior) for key, prior in saved["by_key"].items()}
    distribution = getattr(priors, saved["distribution"])
    if not issubclass(distribution, Prior | Conjugate):
        raise ValueError("not a prior")
    return distribution(**saved["arguments"])
