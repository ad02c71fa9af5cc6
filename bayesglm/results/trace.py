"""Draws in ArviZ's containers. The one difference between ArviZ 0.23 and ArviZ 1 is handled here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.group_names import GroupNames, group_names
from bayesglm.errors import silenced
from bayesglm.results.groups import SampledGroup
from bayesglm.results.trained import Trained
from bayesglm.version import __version__


def dataset(
    variables: Mapping[str, tuple[tuple[str, ...], NDArray]], coords: Mapping[str, Any], sampled: bool = True
) -> Any:
    import xarray

    lead = ("chain", "draw") if sampled else ()
    sizes = dict(zip(lead, next(iter(variables.values()))[1].shape))
    data = {name: ((*lead, *dims), values) for name, (dims, values) in variables.items()}
    attrs = {"inference_library": "bayesglm", "inference_library_version": __version__}
    return xarray.Dataset(data, {dim: np.arange(size) for dim, size in sizes.items()} | dict(coords), attrs)


def traced_names(model: Trained) -> list[GroupNames]:
    return group_names([grouping.name for grouping in model.spec.groups], model.spec.scales)


def parameter_dataset(model: Trained, parameters: NDArray) -> Any:
    variables, coords = parameter_variables(model, parameters)
    points = parameters.reshape(-1, parameters.shape[-1])
    for position, names in enumerate(traced_names(model)):
        group = SampledGroup(model, position, points)
        coords |= {names.term: np.array(group._terms, str), names.level: group._levels.to_numpy()}
        own: dict[str, tuple[tuple[str, ...], NDArray]] = {names.sd: ((names.term,), group._sds)}
        if group._pairs.size:
            coords[names.other_term] = coords[names.term]
            own[names.corr] = (names.term, names.other_term), group._correlations
        own[names.coef] = (names.level, names.term), group._effects.copy()
        for name, (dims, values) in own.items():
            variables[name] = dims, values.reshape(*parameters.shape[:2], *values.shape[1:])
    return dataset(variables, coords)


def parameter_variables(model: Trained, parameters: NDArray) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each variable's dimensions and values, and the coordinates, of the coefficients and `aux` (chains, draws, size).

    Collinear columns are left out, since ArviZ cannot plot NaN.
    """
    family, aux, layout = model.family, model.family.aux, model.layout
    kept = np.delete(np.arange(len(model.columns)), model.aliased)
    coef = layout.read("coef", parameters)[..., kept]
    coords: dict[str, Any] = {"term": np.array([model.columns[j] for j in kept], str), **aux.coords}
    variables: dict[str, Any] = {"coef": (("term",), coef[:, :, 0])}
    if family.predictors:
        variables["coef"], coords["outcome"] = (("term", "outcome"), coef.swapaxes(2, 3)), list(family.predictors)
    if aux.size:
        with np.errstate(all="ignore"):
            natural = aux.natural(layout.aux_values(parameters))
            named = {aux.name: natural, **aux.derived(natural)}
        variables |= {name: (aux.dims, values) for name, values in named.items()}
    return variables, coords


def tree(groups: Mapping[str, Any]) -> Any:
    """A DataTree, which arviz-stats and arviz-plots take under both versions."""
    import xarray

    return xarray.DataTree.from_dict(dict(groups))


def container(groups: Mapping[str, Any]) -> Any:
    """What the installed `arviz` takes."""
    with silenced():
        import arviz

    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else tree(groups)
