"""The model in PyMC's own distributions. This defines what the fast path must compute."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms

from bayesglm.data.rows import Block
from bayesglm.errors import BayesGLMError, silenced
from bayesglm.families import Family
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.linalg.matrices import dense, is_sparse
from bayesglm.model.observations import Observations
from bayesglm.optimize.mode import Mode
from bayesglm.optimize.problem import Problem
from bayesglm.priors.distributions import Flat, Prior
from bayesglm.priors.joint import Entry, JointPrior
from bayesglm.sampling.nuts import Effort, Engine
from bayesglm.sampling.propriety import require_posterior
from bayesglm.threads import cores

SAFE_JITTER = 20.0  # how far PyMC's random start may move η before its densities underflow


@dataclass
class Translation:
    """A PyMC model, and the linear map from the parameters to each of its free variables, as PyMC samples it."""

    model: Any
    maps: dict[str, NDArray] = field(default_factory=dict)

    def point(self, parameters: NDArray) -> dict[str, NDArray]:
        return {name: np.asarray(matrix @ parameters) for name, matrix in self.maps.items()}


class Scaled(transforms.Transform):
    """Sample a variable in other units."""

    name = "scaled"

    def __init__(self, unit: NDArray) -> None:
        self.unit = unit

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self.unit

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(pt.specify_shape(value, self.unit.shape)) + np.log(self.unit)


def translate(data: Observations, problem: Problem, start: NDArray | None) -> Translation:
    """`start` is the model's initial point: the mode, or None if there is none."""
    family, prior, names = data.family, problem.prior, data.spec.predictors.names
    require_posterior(prior, data)
    if start is None:
        start = np.zeros(prior.size) if problem.exact else problem.basis.parameters(problem.start)
    kept = np.delete(np.arange(len(names)), problem.basis.aliased)
    block, index = data.rows.gather(), data.local_table("to_pymc()").index
    if block.count is not None:  # a potential would defeat predictive sampling, so the rows are repeated
        block = block.take(np.arange(len(block)).repeat(block.count.astype(int)))
    labelled = len(index) == len(block) and index.is_unique and index.nlevels == 1
    coords = {"row": index if labelled else range(len(block)), "term": [names[j] for j in kept], **family.aux.coords}
    if family.predictors:
        coords["outcome"] = family.predictors
    with pm.Model(coords=coords) as model:
        builder = _Builder(Translation(model), prior, start, _sampling_units(family, block, start))
        coef = builder.coefficients(kept[:, None] + len(names) * np.arange(family.width), bool(family.predictors))
        aux = builder.auxiliary(family.aux, coef, kept)
        _observe(data, prior, block, _linear_predictor(family, block, kept, coef), aux)
    return builder.translation


def _sampling_units(family: Family, block: Block, start: NDArray) -> NDArray | None:
    """A unit for each coefficient, where its own is too coarse for `pm.sample`.

    That adds up to ±1 to each, which with an inverse link or a predictor in thousands starts at a density of zero.
    """
    largest = dense(abs(block.X).max(0)).ravel()
    never_underflows = family.quadratic or (family.canonical and family.link.name == "logit")
    if not family.bounded and (never_underflows or largest.sum() < SAFE_JITTER):
        return None
    room = block.eta(start[None, : len(largest)]).min() / 2 if family.bounded else 1.0
    return np.tile(room / len(largest) / np.where(largest > 0, largest, 1.0), family.width)


def _linear_predictor(family: Family, block: Block, kept: NDArray, coef: Any) -> Any:
    X = block.X[:, kept]
    if is_sparse(X):
        from pytensor import sparse
        from scipy.sparse import csr_matrix

        eta = sparse.structured_dot(sparse.as_sparse_variable(csr_matrix(X)), coef.reshape((len(kept), family.width)))
        eta = eta if family.predictors else eta[:, 0]
    else:
        eta = pt.dot(pt.constant(X, name="X"), coef) if len(kept) else pt.zeros(len(X))
    return eta if block.offset is None else eta + block.offset


