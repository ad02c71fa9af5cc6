"""Saving a result as one netCDF file, and loading it. The manual's page on the file format states the layout.

Every version of the format must stay readable, so each field is named here and none follows from a class's layout.
"""

import math
import os
from typing import Any

import numpy as np

from bayesglm.families import FamilyLike
from bayesglm.inference.curvature import Root
from bayesglm.inference.diagnostics import Diagnostics
from bayesglm.inference.uncertainty import Uncertainty
from bayesglm.results.context import Context
from bayesglm.results.fit import FIGURES, Fit
from bayesglm.results.posterior import Posterior
from bayesglm.results.storage import model, netcdf, training
from bayesglm.results.storage.netcdf import Arrays, Document, Variables


def save(result: Any, path: str | os.PathLike[str], include_data: bool) -> None:
    document: Document = {}
    groups: dict[str, Variables] = {}
    if include_data:
        document["data"], groups["data"] = training.describe(result._context)
    document["model"], groups["collinearity"] = model.describe(result._context)
    if isinstance(result, Fit):
        document["fit"], groups["fit"] = _describe_fit(result)
    else:
        document["posterior"], draws = _describe_posterior(result)
        groups |= draws
    netcdf.write(path, document, groups)


def load(path: str | os.PathLike[str], *, family: FamilyLike | None = None) -> Fit | Posterior:
    """Read a result that its `save` method wrote. The file holds no code, and nothing in it is executed.

    Parameters
    ----------
    path : path
    family : Family subclass, optional
        The class of the model's family, if that is one of your own.

    Returns
    -------
    Fit or Posterior
        Unless it was saved with ``include_data=True``, the calls that need the training rows refuse.

    Raises
    ------
    BayesGLMError
        If the file is missing, damaged, not bayesglm's, or of a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import bayesglm as bg
    >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "engel.nc"))
    ...     loaded = bg.load(pathlib.Path(folder, "engel.nc"))
    >>> loaded.predict({"income": [1000]}).round(1).tolist()
    [632.7]
    """
    with netcdf.reading(path) as (document, arrays):
        context = model.restore(document["model"], arrays, family)
        if "data" in document:
            context = training.restore(document["data"], arrays, context)
        if "fit" in document:
            return _restore_fit(document["fit"], arrays, context)
        return _restore_posterior(document["posterior"], arrays, context)


def _number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so these are spelt as text."""
    return value if value is None or math.isfinite(value) else str(value)


def _describe_fit(fit: Fit) -> tuple[Document, Variables]:
    uncertainty = fit._uncertainty
    document = {
        "se": uncertainty.kind,
        "df": _number(uncertainty.df),
        "inflation": _number(uncertainty.inflation),
        "clusters": uncertainty.clusters,
        "limit": fit._limit,
        "figures": {name: _number(fit._figure(name)) for name in FIGURES},
    }
    variables: Variables = {"parameters": (("parameter",), fit._parameters)}
    if (root := uncertainty.root) is not None:
        variables["root_dense"] = ("parameter", "dense_column"), root.panel
        variables["root_rows"] = ("single_column",), root.rows
        variables["root_values"] = ("single_column",), root.scales
    return document, variables


def _restore_fit(saved: Document, arrays: Arrays, context: Context) -> Fit:
    panel = arrays.get("fit/root_dense")
    root = None if panel is None else Root(panel, arrays["fit/root_rows"], arrays["fit/root_values"])
    uncertainty = Uncertainty(root, saved["se"], float(saved["df"]), float(saved["inflation"]), saved["clusters"])
    parameters = arrays["fit/parameters"].reshape(len(context.names) + context.family.aux.size)
    figures = {name: float(value) for name, value in saved["figures"].items()}
    return Fit(context, parameters, uncertainty, saved["limit"], figures)


def _describe_posterior(posterior: Posterior) -> tuple[Document, dict[str, Variables]]:
    diagnostics = posterior.diagnostics
    document = {
        "method": diagnostics.method,
        "ess": _number(diagnostics.ess),
        "rhat": _number(diagnostics.rhat),
        "k_hat": _number(diagnostics.k_hat),
        "divergences": diagnostics.divergences,
        "boundary_hits": diagnostics.boundary_hits,
        "rerun": diagnostics.rerun,
        "memory_order": netcdf.memory_order(posterior._parameters),
        "sample_stats": list(posterior._statistics),
    }
    groups = {
        group: {name: (variable.dims, variable.values) for name, variable in dataset.variables.items()}
        for group, dataset in posterior._groups().items()
    }
    # The way back from the natural scale would round, and a loaded result should agree to the last digit.
    if (aux := posterior._parameters[..., len(posterior._context.names) :]).size:
        groups["unconstrained"] = {"aux": (("chain", "draw", "component"), aux)}
    return document, groups


def _restore_posterior(saved: Document, arrays: Arrays, context: Context) -> Posterior:
    coef, first = arrays["posterior/coef"], len(context.names)
    chains, draws = coef.shape[:2]
    parameters = np.zeros((chains, draws, first + context.family.aux.size))
    parameters[..., np.flatnonzero(context.estimated)] = coef.swapaxes(2, -1).reshape(chains, draws, coef[0, 0].size)
    if context.family.aux.size:
        parameters[..., first:] = arrays["unconstrained/aux"]
    rhat, k_hat = (None if saved[name] is None else float(saved[name]) for name in ("rhat", "k_hat"))
    diagnostics = Diagnostics(
        method=saved["method"],
        draws=chains * draws,
        ess=float(saved["ess"]),
        rhat=rhat,
        divergences=saved["divergences"],
        boundary_hits=saved["boundary_hits"],
        k_hat=k_hat,
        rerun=saved["rerun"],
    )
    statistics = {name: arrays[f"sample_stats/{name}"] for name in saved["sample_stats"]}
    return Posterior(context, netcdf.laid_out(parameters, saved["memory_order"]), statistics, diagnostics)
