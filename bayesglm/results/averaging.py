"""The expected response averaged over a normal distribution of η, as the effects of new levels make it."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesglm.families import Family

# The trapezoid rule's error is about exp(−2π d / step), where the integrand is analytic within d of the real axis. For
# the logistic function d = π, and for the inverse of cloglog half that. Gauss-Hermite would need sd² nodes, not sd.
LOGISTIC_STEP, OTHER_STEP = 0.8, 0.4  # in η
RADIUS = 6.0  # in sds
MOST_SHIFT = 8.0  # a mean that grows as exp(η) has its mass one sd further out for each unit of the sd
MOST_NODES = 4096  # past these, as with four classes and large sds, a Sobol sequence takes the grid's place
CONVERGED, EXACT = 1e-5, 1e-10  # relative; a halving that changes a trapezoid rule so little leaves about its square
MOST_HALVINGS = 8
CELLS = 200_000  # values of η at a time


def why_no_average(family: Family) -> str:
    if not family.link.has_units or family.link.name in ("identity", "sqrt"):
        return ""
    return (
        f"the mean has no average over new levels under the {family.link.name} link, since normal effects reach the η "
        f"at which it is infinite; use groups='zero', or fit with the {family.unbounded_link} link"
    )


def averaged(family: Family, eta: NDArray, aux: NDArray, covariance: NDArray | None) -> NDArray:
    """The mean of `family.expected` at η + e, where e is normal with `covariance` (width, width, ...) or else zero."""
    if covariance is None or family.link.name == "identity":
        return family.expected(eta, aux)
    variance = covariance[0, 0]
    if family.link.name == "log":
        return family.expected(eta + variance / 2, aux)
    if family.link.name == "sqrt":
        return family.expected(eta, aux) + variance
    if family.link.name == "probit":  # the effects widen the latent normal variable
        scale = np.sqrt(1 + variance)
        return family.expected(eta / scale, aux / scale if family.aux.is_location else aux)
    if why_no_average(family):
        return np.where(variance > 0, np.nan, family.expected(eta, aux))
    return _by_quadrature(family, eta, aux, covariance)


def by_predictor(function: Callable[[NDArray], NDArray], eta: NDArray, variances: Mapping[int, NDArray]) -> NDArray:
    """The mean of any function of η, where independent normal variables are added to some of the predictors.

    Along one in which the function is linear or exponential, the mean has a closed form. Along any other, a trapezoid
    rule halves its step until it has converged.
    """
    if not (varying := [k for k in variances if (variances[k] > 0).any()]):
        return function(eta)
    k, rest = varying[0], {other: variances[other] for other in varying[1:]}
    sd = np.sqrt(variances[k])

    def at(z: float) -> NDArray:
        moved = eta.copy()
        moved[k] += z * sd
        return by_predictor(function, moved, rest)

    def agree(a: NDArray, b: NDArray, tolerance: float) -> bool:
        return not (abs(a - b) > tolerance * (abs(b) + EXACT)).any()

    low, centre, high = at(-RADIUS), at(0.0), at(RADIUS)
    if agree(low + high, 2 * centre, EXACT):
        return centre + 0 * (low + high)  # which is NaN where the effects reach outside the link's domain
    if agree(np.stack([low, high]), centre * np.exp([-RADIUS * sd, RADIUS * sd])[:, None], EXACT):
        return centre * np.exp(variances[k] / 2)
    radius = np.ceil(RADIUS + min(np.nanmax(sd), MOST_SHIFT))
    total, weight, mean = centre, 1.0, centre
    for halvings in range(MOST_HALVINGS + 1):
        step = 0.5**halvings
        for z in np.arange(step, radius + step / 2, 2 * step if halvings else step):
            total, weight = total + np.exp(-z * z / 2) * (at(z) + at(-z)), weight + 2 * np.exp(-z * z / 2)
        previous, mean = mean, total / weight
        if halvings and agree(previous, mean, CONVERGED):
            break
    return mean


def symmetric_root(matrices: NDArray) -> NDArray:
    """Of the nearest positive semidefinite matrices, along the last two axes."""
    if matrices.shape[-1] == 1:
        return np.sqrt(np.maximum(matrices, 0))
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.swapaxes(-1, -2)


def _by_quadrature(family: Family, eta: NDArray, aux: NDArray, covariance: NDArray) -> NDArray:
    """Each entry's own sd chooses its rule, so that its value does not depend on the others."""
    mean, width = family.expected(eta, aux), len(covariance)
    varies = np.trace(covariance) > 0
    roots = symmetric_root(np.moveaxis(covariance[:, :, varies], -1, 0))
    eta, aux = eta[:, varies], np.broadcast_to(aux, (len(aux), *varies.shape))[:, varies]
    # How far one sd along an axis can move the difference of two classes' η, of which the reference's is zero.
    reach = (roots.max(1, initial=0) - roots.min(1, initial=0)).max(1)
    grades, totals = np.ceil(2 * np.log2(reach.clip(1, MOST_NODES))), np.zeros((len(mean), len(roots)))
    step = LOGISTIC_STEP if family.link.name in ("logit", "softmax") else OTHER_STEP
    for grade in np.unique(grades):
        own, (nodes, weights) = grades == grade, _rule(width, 2 ** (grade / 2), step)
        centre, held, root = eta[:, None, own], aux[:, None, own], np.moveaxis(roots[own], 0, -1)
        size = max(CELLS // centre.size, 1)
        totals[:, own] = sum(
            weights[i : i + size] @ family.expected(centre + nodes[i : i + size] @ root, held)
            for i in range(0, len(weights), size)
        )
    mean[:, varies] = totals.clip(*family.bounds)
    return mean


@lru_cache(maxsize=64)
def _rule(width: int, sd: float, step: float) -> tuple[NDArray, NDArray]:
    """Nodes (count, width) and weights for a standard normal variable, of which η has this multiple."""
    radius = RADIUS + (min(sd, MOST_SHIFT) if width == 1 else 0.0)
    half = int(radius * sd / step)
    if (2 * half + 1) ** width > 2 * MOST_NODES:  # the ball holds half of a cube's nodes
        from scipy.stats import qmc

        points = special.ndtri(qmc.Sobol(width, seed=0).random(MOST_NODES // 2))
        return np.vstack([points, -points]), np.full(MOST_NODES, 1 / MOST_NODES)
    grid = (np.indices((2 * half + 1,) * width).reshape(width, -1).T - half) * step / sd
    nodes = grid[np.linalg.norm(grid, axis=1) <= radius]
    return nodes, special.softmax(-(nodes**2).sum(1) / 2)