def _observe(data: Observations, prior: JointPrior, block: Block, eta: Any, aux: Any) -> None:
    family, model = data.family, pm.modelcontext(None)
    if prior.conjugate:
        mean = np.atleast_1d(prior.conjugate.mean)[: family.width]
        linear = pt.dot(eta, mean) if family.predictors else eta * mean[0]
        imagined = linear - family.symbolic_log_partition(pm.math, eta)
        pm.Potential("conjugate_prior", prior.conjugate.weight * imagined.mean())
    observed, dims = family.recorded(block.y, block.sizes), ["row"]
    if observed.ndim > 1:
        model.add_coord("response", family.outcomes)
        dims.append("response")
    # A slash would nest the trace's groups, and PyMC reserves double colons and trailing double underscores.
    name = data.spec.plan.response_name.replace("/", "_over_").replace("::", "_")
    taken = name in model.named_vars or name in model.coords or name in ("chain", "draw") or name.endswith("__")
    observed = observed.astype(np.int64) if family.discrete else observed
    family.likelihood(pm, name + "_observed" * taken, eta, aux, block.sizes, observed=observed, dims=dims)


@dataclass
class _Builder:
    translation: Translation
    prior: JointPrior
    start: NDArray
    units: NDArray | None

    def __post_init__(self) -> None:
        self.entries = {entry.parameter: entry for entry in self.prior.entries}

    def _prior(self, j: int) -> Prior:
        return self.entries[j].prior if j in self.entries else Flat()

    def _row(self, j: int) -> NDArray:
        """The combination of the parameters on which parameter j's prior is stated."""
        row, entry = np.zeros(self.prior.size), self.entries.get(j)
        linear = entry.linear if entry and entry.weak else {j: 1.0}
        row[list(linear)] = list(linear.values())
        return row

    def _declare(
        self, name: str, kind: str, arguments: dict[str, Any], matrix: NDArray, transform: Any = None, dims: Any = None
    ) -> Any:
        """A free variable with PyMC's distribution `kind`, whose transformed value is `matrix` times the parameters.

        The start is the variable's support point, since `pm.compute_log_likelihood`, `pm.do` and `pm.observe` reject
        a model with an `initval`.
        """
        sampled = pt.constant(matrix @ self.start)
        initial = sampled if transform is None else transform.backward(sampled)

        def distribution(*values: Any) -> Any:
            base = getattr(pm, kind).dist(**dict(zip(arguments, values)), size=values[-1])
            truncated = transform is transforms.log and kind in ("Normal", "StudentT", "Cauchy")
            return pm.Truncated.dist(base, lower=0) if truncated else base

        variable = pm.CustomDist(
            name,
            *arguments.values(),
            dist=distribution,
            support_point=lambda *_: initial,
            class_name=kind,
            shape=matrix.shape[:-1],
            dims=dims,
            default_transform=transform,
        )
        self.translation.maps[self.translation.model.rvs_to_values[variable].name] = matrix
        return variable

    def _prior_variable(self, name: str, indices: NDArray, dims: Any = None, transform: Any = None) -> Any:
        """One variable for parameters whose priors are of one kind."""
        priors = [self._prior(j) for j in indices.ravel()]
        first = priors[0] if priors else Flat()
        arguments = {key: np.reshape([prior._pymc()[key] for prior in priors], indices.shape) for key in first._pymc()}
        matrix = np.reshape([self._row(j) for j in indices.ravel()], (*indices.shape, self.prior.size))
        if self.units is not None and (indices < len(self.units)).all():
            transform, matrix = Scaled(self.units[indices]), matrix / self.units[indices, None]
        return self._declare(name, type(first).__name__, arguments, matrix, transform, dims)

    def coefficients(self, indices: NDArray, by_outcome: bool) -> Any:
        indices, dims = (indices, ("term", "outcome")) if by_outcome else (indices[:, 0], ("term",))
        flat = indices.ravel()
        kinds = np.array([type(self._prior(j)).__name__ for j in flat])
        centred = any(len(self.entries[j].linear) > 1 for j in flat if j in self.entries)
        if not len(flat):
            return pm.Deterministic("coef", pt.zeros(0), dims=dims)
        if len(set(kinds)) == 1 and not centred:
            return self._prior_variable("coef", indices, dims)
        values = pt.zeros(len(flat))
        for kind in dict.fromkeys(kinds):
            chosen = np.flatnonzero(kinds == kind)
            name = "coef" + "_centred" * centred + f"_{kind.lower()}" * (len(set(kinds)) > 1)
            self.translation.model.add_coord(f"{name}_term", [self.prior.names[j] for j in flat[chosen]])
            values = values[chosen].set(self._prior_variable(name, flat[chosen], f"{name}_term"))
        if centred:
            values = pt.dot(np.linalg.inv(np.array([self._row(j)[flat] for j in flat])), values)
        return pm.Deterministic("coef", values.reshape(indices.shape), dims=dims)

    def auxiliary(self, aux: Auxiliary, coef: Any, kept: NDArray) -> Any:
        if not aux.size:
            return None
        first = len(self.prior.names)
        entry = self.entries.get(first)
        if aux.is_location and not (entry and entry.weak):
            return self._prior_variable(aux.name, first + np.arange(aux.size), aux.dims, transforms.ordered)
        values = [self._component(aux, k, self.entries.get(first + k)) for k in range(aux.size)]
        if aux.is_location:
            values[0] = values[0] - (self._row(first)[kept] * coef).sum()
        if aux.name in self.translation.model.named_vars:
            return values[0]
        return pm.Deterministic(aux.name, aux.symbolic(pt, values), dims=aux.dims or None)

    def _component(self, aux: Auxiliary, k: int, entry: Entry | None) -> Any:
        j, name = len(self.prior.names) + k, aux.components[k]
        if not aux.logged[k]:
            return self._prior_variable(name + "_centred" * aux.is_location, np.array(j))
        if entry and not entry.weak:
            return self._declare(name, type(entry.prior).__name__, entry.prior._pymc(), self._row(j), transforms.log)
        power = self.prior.draw_slope[k]
        if not power:
            return pt.exp(self._prior_variable(f"log_{name}", np.array(j)))
        # A density of exp(power · log value) is flat in value^power. Stated so, it leaves find_MAP's answer alone.
        flat_name = name if power == 1 else next(iter(aux.derived(np.ones(1))), f"{name}_power")
        variable = self._declare(flat_name, "HalfFlat", {}, power * self._row(j), transforms.log)
        return variable if power == 1 else variable ** (1 / power)


