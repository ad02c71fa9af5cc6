"""A posterior's draws and diagnostics as plain data."""

from typing import TypeVar

import numpy as np

from bayesglm.results.posterior import BasePosterior
from bayesglm.results.trained import Trained
from bayesglm.sampling.diagnostics import Diagnostics
from bayesglm.storage import netcdf
from bayesglm.storage.netcdf import Arrays, Document, Variables, number

Restored = TypeVar("Restored", bound=BasePosterior)


def describe(posterior: BasePosterior) -> tuple[Document, dict[str, Variables]]:
    diagnostics = posterior.diagnostics
    document = {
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
    groups = {
        group: {name: (variable.dims, variable.values) for name, variable in dataset.variables.items()}
        for group, dataset in posterior._groups().items()
    }
    # The way back from the natural scale would round, and a loaded result should agree to the last digit.
    if (aux := posterior._parameters[..., posterior.model.layout.aux]).size:
        groups["unconstrained"] = {"aux": (("chain", "draw", "component"), aux)}
    return document, groups


def restore(saved: Document, arrays: Arrays, model: Trained, kind: type[Restored]) -> Restored:
    coef, layout = arrays["posterior/coef"], model.layout
    chains, draws = coef.shape[:2]
    parameters = np.zeros((chains, draws, layout.size))
    parameters[..., np.flatnonzero(model.estimated)] = coef.swapaxes(2, -1).reshape(chains, draws, coef[0, 0].size)
    if model.family.aux.size:
        parameters[..., layout.aux] = arrays["unconstrained/aux"]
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
        scheme=saved.get("scheme"),  # format 1 has neither of these
        lengthened=saved.get("lengthened", False),
    )
    model.known["pearson"] = float(saved.get("pearson", np.nan))
    statistics = {name: arrays[f"sample_stats/{name}"] for name in saved["sample_stats"]}
    return kind(model, netcdf.laid_out(parameters, saved["memory_order"]), statistics, diagnostics)
