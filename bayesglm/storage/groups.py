"""The levels of a model's grouping factors as plain data. The terms that vary by them follow from the formula."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor
from bayesglm.formula.groups import Grouping, Part, by_factor
from bayesglm.formula.parser import Term
from bayesglm.formula.plan import Plan
from bayesglm.formula.predictors import FormulaPredictors
from bayesglm.storage.netcdf import Arrays, Document, Variables


def describe(groups: Sequence[Grouping]) -> tuple[list[Document], Variables]:
    documents = [{"name": group.name, "terms": group.columns, "labels": group.labels} for group in groups]
    return documents, {
        f"combinations_{j}": ((f"variable_{j}", f"level_{j}"), group.combinations) for j, group in enumerate(groups)
    }


def restore(
    documents: Sequence[Document], arrays: Arrays, plan: Plan, factors: Mapping[Expression, Factor]
) -> tuple[Grouping, ...]:
    groups = []
    for j, (saved, terms) in enumerate(zip(documents, by_factor(plan.groups), strict=True)):
        parts = tuple(Part(predictors_of(term.terms, factors), term.correlated) for term in terms)
        labels, combinations = tuple(map(tuple, saved["labels"])), arrays[f"groups/combinations_{j}"]
        part = terms[0].part
        group = Grouping(terms[0].by, parts, labels, combinations.astype(np.intp), part, plan.predictor_of(part))
        if (group.name, group.columns) != (saved["name"], saved["terms"]):
            raise ValueError("the formula does not give the stored group terms")
        groups.append(group)
    return tuple(groups)


def predictors_of(
    terms: tuple[Term, ...], factors: Mapping[Expression, Factor], drop_intercept: bool = False
) -> FormulaPredictors:
    """Each part of a formula takes only its own among the model's `factors`."""
    return FormulaPredictors(terms, {factor: factors[factor] for term in terms for factor in term}, drop_intercept)
