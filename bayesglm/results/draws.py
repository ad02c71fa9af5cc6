"""Draws of the parameters, and from them draws of each row's η, mean and response."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, require_count
from bayesglm.linalg.root import Root
from bayesglm.results.averaging import symmetric_root
from bayesglm.results.cases import Coded, linear_predictor
from bayesglm.results.gradients import effect_gradients
from bayesglm.results.levels import fitted_error, keyed_normals, known_shift, new_shift
from bayesglm.results.notes import is_zero
from bayesglm.results.targets import Mean, Target
from bayesglm.results.trained import Trained

OBSERVATION_DRAWS = 4000  # enough to put a hundred beyond each end of a 95% interval


def generator(seed: int | np.random.Generator | None) -> np.random.Generator:
    if seed is not None and not isinstance(seed, np.random.Generator):
        require_count("seed", seed, 0)
    return np.random.default_rng(seed)


def predictive_bounds(responses: NDArray, prob: float) -> NDArray:
    """The order statistics (2, components, rows) of responses (components, draws, rows) that hold a further one."""
    count = responses.shape[1]
    if not (tail := int((1 - prob) / 2 * (count + 1))):
        raise BayesGLMError(f"prob={prob} reaches past {count:,} draws; take quantiles of simulate() instead")
    ordered = np.sort(np.ascontiguousarray(responses.swapaxes(1, 2), float))
    return np.where(np.isnan(ordered[..., -1]), np.nan, np.moveaxis(ordered[..., [tail - 1, -tail]], -1, 0))


@dataclass(frozen=True, eq=False)
class Draws:
    """The methods take a `seed`, from which every run of rows makes its own, so that threads do not matter."""

    model: Trained
    points: NDArray  # (draws, size)
    centre: NDArray | None = None  # the estimate (1, size), if the points are drawn about one

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, some: slice) -> "Draws":
        return replace(self, points=self.points[some])

    @property
    def cost(self) -> int:
        """The cells that a row takes for each outcome."""
        return len(self)

    def _known(self, coded: Coded, seed: int) -> NDArray | None:
        """What the levels that training had add to η, if the points do not hold their effects."""
        return None

    def _predictor(self, coded: Coded, seed: int) -> tuple[NDArray, NDArray]:
        """`linear_predictor`, with drawn effects for the new levels."""
        model, known = self.model, self._known(coded, seed)
        eta, aux = linear_predictor(model, self.points, coded if known is None else replace(coded, groups=()))
        if coded.groups:
            eta += new_shift(model.layout, self.points, coded.groups, coded.keys, seed)
        return eta if known is None else eta + known, aux

    def of_target(self, target: Target, coded: Coded, seed: int = 0) -> NDArray:
        """(components, draws, rows)."""
        return target.at(*self._predictor(coded, seed), coded.setting)

    def response(self, coded: Coded, seed: int = 0) -> NDArray:
        """(components, draws, rows), before any censoring.

        Points drawn about a `centre` know nothing of the link's domain, so their η is reflected at its boundary.
        """
        family, (eta, aux) = Mean(self.model).family_given(coded.setting), self._predictor(coded, seed)
        (low, high), own = family.domain, slice(0, family.mean_width)
        if self.centre is not None and family.bounded:
            is_inside = family.margin(linear_predictor(self.model, self.centre, coded)[0])[own] > 0
            eta[own] = np.where(is_inside, _reflected(eta[own], low, high), np.nan)
        valid = (family.margin(eta) > 0 if family.bounded else ~np.isnan(eta)).all(0)
        inside = min(1.0, high - 0.5)  # a value in every domain, for the draws that are thrown away
        aux = np.where(np.isnan(aux), 1.0, aux)
        rng = np.random.default_rng([seed, coded.rows.start])
        drawn = family.simulate(rng, eta if valid.all() else np.where(valid, eta, inside), aux, coded.size)
        drawn = np.moveaxis(drawn, -1, 0) if drawn.ndim > 2 else drawn[None]
        return drawn if valid.all() else np.where(valid, drawn, np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedFitDraws(Draws):
    """Normal draws about a fit with group effects. `points` end before the effects, of which a run draws its own."""

    centre: NDArray
    root: Root
    normals: NDArray  # (draws, columns of the root's panel)

    @classmethod
    def of(cls, model: Trained, centre: NDArray, root: Root, count: int, rng: np.random.Generator) -> "GroupedFitDraws":
        """Where a variance is nearly zero, the standard errors of its root and its logarithm grow without bound.

        That of the variance itself stays finite, so the draws grow no faster than linearly in it.
        """
        layout, normals = model.layout, rng.standard_normal((count, root.panel.shape[1]))
        leading = model.before_effects
        steps = normals @ root.panel[leading].T
        points = centre[:, leading] + np.where(layout.logged[leading], np.arcsinh(steps), steps)
        for shape in layout.groups:
            (estimate,), step = layout.read(shape.root, centre), layout.read(shape.root, steps)
            covariances = estimate @ estimate.T + step @ estimate.T + estimate @ step.swapaxes(1, 2)
            if (zero := is_zero(np.linalg.norm(estimate, axis=1))).any():  # such a variance has no slope to draw along
                covariances += fitted_error(layout, root, shape) * np.outer(zero, zero)
            # In these units, making the draws positive semidefinite disturbs all terms alike.
            units = np.sqrt(abs(np.diagonal(covariances, axis1=1, axis2=2)).mean(0))[:, None]
            units = np.where(units > 0, units, 1.0)
            drawn = units * symmetric_root(covariances / units / units.T)
            points[:, layout.slices[shape.root]] = drawn.reshape(count, -1)
        return cls(model, points, centre=centre, root=root, normals=normals)

    def __getitem__(self, some: slice) -> "GroupedFitDraws":
        return replace(self, points=self.points[some], normals=self.normals[some])

    @property
    def cost(self) -> int:
        return max(self.normals.shape)

    def _known(self, coded: Coded, seed: int) -> NDArray:
        layout, errors = self.model.layout, []
        for outcome in np.eye(layout.family.width):
            own = self.root.mapped(effect_gradients(layout, coded, np.outer(outcome, np.ones(len(coded)))))
            used = np.unique(own.scatter.indices)
            normals = keyed_normals(np.random.default_rng([seed, 0, 2]), (len(self),), pd.util.hash_array(used))
            errors.append(Root(own.panel, own.scatter[:, used]).apply(np.hstack([self.normals, normals])))
        return known_shift(layout, self.centre, coded.groups) + np.stack(errors)


def _reflected(eta: NDArray, low: float, high: float) -> NDArray:
    if np.isfinite(high - low):
        return high - abs((eta - low) % (2 * (high - low)) - (high - low))
    return low + abs(eta - low) if np.isfinite(low) else high - abs(high - eta)
