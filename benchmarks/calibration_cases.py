"""For benchmarks.calibration: models with several parameters, limits or latent terms, drawn from their priors."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

import bayesglm as bg

ROWS, TRIALS = 30, 8
X = np.linspace(-1, 1, ROWS)
SLOPE_SD = 0.5  # of every coefficient's normal prior


class Simulated(NamedTuple):
    truth: dict[str, Any]  # by the trace's names. The second coefficient is the slope of X.
    y: NDArray
    model: Callable[[], bg.GLM]  # which may refuse the response


def tweedie(rng: np.random.Generator, mean: NDArray, dispersion: float, power: float) -> NDArray:
    """A Poisson number of gamma amounts."""
    counts = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    return rng.gamma(counts * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1))


class Response(NamedTuple):
    draw: Callable[..., NDArray]  # from a generator, η and the auxiliary parameters
    aux: Mapping[str, tuple[float, float]] = {}  # the arguments of each one's gamma prior, or beta if it is bounded
    intercept: float = 1.0  # the prior's mean


BOUNDED = {"zero": 0.0, "power": 1.0}  # each lies between this and one more
exp, expit = np.exp, special.expit
RESPONSES = {
    "normal": Response(lambda rng, eta, sigma: rng.normal(eta, sigma), {"sigma": (4, 5)}),
    "student_t": Response(
        lambda rng, eta, sigma, nu: eta + sigma * rng.standard_t(nu, len(eta)), {"sigma": (4, 5), "nu": (4, 0.7)}
    ),
    "lognormal": Response(lambda rng, eta, sigma: rng.lognormal(eta, sigma), {"sigma": (4, 5)}),
    "weibull": Response(lambda rng, eta, shape: exp(eta) * rng.weibull(shape, len(eta)), {"shape": (6, 3)}),
    "gamma": Response(lambda rng, eta, shape: rng.gamma(shape, exp(eta) / shape), {"shape": (6, 2)}),
    "tweedie": Response(lambda rng, eta, *aux: tweedie(rng, exp(eta), *aux), {"dispersion": (6, 4), "power": (6, 6)}),
    "poisson": Response(lambda rng, eta: rng.poisson(exp(eta))),
    "negative_binomial": Response(lambda rng, eta, k: rng.negative_binomial(k, k / (k + exp(eta))), {"theta": (4, 1)}),
    "binomial": Response(lambda rng, eta: rng.binomial(TRIALS, expit(eta)), intercept=0),
    "beta": Response(lambda rng, eta, k: rng.beta(k * expit(eta), k * expit(-eta)), {"precision": (8, 0.4)}, 0),
    "beta_binomial": Response(
        lambda rng, eta, k: rng.binomial(TRIALS, rng.beta(k * expit(eta), k * expit(-eta))), {"precision": (4, 0.7)}, 0
    ),
}


def between(draw: Callable[[], NDArray], low: float, high: float) -> NDArray:
    """Each row's first draw that lies inside the limits."""
    y = draw()
    while (outside := (y <= low) | (y >= high)).any():
        y = np.where(outside, draw(), y)
    return y


def in_parts(rng: np.random.Generator, family: str, part: str = "", **limits: Any) -> Simulated:
    """y ~ x, perhaps with the same formula for one more parameter."""
    base = family.removeprefix("zero_inflated_").removeprefix("hurdle_")
    response, priors, values = RESPONSES[base], {}, {}
    centres = {"Intercept": response.intercept, "x": 0.0} | (
        {f"{part}_Intercept": -0.5, f"{part}_x": 0} if part else {}
    )
    coef = rng.normal(list(centres.values()), SLOPE_SD)
    priors |= {name: bg.priors.Normal(centre, SLOPE_SD) for name, centre in centres.items()}
    for name, (a, b) in {**response.aux, **({"zero": (3, 6)} if base != family else {})}.items():
        if name == part:
            values[name] = (expit if name in BOUNDED else exp)(coef[2] + coef[3] * X)
        elif name in BOUNDED:
            values[name], priors[name] = BOUNDED[name] + rng.beta(a, b), bg.priors.Beta(a, b)
        else:
            values[name], priors[name] = rng.gamma(a, 1 / b), bg.priors.Gamma(a, b)
    draw = partial(response.draw, rng, coef[0] + coef[1] * X, *(values[name] for name in response.aux))
    y = between(draw, *limits.get("truncated", (0 if family.startswith("hurdle") else -np.inf, np.inf)))
    y = np.clip(y * (rng.random(ROWS) >= values.get("zero", 0)), *limits.get("censored", (-np.inf, np.inf)))
    last_seen = rng.uniform(1, 6, ROWS) if "event" in limits else np.inf
    data = {"x": X, "y": np.minimum(y, last_seen), "seen": y < last_seen, "trials": np.full(ROWS, TRIALS)}
    options = limits | ({"trials": "trials"} if base in ("binomial", "beta_binomial") else {})
    formulas, link = ["y ~ x", *([f"{part} ~ x"] if part else [])], "log" if base == "gamma" else None
    truth = {"coef": coef} | {name: value for name, value in values.items() if name != part}
    return Simulated(truth, data["y"], partial(bg.GLM, formulas, data, family, link, priors, **options))