def pymc_engine(data: Observations, problem: Problem, mode: Mode) -> Engine:
    """PyMC's NUTS on the translated model, from the mode, with the curvature there as its mass matrix."""
    from pymc.step_methods.hmc.quadpotential import QuadPotentialFull

    root, centre = mode.root(problem), problem.basis.parameters(mode.parameters)
    if root is None:
        raise BayesGLMError("the model has too many coefficients for engine='pymc'; use the native engine")
    translation = translate(data, problem, centre)
    model, factor = translation.model, problem.basis.root(root).dense()
    names = [variable.name for variable in model.value_vars]
    matrix = np.vstack([translation.maps[name].reshape(-1, len(centre)) for name in names])
    spread, used = matrix @ factor, factor.any(1)

    def engine(effort: Effort, chains: int, draws: int, seed: int) -> tuple[NDArray, dict[str, NDArray]]:
        logger = logging.getLogger("pymc")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            with model, silenced():
                potential = QuadPotentialFull(spread @ spread.T)
                run = pm.sample(
                    draws,
                    tune=2 * effort.tune,
                    chains=chains,
                    cores=min(chains, cores()),
                    random_seed=seed,
                    step=pm.NUTS(model.value_vars, potential=potential, target_accept=effort.target_accept),
                    progressbar=False,
                    compute_convergence_checks=False,
                    return_inferencedata=False,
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
        statistics["outside"] = statistics["diverging"] & problem.family.bounded
        return parameters.reshape(chains, draws, -1), statistics

    return engine
