"""A fit's estimate and uncertainty as plain data."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import sparse

from bayesglm.classical.nested import Test
from bayesglm.classical.sandwich import SandwichRoot
from bayesglm.classical.smooths import SmoothFit, Smoothness
from bayesglm.classical.uncertainty import Uncertainty
from bayesglm.linalg.root import Root
from bayesglm.marginal.estimate import Integration
from bayesglm.results.fit import BaseFit
from bayesglm.results.trained import Trained
from bayesglm.storage.netcdf import Arrays, Document, Variables, number

Restored = TypeVar("Restored", bound=BaseFit)
TEST = ("statistic", "df", "df_denominator", "p_value")


def describe(fit: BaseFit) -> tuple[Document, Variables]:
    uncertainty = fit._uncertainty
    document: Document = {
        "se": uncertainty.kind,
        "df": number(uncertainty.df),
        "inflation": number(uncertainty.inflation),
        "clusters": uncertainty.clusters,
        "limit": fit._limit,
        "no_likelihood": fit._why_no_likelihood,
        "figures": {name: number(value) for name, value in fit._all_figures().items()},
    }
    variables: Variables = {"parameters": (("parameter",), fit._parameters)}
    if fit._integration:
        document["integration"] = fit._integration._asdict() | {"adaptive": fit._adaptive}
    if uncertainty.sandwich or uncertainty.doubt:
        document["sandwich"] = {"kind": uncertainty.sandwich, "doubt": uncertainty.doubt}
    if fit._smoothness:
        document["smoothness"] = _describe_smoothness(fit._smoothness)
    if uncertainty.covariance_slopes is not None:
        variables["covariance_slopes"] = ("direction", "coefficient", "coefficient_2"), uncertainty.covariance_slopes
    if uncertainty.conditional_sds is not None:
        variables["conditional_sds"] = ("parameter",), uncertainty.conditional_sds
    for name, root in {"root": uncertainty.root, "unseen": uncertainty.unseen}.items():
        if root is not None:
            variables |= _describe_root(name, root)
    return document, variables


def restore(saved: Document, arrays: Arrays, model: Trained, kind: type[Restored]) -> Restored:
    root, unseen = _restore_root("root", arrays), _restore_root("unseen", arrays)
    df, inflation = float(saved["df"]), float(saved["inflation"])
    of_groups = arrays.get("fit/covariance_slopes"), arrays.get("fit/conditional_sds")
    uncertainty = Uncertainty(root, saved["se"], df, inflation, saved["clusters"], unseen, *of_groups)
    if sandwich := saved.get("sandwich"):
        uncertainty = replace(uncertainty, sandwich=sandwich["kind"], doubt=sandwich["doubt"])
    parameters = arrays["fit/parameters"].reshape(model.layout.size)
    figures = {name: float(value) for name, value in saved["figures"].items()}
    fit = kind(model, parameters, uncertainty, saved["limit"], figures, saved.get("no_likelihood", ""))
    if model.spec.scales:
        fit = replace(fit, _smoothness=_restore_smoothness(saved["smoothness"]))
    if not model.spec.groups and "integration" not in saved:
        return fit
    own = saved["integration"]
    return replace(fit, _integration=Integration(*(own[key] for key in Integration._fields)), _adaptive=own["adaptive"])


def _describe_smoothness(smoothness: Smoothness) -> Document:
    smooths = [
        {"edf": number(edf), "too_stiff": bool(too_stiff), **dict(zip(TEST, map(number, test), strict=True))}
        for edf, test, too_stiff in smoothness.smooths
    ]
    return {"loglik": number(smoothness.loglik), "edf": number(smoothness.edf), "smooths": smooths}


def _restore_smoothness(saved: Document) -> Smoothness:
    smooths = tuple(
        SmoothFit(float(own["edf"]), Test(*(float(own[key]) for key in TEST)), own["too_stiff"])
        for own in saved["smooths"]
    )
    return Smoothness(float(saved["loglik"]), float(saved["edf"]), smooths)


def _describe_root(name: str, root: Root) -> Variables:
    scatter, dense_column = root.scatter.tocoo(), f"{name}_dense_column"
    entries = {"rows": scatter.coords[0], "columns": scatter.coords[1], "values": scatter.data}
    variables: Variables = {f"{name}_{key}": ((f"{name}_entry",), values) for key, values in entries.items()}
    variables[f"{name}_dense"] = ("parameter", dense_column), root.panel
    if isinstance(root, SandwichRoot):
        variables[f"{name}_directions"] = (f"{name}_column", dense_column), root.directions
    return variables


def _restore_root(name: str, arrays: Arrays) -> Root | None:
    if (panel := arrays.get(f"fit/{name}_dense")) is None:
        return None
    rows, values = arrays[f"fit/{name}_rows"], arrays[f"fit/{name}_values"]
    if (columns := arrays.get(f"fit/{name}_columns")) is None:  # in format 1, each sparse column has one entry
        columns = np.arange(len(rows))
    directions = arrays.get(f"fit/{name}_directions")
    width = columns.max(initial=-1) + 1 if directions is None else len(directions)
    scatter = sparse.csr_array((values, (rows, columns)), (len(panel), width))
    return Root(panel, scatter) if directions is None else SandwichRoot(panel, scatter, directions)
