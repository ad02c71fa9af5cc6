"""A fit's estimate and uncertainty as plain data."""

from typing import TypeVar

import numpy as np
from scipy import sparse

from bayesglm.classical.uncertainty import Uncertainty
from bayesglm.linalg.root import Root
from bayesglm.results.fit import FIGURES, BaseFit
from bayesglm.results.trained import Trained
from bayesglm.storage.netcdf import Arrays, Document, Variables, number

Restored = TypeVar("Restored", bound=BaseFit)


def describe(fit: BaseFit) -> tuple[Document, Variables]:
    uncertainty = fit._uncertainty
    document = {
        "se": uncertainty.kind,
        "df": number(uncertainty.df),
        "inflation": number(uncertainty.inflation),
        "clusters": uncertainty.clusters,
        "limit": fit._limit,
        "figures": {name: number(fit._figure(name)) for name in FIGURES},
    }
    variables: Variables = {"parameters": (("parameter",), fit._parameters)}
    if (root := uncertainty.root) is not None:
        variables["root_dense"] = ("parameter", "dense_column"), root.panel
        scatter = root.scatter.tocoo()
        variables["root_rows"], variables["root_columns"] = ((("root_entry",), part) for part in scatter.coords)
        variables["root_values"] = ("root_entry",), scatter.data
    return document, variables


def restore(saved: Document, arrays: Arrays, model: Trained, kind: type[Restored]) -> Restored:
    root = _restore_root(arrays)
    uncertainty = Uncertainty(root, saved["se"], float(saved["df"]), float(saved["inflation"]), saved["clusters"])
    parameters = arrays["fit/parameters"].reshape(len(model.names) + model.family.aux.size)
    figures = {name: float(value) for name, value in saved["figures"].items()}
    return kind(model, parameters, uncertainty, saved["limit"], figures)


def _restore_root(arrays: Arrays) -> Root | None:
    if (panel := arrays.get("fit/root_dense")) is None:
        return None
    rows, values = arrays["fit/root_rows"], arrays["fit/root_values"]
    if (columns := arrays.get("fit/root_columns")) is None:  # in format 1, each sparse column has one entry
        columns = np.arange(len(rows))
    return Root(panel, sparse.csr_array((values, (rows, columns)), (len(panel), columns.max(initial=-1) + 1)))
