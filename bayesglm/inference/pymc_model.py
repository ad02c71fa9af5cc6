"""The model in PyMC's own distributions. This defines what the fast path must compute."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms

from bayesglm.design.arrays import is_sparse
from bayesglm.design.rows import Block, cores
from bayesglm.errors import BayesGLMError
from bayesglm.inference.mode import Mode
from bayesglm.inference.nuts import Effort, Engine
from bayesglm.inference.problem import Problem
from bayesglm.observations import Observations
from bayesglm.priors.distributions import Flat, Prior
from bayesglm.priors.joint import Entry, JointPrior


@dataclass
class Translation:
    """A PyMC model, and the linear map from the parameters to each of its free variables, as PyMC samples it."""

    model: Any
    maps: dict[str, NDArray] = field(default_factory=dict)

    def point(self, parameters: NDArray) -> dict[str, NDArray]:
        return {name: np.asarray(matrix @ parameters) for name, matrix in self.maps.items()}


def translate(data: Observations, problem: Problem, start: NDArray | None) -> Translation:
    """`start` gives the initial point, without which an inverse link would begin outside its domain."""
    family, prior, names = data.family, problem.prior, data.spec.predictors.names
    if prior.jeffreys:
        raise BayesGLMError('priors="jeffreys" is for fit(); for a PyMC model use priors="weak"')
    if "sampling_weights" in data.spec.plan.roles:
        raise BayesGLMError("sampling_weights are for fit() alone, since a weighted likelihood gives no posterior")
    kept = np.delete(np.arange(len(names)), problem.basis.aliased)
    block, index = data.rows.gather(), data.local_table("to_pymc()").index
    coords = {"term": [names[j] for j in kept], **family.aux.coords}
    if block.count is not None:  # a potential would defeat predictive sampling, so the rows are repeated
        repeated = np.arange(len(block)).repeat(block.count.astype(int))
        block = block.take(repeated)
    coords["row"] = (
        list(index) if block.count is None and index.is_unique and index.nlevels == 1 else list(range(len(block)))
    )
    if family.predictors:
        coords |= {"outcome": [str(label) for label in family.predictors]}
    with pm.Model(coords=coords) as model:
        builder = _Builder(Translation(model), prior, start)
        coef = builder.coefficients(kept[:, None] + len(names) * np.arange(family.width), bool(family.predictors))
        aux = builder.auxiliary(family.aux, coef, kept)
        _observe(data, prior, block, kept, coef, aux)
    return builder.translation


def _observe(data: Observations, prior: JointPrior, block: Block, kept: NDArray, coef: Any, aux: Any) -> None:
    family, X, model = data.family, block.X[:, kept], pm.modelcontext(None)
    if is_sparse(X):
        from pytensor import sparse
        from scipy.sparse import csr_matrix

        eta = sparse.structured_dot(sparse.as_sparse_variable(csr_matrix(X)), coef.reshape((len(kept), family.width)))
        eta = eta if family.predictors else eta[:, 0]
    else:
        eta = pt.dot(pt.constant(X, name="X"), coef)
    eta = eta if block.offset is None else eta + block.offset
    observed, dims = family.recorded(block.y, block.sizes), ["row"]
    if observed.ndim > 1:
        model.add_coord("response", [str(label) for label in family.outcomes])
        dims.append("response")
    name = data.spec.plan.response_name.replace("/", "_over_")
    name = name + "_observed" * (name in model.named_vars or name in model.coords or name in ("chain", "draw"))
    family.likelihood(
        pm, name, eta, aux, block.sizes, observed=observed.astype(np.int64) if family.discrete else observed, dims=dims
    )
    if prior.conjugate:
        mean = np.atleast_1d(prior.conjugate.mean)[: family.width]
        linear = pt.dot(eta, mean) if family.predictors else eta * mean[0]
        pm.Potential(
            "conjugate_prior", prior.conjugate.weight * (linear - family.symbolic_log_partition(pm.math, eta)).mean()
        )


@dataclass
class _Builder:
    translation: Translation
    prior: JointPrior
    start: NDArray | None

    def __post_init__(self) -> None:
        self.entries = {entry.parameter: entry for entry in self.prior.entries}

    def _row(self, j: int) -> NDArray:
        """The combination of the parameters on which parameter j's prior is stated."""
        row, entry = np.zeros(self.prior.size), self.entries.get(j)
        linear = entry.linear if entry and entry.weak else {j: 1.0}
        row[list(linear)] = list(linear.values())
        return row

    def _declare(
        self,
        make: Callable[..., Any],
        name: str,
        matrix: NDArray,
        natural: Callable[..., Any] = np.asarray,
        **options: Any,
    ) -> Any:
        """A free variable. `natural` takes the value that PyMC samples to the variable's own."""
        if self.start is not None:
            options["initval"] = natural(matrix @ self.start)
        variable = make(name, **options)
        self.translation.maps[self.translation.model.rvs_to_values[variable].name] = matrix
        return variable

    def _prior_variable(self, name: str, indices: NDArray, **options: Any) -> Any:
        """One variable for parameters whose priors are of one kind."""
        priors = [self.entries[j].prior if j in self.entries else Flat() for j in indices.ravel()]
        first = priors[0] if priors else Flat()
        arguments = {key: np.reshape([prior._pymc()[key] for prior in priors], indices.shape) for key in first._pymc()}
        matrix = np.reshape([self._row(j) for j in indices.ravel()], (*indices.shape, self.prior.size))
        return self._declare(getattr(pm, type(first).__name__), name, matrix, **arguments, **options)

    def coefficients(self, indices: NDArray, by_outcome: bool) -> Any:
        indices, dims = (indices, ("term", "outcome")) if by_outcome else (indices[:, 0], ("term",))
        flat = indices.ravel()
        kinds = np.array([type(self.entries[j].prior).__name__ if j in self.entries else "Flat" for j in flat])
        centred = any(len(self.entries[j].linear) > 1 for j in flat if j in self.entries)
        if len(set(kinds)) <= 1 and not centred:
            return self._prior_variable("coef", indices, dims=dims)
        values = pt.zeros(len(flat))
        for kind in dict.fromkeys(kinds):
            chosen = np.flatnonzero(kinds == kind)
            name = "coef" + "_centred" * centred + f"_{kind.lower()}" * (len(set(kinds)) > 1)
            self.translation.model.add_coord(f"{name}_term", [self.prior.names[j] for j in flat[chosen]])
            values = values[chosen].set(self._prior_variable(name, flat[chosen], dims=f"{name}_term"))
        if centred:
            values = pt.dot(np.linalg.inv(np.array([self._row(j)[flat] for j in flat])), values)
        return pm.Deterministic("coef", values.reshape(indices.shape), dims=dims)

    def auxiliary(self, aux: Any, coef: Any, kept: NDArray) -> Any:
        if not aux.size:
            return None
        first = len(self.prior.names)
        entry = self.entries.get(first)
        if aux.is_location and not (entry and entry.weak):
            indices = first + np.arange(aux.size)
            options = {"natural": lambda a: aux.natural(aux.values(a)), "default_transform": transforms.ordered}
            return self._prior_variable(aux.name, indices, dims=aux.dims, **options)
        values = [self._component(aux, k, self.entries.get(first + k)) for k in range(aux.size)]
        if aux.is_location:
            values[0] = values[0] - pt.dot(self._row(first)[kept], coef)
        if aux.name in self.translation.model.named_vars:
            return values[0]
        return pm.Deterministic(aux.name, aux.symbolic(pt, values), dims=aux.dims or None)

    def _component(self, aux: Any, k: int, entry: Entry | None) -> Any:
        j, name = len(self.prior.names) + k, aux.components[k]
        if not aux.logged[k]:
            return self._prior_variable(name + "_centred" * aux.is_location, np.array(j))
        if entry and not entry.weak:
            return self._declare(_positive(entry.prior), name, self._row(j), np.exp)
        power = self.prior.draw_slope[k]
        if not power:
            return pt.exp(self._prior_variable(f"log_{name}", np.array(j)))
        # A density of exp(power · log value) is flat in value^power. Stated so, it leaves find_MAP's answer alone.
        flat_name = name if power == 1 else next(iter(aux.derived(np.ones(1))), f"{name}_power")
        return self._declare(pm.HalfFlat, flat_name, power * self._row(j), np.exp) ** (1 / power)


