"""Draws in ArviZ's containers. The one difference between ArviZ 0.23 and ArviZ 1 is handled here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.density.group_names import BASIS, SCALE_DIMS, SMOOTH_COEF, GroupNames, group_names
from bayesglm.errors import silenced
from bayesglm.results.groups import SampledGroup
from bayesglm.results.trained import Trained
from bayesglm.version import __version__

Variables = dict[str, tuple[tuple[str, ...], NDArray]]  # each one's dimensions, after chain and draw, and its values


def dataset(variables: Variables, coords: Mapping[str, Any], sampled: bool = True) -> Any:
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
        own: Variables = {names.sd: ((names.term,), group._sds)}
        if group._pairs.size:
            coords[names.other_term] = coords[names.term]
            own[names.corr] = (names.term, names.other_term), group._correlations
        own[names.coef] = (names.level, names.term), group._effects.copy()
        for name, (dims, values) in own.items():
            variables[name] = dims, values.reshape(*parameters.shape[:2], *values.shape[1:])
    return dataset(variables, coords)


def parameter_variables(model: Trained, parameters: NDArray) -> tuple[Variables, dict[str, Any]]:
    """The variables and the coordinates of the coefficients, `aux` and the scales, from (chains, draws, size)."""
    layout, (variables, coords) = model.layout, coefficient_variables(model, parameters)
    with np.errstate(all="ignore"):
        for member, place in model.family.aux.each():
            natural = member.natural(layout.aux_values(parameters)[place])
            named = {member.name: natural, **member.derived(natural)}
            variables |= {name: (member.dims, values) for name, values in named.items()}
        scales, scale_coords = scale_variables(model, np.exp(layout.read("scales", parameters)))
    return variables | scales, coords | model.family.aux.coords | scale_coords


def coefficient_variables(model: Trained, values: NDArray) -> tuple[Variables, dict[str, Any]]:
    """From values laid out as the parameters. Collinear columns are left out, since ArviZ cannot plot NaN."""
    outcomes, coef, columns = model.family.predictors, model.layout.read("coef", values), np.array(model.columns, str)
    is_kept, is_basis = ~np.isin(np.arange(len(columns)), model.aliased), model.spec.is_basis
    listed = is_kept & ~is_basis
    variables: Variables = {"coef": (("term",), coef[:, :, 0][..., listed])}
    coords: dict[str, Any] = {"term": columns[listed]}
    if outcomes:
        variables["coef"], coords["outcome"] = (("term", "outcome"), coef[..., listed].swapaxes(2, 3)), list(outcomes)
    if model.spec.smooths:
        variables[SMOOTH_COEF] = (BASIS,), coef[:, :, 0][..., is_kept & is_basis]
        coords[BASIS] = columns[is_kept & is_basis]
    return variables, coords


def scale_variables(model: Trained, values: NDArray) -> tuple[Variables, dict[str, Any]]:
    """From a value for each learned scale."""
    scales = model.spec.scales
    pieces = np.split(values, np.cumsum([len(scale.labels) for scale in scales], dtype=int), axis=-1)
    variables: Variables = {name: ((SCALE_DIMS[name],), own) for (name, _), own in zip(scales, pieces)}
    return variables, {SCALE_DIMS[name]: np.array(labels, str) for name, labels in scales}


def tree(groups: Mapping[str, Any]) -> Any:
    """A DataTree, which arviz-stats and arviz-plots take under both versions."""
    import xarray

    return xarray.DataTree.from_dict(dict(groups))


def container(groups: Mapping[str, Any]) -> Any:
    """What the installed `arviz` takes."""
    with silenced():
        import arviz

    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else tree(groups)
