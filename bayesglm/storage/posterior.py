"""A posterior's draws and diagnostics as plain data."""

from typing import TypeVar

import numpy as np

from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trace import traced_names
from bayesglm.results.trained import Trained
from bayesglm.sampling.diagnostics import Diagnostics
from bayesglm.storage import netcdf
from bayesglm.storage.netcdf import Arrays, Document, Variables, number

Restored = TypeVar("Restored", bound=BasePosterior)


def describe(posterior: BasePosterior) -> tuple[Document, dict[str, Variables]]:
    diagnostics = posterior.diagnostics
    document: Document = {
        "method": diagnostics.method,
        "ess": number(diagnostics.ess),
        "rhat": number(diagnostics.rhat),
        "k_hat": number(diagnostics.k_hat),
        "divergences": diagnostics.divergences,
        "boundary_hits": diagnostics.boundary_hits,
        "rerun": diagnostics.rerun,
        "scheme": diagnostics.scheme,
        "lengthened": diagnostics.lengthened,
        "pearson": number(posterior._pearson),
        "memory_order": netcdf.memory_order(posterior._parameters),
        "sample_stats": list(posterior._statistics),
    }
    if posterior._zeros:
        document["zeros"] = posterior._zeros
    if diagnostics.effects_rhat is not None:
        document["effects_rhat"] = number(diagnostics.effects_rhat)
    groups = {
        group: {name: (variable.dims, variable.values) for name, variable in dataset.variables.items()}
        for group, dataset in posterior._groups().items()
    }
    # The way back from the natural scale would round, and a loaded result should agree to the last digit.
    layout, exact = posterior.model.layout, Variables()
    if (aux := posterior._parameters[..., layout.aux]).size:
        exact["aux"] = ("chain", "draw", "component"), aux
    if layout.scales:
        exact["scales"] = ("chain", "draw", "scale"), layout.read("scales", posterior._parameters)
    if (is_basis := posterior.model.spec.is_basis).any():
        exact["basis"] = ("chain", "draw", "column"), posterior._parameters[..., np.flatnonzero(is_basis)]
    for j, group in enumerate(layout.groups):
        exact[f"root_{j}"] = (
            ("chain", "draw", f"row_{j}", f"column_{j}"),
            layout.read(group.root, posterior._parameters),
        )
    groups["unconstrained"] = exact
    return document, groups


def restore(saved: Document, arrays: Arrays, model: Trained, kind: type[Restored]) -> Restored:
    coef, layout = arrays["posterior/coef"], model.layout
    chains, draws = coef.shape[:2]
    parameters = np.zeros((chains, draws, layout.size))
    listed = model.estimated & model.is_listed
    parameters[..., np.flatnonzero(listed)] = coef.swapaxes(2, -1).reshape(chains, draws, coef[0, 0].size)
    if model.spec.smooths:
        parameters[..., np.flatnonzero(model.spec.is_basis)] = arrays["unconstrained/basis"]
    if layout.scales:
        parameters[..., layout.slices["scales"]] = arrays["unconstrained/scales"]
    if model.family.aux.size:
        parameters[..., layout.aux] = arrays["unconstrained/aux"]
    for j, (group, names) in enumerate(zip(layout.groups, traced_names(model))):
        for section, path in {group.root: f"unconstrained/root_{j}", group.effects: f"posterior/{names.coef}"}.items():
            parameters[..., layout.slices[section]] = arrays[path].reshape(chains, draws, -1)
    figures = (saved.get(name) for name in ("rhat", "k_hat", "effects_rhat"))
    rhat, k_hat, effects_rhat = (None if figure is None else float(figure) for figure in figures)
    diagnostics = Diagnostics(
        method=saved["method"],
        draws=chains * draws,
        ess=float(saved["ess"]),
        rhat=rhat,
        divergences=saved["divergences"],
        boundary_hits=saved["boundary_hits"],
        k_hat=k_hat,
        rerun=saved["rerun"],
        scheme=saved.get("scheme"),  # format 1 has neither of these
        lengthened=saved.get("lengthened", False),
        effects_rhat=effects_rhat,
    )
    model.known["pearson"] = float(saved.get("pearson", np.nan))
    model.known["zeros"] = saved.get("zeros", [])
    statistics = {name: arrays[f"sample_stats/{name}"] for name in saved["sample_stats"]}
    return kind(model, netcdf.laid_out(parameters, saved["memory_order"]), statistics, diagnostics)
