"""Saving a result as one netCDF file, and loading it. The manual's page on the file format states the layout.

Every version of the format must stay readable, so each field is named here and none follows from a class's layout.
"""

import os

from bayesglm.families import FamilyLike
from bayesglm.results.base import Result
from bayesglm.results.fit import BaseFit
from bayesglm.results.posterior import BasePosterior
from bayesglm.storage import fit, netcdf, posterior, specification, training
from bayesglm.storage.netcdf import Document


def save(result: Result, path: str | os.PathLike[str], include_data: bool) -> None:
    document: Document = {}
    document["model"], groups = specification.describe(result.model)
    if include_data:
        document["data"], groups["data"] = training.describe(result.model)
    if isinstance(result, BaseFit):
        document["fit"], groups["fit"] = fit.describe(result)
    elif isinstance(result, BasePosterior):
        document["posterior"], draws = posterior.describe(result)
        groups |= draws
    netcdf.write(path, document, groups)


def load(
    path: str | os.PathLike[str],
    family: FamilyLike | None,
    as_fit: type[fit.Restored],
    as_posterior: type[posterior.Restored],
) -> fit.Restored | posterior.Restored:
    with netcdf.reading(path) as (document, arrays, version):
        model = specification.restore(document["model"], arrays, family, version)
        if "data" in document:
            model = training.restore(document["data"], arrays, model)
        if "fit" in document:
            return fit.restore(document["fit"], arrays, model, as_fit)
        return posterior.restore(document["posterior"], arrays, model, as_posterior)