def _positive(prior: Prior) -> Callable[..., Any]:
    distribution = getattr(pm, type(prior).__name__)
    if prior.positive:
        return lambda name, **options: distribution(name, **prior._pymc(), **options)
    return lambda name, **options: pm.Truncated(name, distribution.dist(**prior._pymc()), lower=0, **options)


def pymc_engine(data: Observations, problem: Problem, mode: Mode) -> Engine:
    """PyMC's NUTS on the translated model, from the mode, with the curvature there as its mass matrix."""
    from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

    root, centre = mode.root(problem), problem.basis.parameters(mode.parameters)
    if root is None:
        raise BayesGLMError("the model has too many coefficients for engine='pymc'; use the native engine")
    translation = translate(data, problem, centre)
    model, root = translation.model, problem.basis.root(root).dense()
    names = [variable.name for variable in model.value_vars]
    matrix = np.vstack([translation.maps[name].reshape(-1, len(centre)) for name in names])
    spread, used = matrix @ root, root.any(1)

    def engine(effort: Effort, chains: int, draws: int, seed: int) -> tuple[NDArray, dict[str, NDArray]]:
        logger = logging.getLogger("pymc")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            with model, warnings.catch_warnings(action="ignore"):
                step = pm.NUTS(
                    model.value_vars, potential=QuadPotentialFull(spread @ spread.T), target_accept=effort.target_accept
                )
                options = {
                    "tune": 2 * effort.tune,
                    "chains": chains,
                    "cores": min(chains, cores()),
                    "random_seed": seed,
                }
                run = pm.sample(
                    draws,
                    step=step,
                    progressbar=False,
                    compute_convergence_checks=False,
                    return_inferencedata=False,
                    **options,
                )
        finally:
            logger.setLevel(level)
        if run.nchains < chains or len(run) < draws:  # PyMC answers Ctrl-C with what it has
            raise KeyboardInterrupt
        sampled = np.hstack([run.get_values(name).reshape(chains * draws, -1) for name in names])
        parameters = np.zeros((chains * draws, len(centre)))
        parameters[:, used] = np.linalg.solve(matrix[:, used], sampled.T).T
        own = {
            "diverging": "diverging",
            "energy": "energy",
            "lp": "model_logp",
            "step_size": "step_size",
            "n_steps": "tree_size",
        }
        statistics = {name: np.reshape(run.get_sampler_stats(key), (chains, draws)) for name, key in own.items()}
        statistics["outside"] = statistics["diverging"] & problem.family.positive_eta
        return parameters.reshape(chains, draws, -1), statistics

    return engine