def smooth(rng: np.random.Generator, family: str, cyclic: bool) -> Simulated:
    """y ~ x + s(u). Its prior is stated on the basis's columns, so those alone come from bayesglm.

    A curve that is not cyclic has a straight part, whose prior is the weak one. Under a logit that ignores y.
    """
    response, formula = RESPONSES[family], f"y ~ x + s(u, k=6, cyclic={cyclic})"
    data = {"x": X, "u": np.arange(ROWS) * 7 % ROWS, "trials": np.full(ROWS, TRIALS)}
    design = bg.GLM(formula, data | {"y": X})._data.rows.gather().X
    priors = {"Intercept": bg.priors.Normal(0, SLOPE_SD), "x": bg.priors.Normal(0, SLOPE_SD), "*": "weak"}
    priors |= {"sd_s(u)": bg.priors.HalfNormal(1)} | {name: bg.priors.Gamma(*own) for name, own in response.aux.items()}
    sd, values = abs(rng.normal()), {name: rng.gamma(a, 1 / b) for name, (a, b) in response.aux.items()}
    straight = [] if cyclic else 2.5 / design[:, 2].std() * rng.standard_t(7)
    coef = np.r_[rng.normal(0, SLOPE_SD, 2), straight, rng.normal(0, sd, 4)]
    y, truth = response.draw(rng, design @ coef, *values.values()), {"coef": coef[:2], "coef_smooth": coef[2:]}
    model = partial(
        bg.GLM, formula, data | {"y": y}, family, None, priors, trials="trials" if family == "binomial" else None
    )
    return Simulated(truth | values | {"sd_smooth": sd}, y, model)


COLUMNS, GLOBAL_SCALE = 6, 0.1  # under a shrinkage prior; the horseshoe's


def shrunk(rng: np.random.Generator, sparse: bool) -> Simulated:
    """Binomial counts on correlated columns, under `Ridge` or `Horseshoe` with the scales that the manual states."""
    columns = np.c_[X, X[:, None] / 2 + np.random.default_rng(0).standard_normal((ROWS, COLUMNS - 1))]
    if sparse:
        tau, local = GLOBAL_SCALE * abs(rng.standard_cauchy()), abs(rng.standard_cauchy(COLUMNS))
        slab = 2 / np.sqrt(rng.chisquare(4) / 4)
        sds = ((tau * local) ** -2 + slab**-2) ** -0.5
        truth = {"horseshoe_global": tau, "horseshoe_slab": slab, "horseshoe_local": local}
    else:
        sds = 2.5 / np.sqrt(COLUMNS) * abs(rng.standard_t(3))
        truth = {"sd_ridge": sds}
    coef = np.r_[rng.normal(0, SLOPE_SD), sds * rng.standard_normal(COLUMNS) / columns.std(0)]
    y = rng.binomial(TRIALS, expit(coef[0] + columns @ coef[1:]))
    data = dict(zip("abcdef", columns.T), y=y, trials=np.full(ROWS, TRIALS))

    def model(prior: Any) -> bg.GLM:
        priors = {"Intercept": bg.priors.Normal(0, SLOPE_SD), "*": prior}
        return bg.GLM("y ~ .", data, "binomial", priors=priors, trials="trials")

    def horseshoe() -> bg.GLM:
        """Its scale is the odds of `expected` times a figure from the response. Calibration needs it to be fixed."""
        odds = GLOBAL_SCALE / model(bg.priors.Horseshoe(COLUMNS / 2))._prior.latent[0].typical
        return model(bg.priors.Horseshoe(COLUMNS * odds / (1 + odds)))

    return Simulated({"coef": coef} | truth, y, horseshoe if sparse else partial(model, bg.priors.Ridge()))


CASES: dict[str, Callable[[np.random.Generator], Simulated]] = {
    **{
        family: partial(in_parts, family=family)
        for family in (
            *("student_t", "lognormal", "weibull", "tweedie", "beta_binomial"),
            *(f"zero_inflated_{base}" for base in ("poisson", "negative_binomial", "binomial")),
            *(f"hurdle_{base}" for base in ("poisson", "negative_binomial", "gamma", "lognormal", "beta")),
        )
    },
    "sigma ~ x": partial(in_parts, family="normal", part="sigma"),
    "student_t, sigma ~ x": partial(in_parts, family="student_t", part="sigma"),
    "zero_inflated_poisson, zero ~ x": partial(in_parts, family="zero_inflated_poisson", part="zero"),
    "weibull, event": partial(in_parts, family="weibull", event="seen"),
    **{
        f"{family}, censored": partial(in_parts, family=family, censored=limits)
        for family, limits in {
            **dict.fromkeys(("normal", "student_t"), (0.5, 2)),
            **dict.fromkeys(("lognormal", "gamma", "poisson", "negative_binomial"), (1, 5)),
        }.items()
    },
    # A count's limits lie between whole numbers, so that it does not matter whether they belong to the range.
    **{
        f"{family}, truncated": partial(in_parts, family=family, truncated=(0.5, 7.5))
        for family in ("normal", "weibull", "poisson")
    },
    "normal, smooth": partial(smooth, family="normal", cyclic=True),
    "binomial, smooth": partial(smooth, family="binomial", cyclic=False),
    "ridge": partial(shrunk, sparse=False),
    "horseshoe": partial(shrunk, sparse=True),
}
